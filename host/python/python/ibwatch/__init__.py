"""Learn at once when a host of an InfiniBand or Omni-Path fabric dies or returns.

This package reads an ibwatch daemon or a DPU agent, so it needs no RDMA library or privilege::

    with ibwatch.watch("gpu[001-004]") as events:
        for event in events:
            if event.kind == "host_down":
                print(event["summary"])

Warnings, such as a name that matches no host, go to the logger ``ibwatch``.
"""

from . import sim
from ._errors import ClosedError, Error, ForkError, SourceError, TimedOutError, UsageError
from ._event import Event
from ._native import VERSION
from ._status import PortCounts, Problem, Status, status
from ._watcher import Watcher, watch

__version__ = VERSION

__all__ = [
    "ClosedError",
    "Error",
    "Event",
    "ForkError",
    "PortCounts",
    "Problem",
    "SourceError",
    "Status",
    "TimedOutError",
    "UsageError",
    "Watcher",
    "sim",
    "status",
    "watch",
]
