"""What is wrong now."""

from __future__ import annotations

import json
from typing import Literal, TypedDict

from . import _native
from ._arguments import Targets, seconds, target_lists
from .sim import Fabric, native_source


class PortCounts(TypedDict):
    """How many ports are in each state."""

    up: int
    down: int
    unknown: int


class Problem(TypedDict):
    """One cause of trouble. One that is about a single cable has that cable's fields too."""

    kind: str
    summary: str
    since: str
    guids: list[str]
    hosts: list[str]


class _Status(TypedDict):
    state: Literal["healthy", "problem", "unknown"]
    synced: bool
    ports: PortCounts
    problems: list[Problem]


class Status(_Status, total=False):
    """The object that ``ibwatch status --json`` prints."""

    muted: list[Problem]
    unmatched: list[str]
    restricted: bool
    unread_cables: int
    stuck_cables: int
    simulated: bool


def status(
    targets: Targets | None = None,
    source: str | Fabric | None = None,
    *,
    timeout: float | None = 5.0,
) -> Status:
    """What is wrong now with ``targets``, or in the whole fabric.

    The arguments are those of :func:`watch`. If the state of the fabric is not known within
    ``timeout`` seconds, ``state`` is ``unknown`` and the problems are the last known.

    Raises:
        UsageError: A target or the source is malformed.
        SourceError: No daemon answers.
    """
    report: Status = json.loads(
        _native.status(target_lists(targets), native_source(source), seconds(timeout))
    )
    return report
