"""A cluster whose user has Slurm's commands on PATH."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from headway import Client
from tests.end_to_end.driver import until
from tests.end_to_end.lab import Lab

CLIENTS = Path(__file__).parents[2] / ".venv/integrations/bin"
"""The programs of the environment that has the real clients."""
SECONDS = 600


class Front(Lab):
    """Its workers are `head` and `far`, with 4 CPUs and 2 GPUs each."""

    def start(self):
        inherited = ("SLURM", "SBATCH", "SRUN", "PMI")
        self.env = {x: value for x, value in self.env.items() if not x.startswith(inherited)}
        self.env |= {"HOME": str(self.folder), "XDG_DATA_HOME": str(self.folder / "data")}
        offer = ["--cpus", 4, "--memory", "8G", "--gpus", 2]
        self.open("--name", "head", *offer)
        self.join("far", options=offer)
        self.env["PATH"] = f"{self('slurm', 'path').stdout.strip()}:{CLIENTS}:{os.environ['PATH']}"
        self.client = Client(self.home)

    def sh(self, line, code=0, **options):
        """Run a line of bash. If it fails, all logs in the folder are shown."""
        result = subprocess.run(
            ["bash", "-c", line],
            env=self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=SECONDS,
            **options if "input" in options else {"stdin": subprocess.DEVNULL},
        )
        assert code is None or result.returncode == code, self._all_said(result)
        return result

    def background(self, line, **options):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        child = subprocess.Popen(
            ["bash", "-c", line], env=self.env, cwd=self.folder, text=True, **streams | options
        )
        self._children.append(child)
        return child

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()

    def sbatch(self, options, script, code=0):
        """Submit lines of bash, and return the job."""
        result = self.sh(f"sbatch --parsable {options}", code, input=f"#!/bin/bash\n{script}")
        return self.client.job(int(result.stdout))

    def batch(self, options, script, code=0):
        """Run lines of bash as a job, and return its output and its errors, as lines."""
        self.sbatch(f"--wait -o out -e err {options}", script, code)
        return self.lines("out"), self.lines("err")

    def ended(self, job):
        until(job.done, SECONDS)
        return job.state

    @contextmanager
    def turn(self, folder):
        """One test's use of it, after which it is idle again."""
        self.folder = folder
        yield self
        self.release()
        for left in self.client.jobs(finished=0):
            self("cancel", left.id, code=None)
            self.client.job(left.id).wait()

    def _all_said(self, result):
        names = ("out", "err", "*.out", "*.err", "*.log")
        logs = [path for name in names for path in self.folder.rglob(name) if path.is_file()]
        texts = [f"{path}:\n{path.read_text(errors='replace')[-3000:]}" for path in logs]
        return "\n".join([result.stdout[-3000:], result.stderr[-5000:], *texts])


@contextmanager
def started(folder):
    front = Front(folder / "home", folder)
    try:
        front.start()
        yield front
    finally:
        front.close()
