"""Using Headway as its users do: through the installed command, with real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.end_to_end import warm

COMMAND = str(Path(sys.executable).with_name("headway"))
COMMAND_SECONDS = 120
WARM = not os.environ.get("HEADWAY_TEST_COLD")
"""Whether a command that needs nothing special of its process may skip its start-up."""
PYTHON = sys.executable
UNTIL_RELEASED = "while [ ! -e release ]; do sleep 0.05; done"
"""A line of shell that runs until the test calls `Headway.release`."""


def until(condition, seconds=60):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        # A condition that starts a command must leave some CPU to what it waits for.
        time.sleep(min(max(2 * (time.monotonic() - asked), 0.03), 1))


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))


def kill_together(pids, wait=True):
    """None of them sees another go."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    until(lambda: not (wait and any(map(alive, pids))))


def kill_machine(worker):
    """Kill a worker's supervisor and all below it, as a power cut would."""
    supervisor = psutil.Process(worker).parent()
    kill_together([each.pid for each in (supervisor, *supervisor.children(recursive=True))])


class Headway:
    def __init__(self, home, folder):
        self.home, self.folder = home, folder
        not_a_users = (
            "CUDA_",
            "ROCR_",
            "HIP_",
            "OMP_",
            "OPENBLAS_NUM",
            "MKL_",
            "HEADWAY_",
            "PYTHONUNBUFFERED",
        )
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(not_a_users)}
        self.env["HEADWAY_HOME"] = str(home)
        self.quick_start = False
        """Many tests start a small server so that jobs wait, which a quick start would undo."""
        self.command = COMMAND
        self.before = []
        """What every command is run under, unless it says otherwise."""
        self._children = []

    def __call__(self, *arguments, code=0, env=None, text=True, before=(), **options):
        if arguments[:2] == ("server", "start") and not self.quick_start:
            self._turn_off_quick_start()
        words = (os.fsdecode(a) if isinstance(a, bytes) else str(a) for a in arguments)
        line = [*(before or self.before), self.command, *words]
        if WARM and line[0] == COMMAND and text and not (env or options):
            result = warm.run(line, self.env, self.folder, COMMAND_SECONDS)
        else:
            result = subprocess.run(
                line,
                env=self.env | (env or {}),
                capture_output=True,
                text=text,
                timeout=COMMAND_SECONDS,
                **{"cwd": self.folder} | options,
            )
        assert code is None or result.returncode == code, (result.stdout, result.stderr)
        assert "Traceback" not in str(result.stderr), result.stderr
        return result

    def _turn_off_quick_start(self):
        """Unless the test has a config of its own, or runs another account's installation."""
        config = self.home / "config.toml"
        if self.command == COMMAND and not config.exists():
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            config.touch(0o600)
            config.write_text("quick_start = false\n")

    def spawn(self, *arguments, env=None, before=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        child = subprocess.Popen(
            [*(before or self.before), self.command, *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.folder,
            **options,
        )
        self._children.append(child)
        return child

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def submit(self, *arguments, **options):
        return int(self("submit", *arguments, **options).stdout)

    def shell(self, script, *options):
        return self.submit(*options, "--shell", "--", script)

    def state(self, job):
        return self.json("show", job)["state"]

    def until_running(self, job):
        """A task can write its first file before the server has heard that it has started."""
        until(lambda: self.state(job) == "running")

    def run_out_of_time(self, job):
        """Cut a job's time limit to almost nothing. A short one might end it before it is ready."""
        self.until_running(job)
        self("update", job, "--time", "0.01s")

    def time_out_first_attempt(self, job):
        """For a task that writes `pids` when it is ready, and `asked` when it is told to save."""
        self.pids(1)
        self.run_out_of_time(job)
        until((self.folder / "asked").exists)
        self("update", job, "--time", "1h")  # For the second attempt.
        self.release()

    def tasks(self, job):
        return self.json("tasks", job)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def pids(self, count, name="pids"):
        """The process ids that tasks wrote to a file, once there are so many."""
        until(lambda: len(self.lines(name)) >= count)
        return [int(line) for line in self.lines(name)]

    def release(self):
        (self.folder / "release").touch()

    @property
    def server_pid(self):
        return self.json("server", "status")["pid"]

    @property
    def worker_pid(self):
        return self.json("server", "status")["workers"][0]["pid"]

    def close(self):
        self.release()
        while self._children:
            child = self._children.pop()
            child.kill()
            child.communicate()
        self("server", "stop", "--force", code=None)
        (self.home / "ui.sock").unlink(missing_ok=True)  # This ends the holder of the page's port.
        with suppress(FileNotFoundError):
            assert "Traceback" not in (self.home / "server.log").read_text()
