"""Work in a fork answers, fails and ends as it would in the server, and changes nothing there."""

import asyncio
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from headway.model.errors import RefusedError, UnavailableError
from headway.server.forks import in_fork


def test_a_fork_sees_the_state_and_leaves_it_as_it_was():
    jobs = [1, 2]
    assert asyncio.run(in_fork(jobs.pop)) == 2
    assert jobs == [1, 2]


def test_a_refusal_keeps_its_text_and_its_code():
    def refuse():
        raise RefusedError("No room.").with_reason("no_room", None)

    with pytest.raises(RefusedError, match="No room") as raised:
        asyncio.run(in_fork(refuse))
    assert raised.value.code == "no_room"


def test_a_fault_comes_with_its_traceback():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        asyncio.run(in_fork(divmod, 1, 0))


def test_a_fork_that_is_killed_is_no_answer():
    with pytest.raises(UnavailableError, match="has died"):
        asyncio.run(in_fork(lambda: os.kill(os.getpid(), signal.SIGKILL)))


def test_a_fork_keeps_none_of_the_servers_files_open(tmp_path):
    with open(tmp_path / "lock", "w") as lock:
        held = asyncio.run(in_fork(lambda: [x.path for x in psutil.Process().open_files()]))
    assert lock.name not in held


def test_a_fork_ends_when_its_request_is_cancelled():
    async def cancel():
        before = psutil.Process().children()
        request = asyncio.create_task(in_fork(signal.pause))
        await asyncio.sleep(0)
        (fork,) = set(psutil.Process().children()).difference(before)
        request.cancel()
        async with asyncio.timeout(60):
            while fork.is_running():
                await asyncio.sleep(0.01)
        return request.cancelled()

    assert asyncio.run(cancel())


def test_a_fork_is_the_first_to_go_when_memory_runs_out():
    assert asyncio.run(in_fork(Path("/proc/self/oom_score_adj").read_text)) == "1000\n"


@pytest.mark.parametrize(
    "ending", ["os.kill(os.getpid(), 9)", "os.execv('/bin/sleep', ['s', '60'])"]
)
def test_a_fork_ends_with_a_server_that_dies_or_restarts_in_place(ending):
    script = f"""
import asyncio, os
from headway.server.forks import in_fork

def compute():
    while True:
        pass

async def main():
    request = asyncio.create_task(in_fork(compute))
    await asyncio.sleep(0)
    os.close(1)
    {ending}

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        try:  # Only the fork still has this pipe open.
            assert select.select([server.stdout], [], [], 30)[0]
        finally:
            server.kill()
