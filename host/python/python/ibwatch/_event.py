"""One event."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any


class Event(Mapping[str, Any]):
    """One event, which is also a read-only mapping of its JSON fields: ``event["summary"]``."""

    __slots__ = ("_fields", "_json")

    def __init__(self, line: str) -> None:
        """Reads a line of ``ibwatch watch --json``."""
        self._json = line
        self._fields: dict[str, Any] = json.loads(line)

    @property
    def kind(self) -> str:
        """The field ``event``, such as ``host_down`` or ``port_up``. Ignore unknown kinds."""
        return str(self["event"])

    @property
    def time(self) -> datetime:
        """When the watcher learnt of it, in UTC."""
        return datetime.fromisoformat(self["time"].replace("Z", "+00:00"))

    @property
    def host(self) -> str | None:
        """The host of a ``host_down``, ``host_degraded`` or ``host_up``."""
        return self.get("host")

    def to_dict(self) -> dict[str, Any]:
        """A copy of the event's JSON object."""
        fields: dict[str, Any] = json.loads(self._json)
        return fields

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Event({self._json!r})"
