"""The tests run against the installed wheel: `cargo xtask python`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import ibwatch


@pytest.fixture(autouse=True)
def socket_path(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """The default socket, so that no test reaches a daemon that runs on this host."""
    # pytest's own folders may be too deep for a socket's path.
    with TemporaryDirectory() as folder:
        path = Path(folder, "socket")
        monkeypatch.setenv("IBWATCH_SOCKET", str(path))
        yield path


@pytest.fixture
def fabric() -> Iterator[ibwatch.sim.Fabric]:
    with ibwatch.sim.Fabric(hosts=8, rails=2) as fabric:
        yield fabric
