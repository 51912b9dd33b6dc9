"""What the wheel holds."""

from __future__ import annotations

import os
import subprocess
from importlib import metadata
from pathlib import Path

import ibwatch


def test_it_is_one_typed_abi3_wheel_with_its_licences() -> None:
    package = metadata.distribution("ibwatch")
    assert "Tag: cp39-abi3-" in (package.read_text("WHEEL") or "")
    names = {file.name for file in package.files or []}
    assert {"py.typed", "_native.pyi", "_native.abi3.so", "LICENSE-MIT"} <= names
    assert not package.requires


def test_it_needs_neither_libibverbs_nor_libpython() -> None:
    library = Path(ibwatch.__file__).with_name("_native.abi3.so")
    needs = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    assert "libc.so" in needs
    assert "verbs" not in needs
    assert "libpython" not in needs


def test_its_version_is_the_commands() -> None:
    command = Path(os.environ["IBWATCH_BUILT"], "ibwatch")
    version = subprocess.check_output([command, "--version"], text=True).split()[1]
    assert ibwatch.__version__ == metadata.version("ibwatch") == version
