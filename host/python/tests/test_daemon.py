"""A real daemon, on a simulated fabric."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support import TIMEOUT, eventually, run, until

import ibwatch


def executable() -> Path:
    return Path(os.environ["IBWATCH_BUILT"], "ibwatch")


def answers() -> bool:
    try:
        return ibwatch.status()["synced"]
    except ibwatch.SourceError:
        return False


@contextmanager
def daemon(socket: Path, scenario: str, configuration: str = "") -> Iterator[None]:
    config = socket.with_name("ibwatch.toml")
    config.write_text(configuration)
    options = [f"--config={config}", f"--socket={socket}", f"--state-dir={socket.parent}/state"]
    with subprocess.Popen([executable(), "daemon", f"--sim={scenario}", *options]) as process:
        try:
            eventually(answers)
            yield
        finally:
            process.terminate()


def test_status_is_the_commands(socket_path: Path) -> None:
    def of_command() -> object:
        command = [executable(), "status", "--json", f"--from=unix:{socket_path}", "gpu[005-006]"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)

    with daemon(socket_path, "failover"), ibwatch.watch("gpu[005-006]") as events:
        assert until(events, "host_degraded")[-1].host == "gpu006"
        report = ibwatch.status("gpu[005-006]", timeout=TIMEOUT)
        assert [problem["kind"] for problem in report["problems"]] == ["rail_down"]
        # `since` is the same once the daemon has recorded the problem.
        eventually(lambda: ibwatch.status("gpu[005-006]") == of_command())


def test_a_daemons_restart_is_a_gap_and_no_death(socket_path: Path) -> None:
    with daemon(socket_path, "quiet"):
        events = ibwatch.watch("gpu[001-008]", source=f"unix:{socket_path}")
        taken = until(events, "synced")
    with events:
        taken += until(events, "gap")
        with daemon(socket_path, "quiet"):
            taken += until(events, "synced")
    assert [event for event in taken if event.host or event.kind == "port_down"] == []


def test_a_child_does_not_keep_its_parents_place_at_the_daemon(socket_path: Path) -> None:
    program = """
        import os, time, ibwatch

        def open_watcher():
            while True:
                try:
                    events = ibwatch.watch("gpu002")
                    events.wait_synced()
                    return events
                except ibwatch.SourceError:
                    time.sleep(0.02)

        events = open_watcher()
        read_end, write_end = os.pipe()
        if os.fork() == 0:
            os.close(write_end)
            os.read(read_end, 1)
        else:
            events.close()
            open_watcher()
    """
    with daemon(socket_path, "quiet", "socket.max_clients = 1"):
        ended = run(program)
    assert ended.returncode == 0, ended.stderr
