"""The exceptions. The native module raises them too."""

from __future__ import annotations


class Error(Exception):
    """The base of ibwatch's exceptions.

    Attributes:
        message: What went wrong.
        remedy: What to do about it, if that is known.
    """

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.remedy}" if self.remedy else self.message


class UsageError(Error, ValueError):
    """An argument is wrong, such as a malformed host list."""


class SourceError(Error, ConnectionError):
    """The source of events cannot be opened, or has failed for good."""


class TimedOutError(Error, TimeoutError):
    """The state of the fabric was not known in time."""


class ClosedError(Error):
    """The watcher or the simulated fabric has been closed."""


class ForkError(Error, RuntimeError):
    """A child process has used its parent's watcher or simulated fabric."""
