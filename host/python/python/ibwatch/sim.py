"""A simulated fabric, for a program's own tests. It needs no daemon, device or privilege."""

from __future__ import annotations

from . import _native
from ._arguments import Targets, target_lists
from ._errors import UsageError

__all__ = ["Fabric"]


class Fabric:
    """A fat tree with a subnet manager, to give to ``watch`` and ``status`` as their ``source``.

    The hosts are ``gpu001``, ``gpu002`` and so on. Their adapters are ``gpu001 mlx5_0``,
    ``gpu001 mlx5_1``, ... (``hfi1_0`` on Omni-Path), and each rail has a switch, from ``leaf01``,
    for every 32 hosts. A change is reported after the manager's next sweep, as a real one is.

    The fabric is watched from the first adapter of ``gpu001``. Killing that, or ``leaf01``, gives
    a ``gap``, as the loss of a daemon's own link does.
    """

    def __init__(
        self, hosts: int = 8, rails: int = 2, *, omni_path: bool = False, seed: int = 0
    ) -> None:
        """Builds ``hosts`` hosts of 1 to 16 ``rails``, with at most 49,151 ports in all."""
        try:
            self._native = _native.Fabric(hosts, rails, omni_path, seed)
        except OverflowError:
            raise UsageError("hosts, rails or seed is negative, or too large") from None

    def kill(self, targets: Targets) -> None:
        """Powers off hosts, single adapters or switches."""
        self._native.kill(target_lists(targets))

    def revive(self, targets: Targets) -> None:
        """Powers them on again."""
        self._native.revive(target_lists(targets))

    def stop_sm(self) -> None:
        """Stops the subnet manager. Watchers get a ``gap`` once its silence is noticed."""
        self._native.stop_sm()

    def start_sm(self) -> None:
        """Starts a new subnet manager. Watchers get what changed meanwhile, and ``synced``."""
        self._native.start_sm()

    def close(self) -> None:
        """Stops the simulation, and ends the iterations of its watchers."""
        self._native.close()

    def __enter__(self) -> Fabric:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def native_source(source: str | Fabric | None) -> str | _native.Fabric | None:
    """A source as the native module takes it."""
    if isinstance(source, Fabric):
        return source._native
    if source is None or isinstance(source, str):
        return source
    raise TypeError(f"a source must be a str or a sim.Fabric, not {type(source).__name__}")
