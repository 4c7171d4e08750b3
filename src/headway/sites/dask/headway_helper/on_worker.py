"""What runs on a Dask worker. These functions are sent by value, and import nothing of ours.

A worker has at most one *claim*, which is its pilot. The claim lives on the worker, so any helper
can find it, and no two sites or servers offer the same worker. A pilot's files arrive with the
claim and not with its task, since Dask shows and logs a task's arguments.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from math import inf
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import psutil
from dask.system import CPU_COUNT
from distributed import get_worker, secede
from distributed.system import MEMORY_LIMIT

CLAIM_SECONDS = 120.0
"""A claim lapses if its task has not started by then."""
LOG_BYTES = 4096

_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "_CONDOR_SCRATCH_DIR")
_SET_BY_DASK = (
    *("DASK_", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
)

# Standard input is a pipe from the Dask worker. When that closes, even because the worker was
# killed, the pilot's process group gets SIGTERM, and SIGKILL 30 s later.
_LEADER = """
trap : TERM HUP
exec 3<&0 < /dev/null
(
    trap '' TERM HUP
    read -r _ <&3
    kill -s TERM 0
    kill -s CONT 0
    for _ in $(seq 30); do kill -0 $$ 2> /dev/null || break; sleep 1; done
    rm -rf "$1"
    kill -s KILL 0
) &
sh ./pilot.sh 3<&-
"""


def survey(dask_worker: Any) -> dict[str, Any]:
    """What the worker has, and its claim. It is plain data, whatever release made the claim."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    if gpus is None and "SLURM_JOB_ID" in os.environ:
        gpus = ""  # Slurm names any that it grants, so the machine's are other jobs'.
    process = psutil.Process()
    threads = dask_worker.state.nthreads
    # A worker without a limit gets the share of its machine that Dask would give it by default.
    limit = dask_worker.memory_manager.memory_limit or MEMORY_LIMIT * min(1, threads / CPU_COUNT)
    claim = _claim_of(dask_worker)
    return {
        "name": dask_worker.name,
        "threads": threads,
        "memory": int(limit) - process.memory_info().rss,
        "gpus": None if gpus is None else [*filter(None, gpus.split(","))],
        # A batch system may number each job's GPUs from 0.
        "machine": [os.uname().nodename, *map(os.environ.get, _JOB_IDS)],
        "started": process.create_time(),
        "end": process.create_time() + (dask_worker.lifetime or inf),
        "claim": claim and {**claim.facts},
    }


def claim(
    facts: dict[str, Any], files: dict[str, bytes], env: dict[str, str], dask_worker: Any
) -> bool:
    """Reserve the worker for a pilot, unless it has one. Dask runs one such call at a time."""
    earlier = _claim_of(dask_worker)
    if earlier and not earlier.facts["ending"]:
        return False
    dask_worker.headway_claim = SimpleNamespace(
        facts={**facts, "ending": None, "log": ""},
        files=files,
        env=env,
        made=time.monotonic(),
        runner=threading.Lock(),
        stop=threading.Event(),
    )
    return True


def stop(tag: str, dask_worker: Any) -> bool:
    """Have a pilot end. The answer only shows that the worker has heard."""
    if (claim := _claim_of(dask_worker)) and claim.facts["tag"] == tag:
        claim.stop.set()
    return True


def release(tag: str, dask_worker: Any) -> None:
    """Forget a pilot that has ended."""
    if (claim := _claim_of(dask_worker)) and claim.facts["tag"] == tag:
        del dask_worker.headway_claim


def headway_pilot(tag: str) -> None:
    """The pilot's task. If Dask or a later helper runs it again, it starts nothing."""
    worker = get_worker()
    claim = _claim_of(worker)
    if not claim or claim.facts["tag"] != tag:
        return
    secede()  # The user's own tasks must not wait for this thread.
    with claim.runner:
        if claim.facts["ending"]:
            return
        try:
            claim.facts["ending"] = f"ended with status {_run(worker, claim)}"
        except Exception as error:
            claim.facts["ending"] = f"could not start ({error})"


def _claim_of(worker: Any) -> Any:
    claim = getattr(worker, "headway_claim", None)
    if claim is None or claim.runner.locked() or claim.facts["ending"]:
        return claim
    if claim.stop.is_set() or time.monotonic() > claim.made + CLAIM_SECONDS:
        claim.facts["ending"] = "never started"
        claim.files.clear()
    return claim


def _run(worker: Any, claim: Any) -> int:
    folder = tempfile.mkdtemp(prefix="headway-", dir=worker.local_directory)
    try:
        while claim.files:
            name, data = claim.files.popitem()
            Path(folder, name).touch(0o700)
            Path(folder, name).write_bytes(data)
        with open(Path(folder, "log"), "a+b") as log:
            status = _supervise(worker, claim, folder, log)
            log.seek(max(0, os.fstat(log.fileno()).st_size - LOG_BYTES))
            claim.facts["log"] = log.read().decode(errors="replace")
        return status
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _supervise(worker: Any, claim: Any, folder: str, log: BinaryIO) -> int:
    """Run the pilot until it ends, is stopped, or its Dask worker closes."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_SET_BY_DASK)}
    with subprocess.Popen(
        ["/bin/sh", "-c", _LEADER, claim.facts["tag"], folder],
        cwd=folder,
        env=env | claim.env,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
    ) as leader:
        assert leader.stdin
        while leader.poll() is None:
            if claim.stop.is_set() or worker.status.name in ("closing", "closed", "failed"):
                leader.stdin.close()
            time.sleep(0.2)
        with suppress(ProcessLookupError):
            os.killpg(leader.pid, signal.SIGKILL)
    return leader.returncode
