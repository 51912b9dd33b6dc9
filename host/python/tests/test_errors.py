"""Bad arguments, and sources that are not there."""

from __future__ import annotations

import pickle
import socket
from pathlib import Path
from typing import Any

import pytest
from support import TIMEOUT, eventually

import ibwatch
from ibwatch.sim import Fabric


@pytest.mark.parametrize(
    ("targets", "source", "cause"),
    [
        ("gpu[4-1]", None, "a range is written"),
        ("gpu[1-99999]", None, "at most 16384"),
        ("0xZZ", None, "a GUID is"),
        ("", None, "it is empty"),
        ([], None, "is empty"),
        (None, "", "unix:PATH or dpu:HOST:PORT"),
        (None, "/no/scheme", "unix:PATH or dpu:HOST:PORT"),
        (None, "dpu:", "dpu:HOST:PORT"),
        (None, "nats://user:secret@127.0.0.1:1", "cannot read NATS"),
    ],
)
def test_bad_usage_names_its_cause(targets: Any, source: Any, cause: str) -> None:
    for call in (ibwatch.watch, ibwatch.status):
        with pytest.raises(ibwatch.UsageError, match=cause) as raised:
            call(targets, source)
        assert isinstance(raised.value, ValueError)
        assert raised.value.remedy
        assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "arguments", [{"targets": 7}, {"targets": b"gpu001"}, {"source": 7}, {"callback": 7}]
)
def test_a_wrong_type_is_refused(arguments: dict[str, Any]) -> None:
    with pytest.raises(TypeError, match="int"):
        ibwatch.watch(**arguments)


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_bad_timeout_is_refused(fabric: Fabric, timeout: float) -> None:
    with ibwatch.watch(source=fabric) as events, pytest.raises(ibwatch.UsageError):
        events.wait(timeout)


def test_the_simulator_refuses_what_it_cannot_do(fabric: Fabric) -> None:
    with pytest.raises(ibwatch.UsageError, match="1 to 16 rails"):
        Fabric(rails=17)
    with pytest.raises(ibwatch.UsageError, match="negative"):
        Fabric(hosts=-1)
    with pytest.raises(ibwatch.UsageError, match="no simulated port matches 'gpu009'"):
        fabric.kill("gpu[008-009]")


def test_a_missing_daemon_is_named_with_a_remedy(socket_path: Path) -> None:
    for call in (ibwatch.watch, ibwatch.status):
        with pytest.raises(ibwatch.SourceError) as raised:
            call()
        # multiprocessing passes exceptions on in this way.
        error = pickle.loads(pickle.dumps(raised.value))
        assert isinstance(error, ConnectionError)
        assert str(socket_path) in error.message
        assert "ibwatch daemon" in error.remedy
        assert str(error) == f"{error.message}\nhint: {error.remedy}"


def test_a_dpu_agent_that_hangs_up_is_waited_for(caplog: pytest.LogCaptureFixture) -> None:
    with socket.create_server(("127.0.0.1", 0)) as agent:
        agent.settimeout(TIMEOUT)
        address = f"127.0.0.1:{agent.getsockname()[1]}"
        with ibwatch.watch("gpu002", f"dpu:{address}") as events:
            for _ in range(2):
                agent.accept()[0].close()
            eventually(lambda: events.wait(0) is None and address in caplog.text)
        assert ibwatch.status(source=f"dpu:{address}", timeout=0.1)["state"] == "unknown"
