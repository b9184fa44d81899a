"""maturin as the build back end, with the settings that make a manylinux wheel, which `pyproject.toml` cannot give.

Zig links against the symbols of glibc 2.28, whatever the building machine has. `--config-settings maturin.build-args=`
builds for this machine alone.
"""

import os
import sys
from collections.abc import Mapping
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def _settings(given: Mapping[str, Any] | None) -> dict[str, Any]:
    return {"maturin.build-args": "--zig --compatibility manylinux_2_28", **(given or {})}


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    return maturin.prepare_metadata_for_build_wheel(metadata_directory, _settings(config_settings))


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    # Zig comes as a package of this Python, which may not be the first on the path.
    os.environ.setdefault("CARGO_ZIGBUILD_PYTHON_PATH", sys.executable)
    return maturin.build_wheel(wheel_directory, _settings(config_settings), metadata_directory)
