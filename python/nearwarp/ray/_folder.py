"""A saved sharded index: a file for each shard, and a manifest that is written last."""

import json
import re
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import _native

_NAME = "manifest.json"
_SHARD_NAME = re.compile(r"shard-\d{4,}-[0-9a-f]{16}\.nw")
_VERSION = 1


@dataclass
class Manifest:
    """What a folder holds."""

    next_id: int
    metadata: str
    """In hexadecimal."""
    files: list[str]
    rows: list[int]
    """Those of each file."""


def new_files(folder: Path, shards: int) -> list[Path]:
    """Names that no earlier save has, so that its files stay whole until the manifest changes."""
    save = secrets.token_hex(8)
    return [folder / f"shard-{shard:04}-{save}.nw" for shard in range(shards)]


def read(folder: Path) -> Manifest:
    """The folder's manifest, checked."""
    path = folder / _NAME
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format_version")) != _VERSION:
            raise ValueError(f"its format version is {version}, and this release reads {_VERSION}")
        manifest = Manifest(**fields)
        bytes.fromhex(manifest.metadata)
        are_names = all(Path(name).name == name and name.endswith(".nw") for name in manifest.files)
        if not (are_names and 0 < len(manifest.files) == len(manifest.rows) and 0 <= manifest.next_id <= 2**63):
            raise ValueError("its files or its counts are wrong")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path}: is no manifest of a sharded index that can be read: {error}") from error
    return manifest


def earlier_files(folder: Path) -> list[Path]:
    """Those of the save that is in the folder, and any that a save left when it was killed."""
    saved = read(folder).files if (folder / _NAME).exists() else []
    return [path for path in folder.iterdir() if path.name in saved or _SHARD_NAME.fullmatch(path.name)]


def write(folder: Path, manifest: Manifest) -> None:
    """Put the manifest in place of any other, in one step. It is on disk when this returns."""
    content = json.dumps({"format_version": _VERSION, **asdict(manifest)}, indent=2)
    _native.write_file(folder / _NAME, content.encode())
