"""A state folder with some of everything, as a crash leaves it, and what commands said of it."""

import json
import os
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

from headway.store.migrations import MIGRATIONS
from tests.end_to_end.driver import kill, kill_machine, until
from tests.end_to_end.lab import Lab, with_mounts

FOLDER = Path(__file__).with_name("states")
REPORTS = [
    "show 1",
    "show 2",
    "show 2.2",
    "tasks 2",
    "show 6",
    "show b1",
    "pilot list",
    "site list",
]
KEPT = ["state.db", "state.db-wal", "options.json", "cluster.json", "config.toml", "logs"]


def fill(lab):
    lab.home.mkdir()
    (lab.home / "config.toml").write_text('[policies]\nqueue = "easy"\n')
    lab.open("--name", "w", "--cpus", 2, "--gpus", 1, "--resource", "licence=1")
    lab("user", "add", "ann")
    lab("user", "limit", "ann", "--gpu-hours", 5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hosts = f'hosts = ["ssh://127.0.0.1:{closed.getsockname()[1]}"]'
        policy = 'credential_policy = "rotate"\ncredentials = [{name = "a", account = "a"}]'
        (lab.folder / "sites").write_text(
            f'[sites.s]\nkind = "ssh"\nmax_pilots = 0\n{hosts}\n{policy}'
        )
        lab("site", "apply", "sites")
        lab("site", "check", "s", code=1)
        until(lambda: lab.json("site", "list")[0]["retry_at"] is None)  # It would soon be stale.
    lab("cluster", "stop")

    plain = ("--cwd", "/", "--clean-env", "--shell")
    lab("run", *plain, "--name", "naïve", "--env", "A=b", "seq 2000; echo short >&2")
    sweep = "echo {word}; [ {word} = one ] || [ $HEADWAY_ATTEMPT = 2 ]"
    lab("run", *plain, "--each-row", "-", sweep, input="word\none\ntwo\n", code=1)
    lab("submit", *plain, "--after", 2, "echo after")
    running = lab.submit(*plain, "--gpus", 1, "[ $HEADWAY_ATTEMPT = 2 ] || sleep 600")
    lab("submit", *plain, "--after", running, "--array", "1-5", "--resource", "licence=1", "true")
    times = ("--not-before", "+3000d", "--deadline", "+3001d", "--time", "1h")
    lab("submit", *plain, *times, "--input", "etc/passwd", "--sandbox", "true")
    until(lambda: lab.state(running) == "running")
    lab("book", "--from", "+3100d", "--for", "2h", "--gpus", 1, "--name", "far ahead", "--force")


def main():
    if socket.gethostname() != "localhost":
        command = [*with_mounts("hostname localhost"), sys.executable, "-m", __spec__.name]
        os.execvp(command[0], command)
    with tempfile.TemporaryDirectory() as name:
        lab = Lab(Path(name, "home"), Path(name))
        lab.env = {"PATH": os.defpath, "HEADWAY_HOME": str(lab.home)}
        fill(lab)
        reports = {command: lab.json(*command.split()) for command in REPORTS}
        worker = lab.worker_pid
        kill(lab.server_pid)
        kill_machine(worker)
        FOLDER.mkdir(exist_ok=True)
        with tarfile.open(FOLDER / f"{len(MIGRATIONS)}.tar.gz", "x:gz") as archive:
            for each in KEPT:
                archive.add(lab.home / each, each)
        (FOLDER / f"{len(MIGRATIONS)}.json").write_text(json.dumps(reports, indent=1) + "\n")


if __name__ == "__main__":
    main()
