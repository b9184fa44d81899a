"""The examples in the docs run, and what is public has a docstring."""

import doctest
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nearwarp
import nearwarp.torch
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    subprocess.run([sys.executable, "page.py"], check=True, cwd=tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/command.md", "docs/exchange.md", "docs/runner.md"])
def test_a_page_s_commands_work(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = re.findall(r"^nearwarp .*", (ROOT / page).read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        subprocess.run([sys.executable, "-m", *shlex.split(command, comments=True)], check=True, cwd=tmp_path)


def test_the_package_s_own_example():
    assert doctest.testmod(nearwarp) == (0, 4)


@pytest.mark.parametrize("module", ["nearwarp", "nearwarp.torch", "nearwarp.sklearn", "nearwarp.ray"])
def test_everything_public_is_described(module):
    module = pytest.importorskip(module)
    items = [item for name in module.__all__ if callable(item := getattr(module, name))]
    for kind in [item for item in items if inspect.isclass(item)]:
        members = [member for name, member in inspect.getmembers(kind) if not name.startswith("_")]
        items += [member for member in members if inspect.isroutine(member) or isinstance(member, property)]
    assert [item for item in items if not item.__doc__] == []
