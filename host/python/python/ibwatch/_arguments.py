"""Checks of the arguments that several calls share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Union

from ._errors import UsageError

Targets = Union[str, Iterable[str]]


def target_lists(targets: Targets | None) -> list[str]:
    """Only ``None`` stands for the whole fabric, so that an empty list does not by mistake."""
    if targets is None:
        return []
    lists = [targets] if isinstance(targets, str) else list(targets)
    if not lists:
        raise UsageError("the list of targets is empty", "give None for the whole fabric")
    for item in lists:
        if not isinstance(item, str):
            raise TypeError(f"a target must be a str, not {type(item).__name__}")
    return lists


def seconds(timeout: float | None) -> float:
    """``None`` is for ever."""
    if timeout is None:
        return math.inf
    if math.isnan(timeout) or timeout < 0:
        raise UsageError(f"bad timeout {timeout}", "give 0 or more seconds, or None for no limit")
    return timeout
