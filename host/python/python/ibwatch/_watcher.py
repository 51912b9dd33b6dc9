"""Waiting for events: blocking, with asyncio, or on a thread.

All three wait on the watcher's descriptor, in Python's own calls. Those release the GIL, and
return for a signal.
"""

from __future__ import annotations

import asyncio
import logging
import os
import select
import threading
import time
import weakref
from collections.abc import Callable

from . import _native
from ._arguments import Targets, seconds, target_lists
from ._errors import ClosedError, Error, UsageError
from ._event import Event
from .sim import Fabric, native_source

_log = logging.getLogger("ibwatch")

# poll(2) takes no timeout beyond 24 days.
_LONGEST_POLL_SECONDS = 86_400.0


def watch(
    targets: Targets | None = None,
    source: str | Fabric | None = None,
    *,
    callback: Callable[[Event], object] | None = None,
) -> Watcher:
    """Starts to watch, and returns without waiting for the state of the fabric.

    Args:
        targets: Host names, host lists such as ``gpu[001-004]``, GUIDs, GIDs or ``lid:N``, in one
            string with commas or in several. ``None`` is the whole fabric.
        source: ``unix:PATH``, ``dpu:HOST:PORT`` or a simulated fabric. ``None`` is this host's
            daemon, whose socket the variable ``IBWATCH_SOCKET`` can name.
        callback: Called with each event, in order, on a thread of the watcher's own, until the
            watcher is closed. An exception in it is logged, and the events go on.

    Raises:
        UsageError: A target or the source is malformed.
        SourceError: No daemon answers. One that goes away later is a ``gap``, and is waited for.
    """
    if callback is not None and not callable(callback):
        raise TypeError(f"the callback must be callable, not {type(callback).__name__}")
    return Watcher(_native.Watcher(target_lists(targets), native_source(source)), callback)


class Watcher:
    """The events of :func:`watch`. Use it in ``with``, and iterate with ``for`` or ``async for``.

    Any thread may use it, and each event goes to one reader. After ``fork`` it stays with the
    parent: in the child, closing it does nothing, and reading it raises :class:`ForkError`.
    """

    def __init__(self, native: _native.Watcher, callback: Callable[[Event], object] | None) -> None:
        self._native = native
        self._pid = os.getpid()
        # This also runs when the interpreter exits.
        self._close = weakref.finalize(self, native.close)
        self._thread: threading.Thread | None = None
        if callback is not None:
            self._thread = threading.Thread(
                target=self._call_back, args=(callback,), name="ibwatch", daemon=True
            )
            self._thread.start()

    def wait(self, timeout: float | None = None) -> Event | None:
        """The next event, or ``None`` if none comes within ``timeout`` seconds.

        Raises:
            ClosedError: The watcher is closed.
        """
        deadline = time.monotonic() + seconds(timeout)
        while (event := self._poll()) is None:
            left = deadline - time.monotonic()
            if left <= 0:
                break
            poller = select.poll()
            poller.register(self.fileno(), select.POLLIN)
            poller.poll(min(left, _LONGEST_POLL_SECONDS) * 1000)
        return event

    def wait_synced(self, timeout: float | None = None) -> None:
        """Waits until the state of the fabric is known. It takes no event.

        Raises:
            TimedOutError: That has not happened within ``timeout`` seconds.
        """
        self._native.wait_synced(seconds(timeout))

    def fileno(self) -> int:
        """A descriptor that is readable when ``wait(0)`` is due. Never read or close it."""
        return self._native.fileno()

    def close(self) -> None:
        """Ends every iteration, and waits for a callback that is running on another thread."""
        if os.getpid() != self._pid:
            return
        self._close()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Watcher:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def __iter__(self) -> Watcher:
        return self

    def __next__(self) -> Event:
        try:
            while (event := self.wait()) is None:
                pass
        except ClosedError:
            raise StopIteration from None
        return event

    def __aiter__(self) -> Watcher:
        return self

    async def __anext__(self) -> Event:
        # Other tasks must run during a burst too. Nothing is awaited once an event has been
        # taken, so a cancellation loses none.
        await asyncio.sleep(0)
        try:
            while (event := self._poll()) is None:
                await self._readable()
        except ClosedError:
            raise StopAsyncIteration from None
        return event

    async def _readable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        # A loop has one reader for each descriptor, and several tasks may be waiting.
        descriptor = os.dup(self.fileno())
        try:
            loop.add_reader(descriptor, ready.set)
            await ready.wait()
        finally:
            # A child of fork shares the loop's epoll set, and would stop the parent's wait.
            if os.getpid() == self._pid:
                loop.remove_reader(descriptor)
            os.close(descriptor)

    def _poll(self) -> Event | None:
        # In a child of fork, the native call raises the error.
        if os.getpid() == self._pid:
            if not self._close.alive:
                raise ClosedError("the watcher is closed")
            if self._thread not in (None, threading.current_thread()):
                raise UsageError("the callback takes this watcher's events", "open another")
        while (message := self._native.poll()) is not None:
            text, remedy = message
            if remedy is None:
                return Event(text)
            _log.warning("%s\nhint: %s", text, remedy)
        return None

    def _call_back(self, callback: Callable[[Event], object]) -> None:
        try:
            for event in self:
                try:
                    callback(event)
                except SystemExit:
                    _log.error("sys.exit() cannot end the process from a callback; use os._exit()")
                except Exception:
                    _log.exception("the callback has failed on %r", event)
        except Error as error:
            _log.error("%s", error)
