"""Waiting, and running programs. Every wait is for a condition."""

from __future__ import annotations

import subprocess
import sys
import textwrap
import time
from collections.abc import Callable

import ibwatch

# Only a failing test waits this long.
TIMEOUT = 120


def until(events: ibwatch.Watcher, kind: str) -> list[ibwatch.Event]:
    """The events up to and including the next of this kind."""
    taken: list[ibwatch.Event] = []
    while not taken or taken[-1].kind != kind:
        event = events.wait(TIMEOUT)
        assert event is not None, f"no {kind} came after {taken}"
        taken.append(event)
    return taken


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def python(program: str, *arguments: str) -> list[str]:
    """The command that runs `program` in another interpreter."""
    return [sys.executable, "-c", textwrap.dedent(program), *arguments]


def run(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = python(program, *arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)
