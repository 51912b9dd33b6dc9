"""Signals, fork and exit, each in an interpreter of its own."""

from __future__ import annotations

import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import TIMEOUT, eventually, python, run


def is_asleep(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def interrupt(process: subprocess.Popen[str]) -> None:
    try:
        eventually(lambda: is_asleep(process.pid))
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=TIMEOUT)[1]
    finally:
        process.kill()
    assert stderr.endswith("KeyboardInterrupt\n"), stderr


def start(program: str) -> subprocess.Popen[str]:
    # A shell starts its background jobs with SIGINT ignored.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    *command, text = python(program)
    pipe = subprocess.PIPE
    return subprocess.Popen([*command, prelude + text], stdout=pipe, stderr=pipe, text=True)


@pytest.mark.parametrize(
    "wait",
    [
        "list(events)",
        "asyncio.run(iterate())",
        "events.wait_synced()",
        "ibwatch.status(source=fabric, timeout=None)",
    ],
)
def test_ctrl_c_ends_a_wait(wait: str) -> None:
    process = start(f"""
        import asyncio, ibwatch

        async def iterate():
            async for _ in events:
                pass

        fabric = ibwatch.sim.Fabric()
        with ibwatch.watch("gpu002", fabric) as events:
            fabric.kill("gpu001")
            next(event for event in events if event.kind == "gap")
            print(flush=True)
            {wait}
    """)
    assert process.stdout
    process.stdout.readline()
    interrupt(process)


def test_ctrl_c_ends_the_wait_for_a_silent_daemon(socket_path: Path) -> None:
    with socket.create_server(str(socket_path), family=socket.AF_UNIX) as daemon:
        daemon.settimeout(TIMEOUT)
        process = start("import ibwatch; ibwatch.watch()")
        with daemon.accept()[0]:
            interrupt(process)


def test_a_child_neither_reads_nor_closes_its_parents_watcher() -> None:
    ended = run("""
        import gc, os, sys, ibwatch

        def refused(call):
            try:
                call()
            except ibwatch.ForkError as error:
                return str(os.getppid()) in error.message and bool(error.remedy)

        def child():
            assert refused(lambda: next(events)) and refused(lambda: called.wait(0))
            assert refused(events.wait_synced) and refused(events.fileno)
            assert refused(lambda: fabric.kill("gpu003"))
            assert refused(lambda: ibwatch.watch(source=fabric))
            called.close()
            with ibwatch.sim.Fabric() as own, ibwatch.watch("gpu004", own) as own_events:
                own.kill("gpu004")
                assert any(event.kind == "host_down" for event in own_events)

        with ibwatch.sim.Fabric() as fabric, ibwatch.watch("gpu002", fabric) as events:
            called = ibwatch.watch(source=fabric, callback=lambda event: None)
            for _ in range(3):
                if os.fork() == 0:
                    child()
                    del called
                    gc.collect()
                    sys.exit(0)
                assert os.wait()[1] == 0
            fabric.kill("gpu002")
            kinds = []
            while "host_down" not in kinds:
                kinds.append(next(events).kind)
            print(kinds.count("synced") > 0, kinds.count("port_down"))
    """)
    assert (ended.returncode, ended.stdout) == (0, "True 2\n"), ended.stderr


def test_a_child_that_drops_a_waiting_task_does_not_stop_the_parents() -> None:
    ended = run("""
        import asyncio, os, ibwatch

        async def death():
            async for event in events:
                if event.kind == "host_down":
                    return event.host

        fabric, loop = ibwatch.sim.Fabric(), asyncio.new_event_loop()
        events = ibwatch.watch("gpu002", fabric)
        coroutine = death()
        task = loop.create_task(coroutine)
        for _ in range(100):
            loop.run_until_complete(asyncio.sleep(0))
        if os.fork() == 0:
            coroutine.close()
            os._exit(0)
        assert os.wait()[1] == 0
        fabric.kill("gpu002")
        print(loop.run_until_complete(task))
    """)
    assert ended.stdout == "gpu002\n", ended.stderr


def test_the_interpreter_exits_with_watchers_open_and_a_callback_stuck() -> None:
    ended = run("""
        import threading, ibwatch

        def stick(event):
            called.set()
            threading.Event().wait()

        fabric, called = ibwatch.sim.Fabric(), threading.Event()
        ibwatch.watch(source=fabric, callback=stick)
        threading.Thread(target=list, args=[ibwatch.watch(source=fabric)], daemon=True).start()
        called.wait()
    """)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_the_example_ends_a_job_whose_main_thread_is_blocked() -> None:
    examples = Path(__file__).parent.parent / "examples"
    program = """
        import functools, os, sys, threading, ibwatch

        sys.path.append(sys.argv[1])
        import train

        def blocked_collective():
            fabric.kill("gpu005,gpu002 mlx5_1,gpu003")
            threading.Event().wait()

        fabric = ibwatch.sim.Fabric()
        os.environ["SLURM_JOB_NODELIST"] = "gpu[001-004]"
        ibwatch.watch = functools.partial(ibwatch.watch, source=fabric)
        train.train = blocked_collective
        train.main()
    """
    ended = run(program, str(examples))
    assert ended.returncode == 75, ended.stderr
    assert ended.stderr.startswith("stopping: ")
    assert "gpu003" in ended.stderr
