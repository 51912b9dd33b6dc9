"""Events and status, on the simulated fabric."""

from __future__ import annotations

import asyncio
import json
import pickle
import queue
import select
import threading
from datetime import datetime, timedelta, timezone

import pytest
from support import TIMEOUT, eventually, until

import ibwatch
from ibwatch.sim import Fabric


@pytest.mark.parametrize("omni_path", [False, True])
def test_a_dead_host_gives_its_port_events_and_one_event_of_its_own(omni_path: bool) -> None:
    with Fabric(rails=8, omni_path=omni_path) as fabric:
        with ibwatch.watch("gpu[002-004]", source=fabric) as events:
            fabric.kill("gpu005,gpu003")
            death = until(events, "host_down")
            fabric.revive("gpu003")
            life = until(events, "host_up")
        assert list(events) == []
    ports = [event["name"].split()[0] for event in death if event.kind == "port_down"]
    assert ports == ["gpu003"] * 8
    assert [event.kind for event in death + life].count("host_down") == 1
    assert (death[-1].host, death[-1]["down"], life[-1]["up"]) == ("gpu003", 8, 8)


def test_a_lost_rail_names_its_switch_port(fabric: Fabric) -> None:
    with ibwatch.watch(["gpu002", "gpu[003-004]"], fabric) as events:
        fabric.kill("gpu004 mlx5_1")
        event = until(events, "host_degraded")[-1]
    assert (event.host, event["rails"], event["up"], event["down"]) == ("gpu004", 2, 1, 1)
    assert "leaf02" in event["summary"]


def test_an_event_is_its_json_object(fabric: Fabric) -> None:
    with ibwatch.watch("gpu002", fabric) as events:
        fabric.kill("gpu002")
        event = until(events, "port_down")[-1]
    fields = event.to_dict()
    assert type(fields) is dict
    assert (fields["v"], fields["event"], fields["simulated"]) == (1, "port_down", True)
    assert fields == json.loads(json.dumps(fields)) == dict(event)
    assert pickle.loads(pickle.dumps(event)) == event
    assert abs(event.time - datetime.now(timezone.utc)) < timedelta(hours=1)
    assert event.host is None
    fields.clear()
    assert event.kind == "port_down"


def test_without_targets_every_host_is_watched(fabric: Fabric) -> None:
    with ibwatch.watch(source=fabric) as events:
        fabric.kill("gpu008")
        assert until(events, "host_down")[-1].host == "gpu008"


def test_a_host_that_is_dead_already_is_reported_to_each_watcher(fabric: Fabric) -> None:
    fabric.kill("gpu002")
    for _ in range(2):
        with ibwatch.watch("gpu002", fabric) as events:
            assert until(events, "host_down")[-1].host == "gpu002"


def test_a_gap_is_no_death(fabric: Fabric) -> None:
    with ibwatch.watch("gpu[002-004]", fabric) as events:
        fabric.kill("gpu001 mlx5_0")
        taken = until(events, "gap")
        assert ibwatch.status(source=fabric, timeout=0.1)["state"] == "unknown"
        with pytest.raises(ibwatch.TimedOutError):
            events.wait_synced(0)
        fabric.kill("gpu003")
        fabric.revive("gpu001")
        taken += until(events, "synced")
        assert [event for event in taken if event.host] == []
        assert until(events, "host_down")[-1].host == "gpu003"


def test_a_new_subnet_manager_ends_a_gap(fabric: Fabric) -> None:
    with ibwatch.watch("gpu002", fabric) as events:
        fabric.stop_sm()
        fabric.start_sm()
        until(events, "gap")
        until(events, "synced")


def test_an_unmatched_name_is_logged(fabric: Fabric, caplog: pytest.LogCaptureFixture) -> None:
    with ibwatch.watch("gpu002,typo", fabric) as events:
        eventually(lambda: events.wait(0) is None and "no host is known as typo" in caplog.text)
    assert "hint: " in caplog.text


def test_status_lists_the_problems_of_its_targets(fabric: Fabric) -> None:
    healthy = ibwatch.status(source=fabric, timeout=TIMEOUT)
    assert (healthy["state"], healthy["synced"], healthy["problems"]) == ("healthy", True, [])
    with ibwatch.watch("gpu003", fabric) as events:
        fabric.kill("gpu003")
        until(events, "host_down")
    report = ibwatch.status("gpu[002-003]", fabric, timeout=TIMEOUT)
    assert (report["state"], report["ports"]) == ("problem", {"up": 2, "down": 2, "unknown": 0})
    assert [(it["kind"], it["hosts"]) for it in report["problems"]] == [("host_down", ["gpu003"])]
    assert ibwatch.status("gpu002", fabric, timeout=TIMEOUT)["state"] == "healthy"


def test_the_descriptor_tells_of_a_hosts_event(fabric: Fabric) -> None:
    with ibwatch.watch("gpu002", fabric) as events:
        fabric.kill("gpu002 mlx5_0")
        event = None
        while event is None or event.kind != "host_degraded":
            assert select.select([events], [], [], TIMEOUT)[0]
            event = events.wait(0)


def test_other_threads_run_during_an_iteration_and_can_end_it(fabric: Fabric) -> None:
    events = ibwatch.watch("gpu002", fabric)
    kinds: list[str] = []
    reader = threading.Thread(target=lambda: kinds.extend(event.kind for event in events))
    reader.start()
    eventually(lambda: "synced" in kinds)
    fabric.kill("gpu002")
    eventually(lambda: "host_down" in kinds)
    events.close()
    reader.join(TIMEOUT)
    assert not reader.is_alive()
    with pytest.raises(ibwatch.ClosedError):
        events.wait(0)


def test_closing_the_fabric_ends_its_watchers(fabric: Fabric) -> None:
    with ibwatch.watch("gpu002", fabric) as events:
        fabric.close()
        assert list(events)[-1].kind == "synced"
    with pytest.raises(ibwatch.ClosedError):
        ibwatch.watch(source=fabric)


def test_async_iteration_survives_a_cancellation_and_serves_several_tasks(fabric: Fabric) -> None:
    async def main() -> None:
        kinds: asyncio.Queue[str] = asyncio.Queue()

        async def read() -> None:
            async for event in events:
                await kinds.put(event.kind)

        async with ibwatch.watch("gpu002", fabric) as events:
            cancelled, *readers = [asyncio.create_task(read()) for _ in range(3)]
            while await kinds.get() != "synced":
                pass
            cancelled.cancel()
            fabric.kill("gpu002")
            while await kinds.get() != "host_down":
                pass
        await asyncio.gather(*readers)
        assert cancelled.cancelled()

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))


def test_a_callback_runs_on_its_own_thread_and_outlives_its_exceptions(
    fabric: Fabric, caplog: pytest.LogCaptureFixture
) -> None:
    threads: queue.Queue[threading.Thread] = queue.Queue()

    def callback(event: ibwatch.Event) -> None:
        if event.kind != "host_down":
            raise KeyError("a bug of the caller's")
        threads.put(threading.current_thread())

    with ibwatch.watch("gpu002", fabric, callback=callback) as events:
        with pytest.raises(ibwatch.UsageError, match="the callback takes"):
            events.wait(0)
        fabric.kill("gpu002")
        thread = threads.get(timeout=TIMEOUT)
    assert thread is not threading.main_thread()
    assert not thread.is_alive()
    assert "a bug of the caller's" in caplog.text


def test_a_callback_may_close_its_watcher(fabric: Fabric) -> None:
    closed = threading.Event()

    def callback(event: ibwatch.Event) -> None:
        if event.kind == "host_down":
            events.close()
            closed.set()

    events = ibwatch.watch("gpu002", fabric, callback=callback)
    fabric.kill("gpu002")
    assert closed.wait(TIMEOUT)
