"""The server's CPU time for jobs that depend on each other, and for separate jobs against an array.

`python -m benchmarks.graphs chain 200` measures one shape at one size.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

import headway as api
from benchmarks.costs import SIZES, Work, growth, server_seconds
from benchmarks.harness import COMMAND, Figure

WORKER = ("--cpus", 2)
SEPARATE_JOBS = 1000
MOST_AGAINST_AN_ARRAY = 6
ROUNDS = 3
ARRAYS = 5


def _behind_a_held_job(client: api.Client, size: int) -> tuple[api.Job, list[api.Job]]:
    """Jobs of which none can end until the first is resumed."""
    gate = client.submit(["true"], cwd=os.sep, held=True)
    return gate, client.submit_many(
        api.NewJob(["true"], cwd=os.sep, after=gate) for _ in range(size)
    )


def fan_in(client: api.Client, size: int) -> None:
    gate, jobs = _behind_a_held_job(client, size)
    last = client.submit(["true"], cwd=os.sep, after=jobs)
    gate.resume()
    assert last.wait().state == "succeeded"


def wait(client: api.Client, size: int) -> None:
    gate, jobs = _behind_a_held_job(client, size)
    environment = os.environ | {"HEADWAY_HOME": client._transport.home.path}
    command = [COMMAND, "wait", *(str(job.id) for job in jobs)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as waiting:
        gate.resume()
    assert waiting.returncode == 0


def _chain(client: api.Client, size: int, folder: str) -> tuple[api.Job, api.Job]:
    """Each link reads what the one before it writes, and what the one halfway back does."""
    first = last = client.submit(["touch", "0"], cwd=folder, output="0", held=True)
    for link in range(1, size):
        inputs, output = [str(link // 2), str(link - 1)], str(link)
        last = client.submit(["touch", output], cwd=folder, input=inputs, output=output, after=last)
    return first, last


def chain(client: api.Client, size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        first, last = _chain(client, size, folder)
        first.resume()
        assert last.wait().state == "succeeded"


def cancelled_chain(client: api.Client, size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        first, last = _chain(client, size, folder)
        first.cancel()
        assert last.wait().state == "skipped"


def retries(client: api.Client, size: int) -> None:
    """All that one job comes after are cancelled, and then retried one by one."""
    gate, jobs = _behind_a_held_job(client, size)
    last = client.submit(["true"], cwd=os.sep, after=jobs)
    client.cancel([job.id for job in jobs])
    for job in jobs:
        job.retry(cancelled=True)
    gate.resume()
    assert last.wait().state == "succeeded"


def arrays(client: api.Client, size: int) -> None:
    """Several in turn, since one takes only a few ticks of the clock that counts CPU time."""
    for _ in range(ARRAYS):
        assert client.submit(["true"], cwd=os.sep, array=f"1-{size}").wait().state == "succeeded"


def _finish(client: api.Client, jobs: list[api.Job]) -> None:
    jobs[-1].wait()
    for info in client.jobs(finished=0):
        client.job(info.id).wait()
    assert not client.jobs("failed")


def one_by_one(client: api.Client, size: int) -> None:
    _finish(client, [client.submit(["true"], cwd=os.sep) for _ in range(size)])


def at_once(client: api.Client, size: int) -> None:
    _finish(client, client.submit_many(api.NewJob(["true"], cwd=os.sep) for _ in range(size)))


GRAPHS: dict[str, Work] = {
    "One job after many": fan_in,
    "`wait` on many jobs": wait,
    "A chain with files": chain,
    "Retrying jobs one by one": retries,
}


def graphs(sizes: Sequence[int] = SIZES) -> Iterator[Figure]:
    for name, work in GRAPHS.items():
        yield from growth(name, work, *WORKER, sizes=sizes)


def separate_jobs() -> Iterator[Figure]:
    ways = {"in one call": at_once, "one request each": one_by_one}
    rounds = [
        {work: server_seconds(work, SEPARATE_JOBS, *WORKER) for work in (arrays, *ways.values())}
        for _ in range(ROUNDS)
    ]
    baseline = statistics.median(each[arrays] for each in rounds) / ARRAYS
    for name, work in ways.items():
        ratio = statistics.median(each[work] / each[arrays] * ARRAYS for each in rounds)
        seconds = statistics.median(each[work] for each in rounds)
        yield Figure(
            f"1,000 jobs against an array: {name}",
            ratio,
            "x",
            MOST_AGAINST_AN_ARRAY,
            f"{seconds:.2f} s against {baseline:.2f} s",
        )


if __name__ == "__main__":
    shapes = (fan_in, wait, chain, cancelled_chain, retries, arrays, one_by_one, at_once)
    shape = {each.__name__: each for each in shapes}[sys.argv[1]]
    print(f"{server_seconds(shape, int(sys.argv[2]), *WORKER):.2f} s")
