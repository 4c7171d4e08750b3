"""Ends the tasks of an srun that is killed, or the job that it has made.

A shell in a session of its own waits at the end of a pipe, and starts this module only if that
closes without a last word. If srun's whole machine is lost, Headway ends them after five minutes.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import Self

from headway import Client, HeadwayError, Step

_WAIT = """\
while read -r word; do
    [ "$word" != done ] || exit 0
    set -- "$@" "$word"
done
exec "$0" -P -m headway_slurm.srun.watcher "$@"
"""
_WHOLE_JOB = "all"


class Watcher:
    def __init__(self, job: int) -> None:
        theirs, self._pipe = os.pipe()
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        env.pop("PYTHONHOME", None)
        self._pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _WAIT, sys.executable, str(job)],
            env,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsid=True,
            setsigmask=signal.valid_signals() - {signal.SIGCHLD},
        )
        os.close(theirs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tell("done")
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)

    def add(self, step: Step) -> None:
        self._tell(step.id)

    def add_whole_job(self) -> None:
        self._tell(_WHOLE_JOB)

    def _tell(self, word: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, f"{word}\n".encode())


def _end(job_id: str, *steps: str) -> None:
    job = Client().job(int(job_id))
    for step in steps:
        with suppress(HeadwayError):
            job.cancel() if step == _WHOLE_JOB else job.close_step(step)


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    _end(*sys.argv[1:])
