"""Takes a request from standard input to a site's helper, and prints the answer.

It runs in the site's folder, with the site's environment, which a helper that it starts inherits.
Every request can be repeated, so one that a helper leaves unanswered goes to the next.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from headway.model.certificates import certify
from headway.model.errors import HeadwayError
from headway.model.home import try_lock
from headway.sites.dask.headway_helper.protocol import LOG_SUFFIX, SOCKET, Settings
from headway.sites.errors import CANNOT_RUN

_RETRY_SECONDS = 0.1


def main() -> int:
    request = sys.stdin.buffer.read()
    operation, settings = itemgetter("operation", "settings")(json.loads(request))
    # A socket is of no use to a server that returns on another host with the same folder.
    folder = Path(f"{settings['name']}-on-{os.uname().nodename}").absolute()
    log = Path(f"{folder}{LOG_SUFFIX}")
    # A cluster of a class has pilots only while a helper has its folder.
    if settings["cluster"] and operation != "submit" and not folder.exists():
        print(json.dumps({"pilots": {}, "log": ""}))
        return 0
    helper = None
    while not (answer := _ask(folder, request)):
        if helper and helper.poll():
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            return _fail(folder, last_line or f"It ended with status {helper.returncode}.")
        try:
            helper = _start_unless_running(settings, folder, log) or helper
        except OSError as error:
            return _fail(folder, f"Cannot use {error.filename}: {error.strerror}.")
        except HeadwayError as error:
            return _fail(folder, str(error))
        time.sleep(_RETRY_SECONDS)
    sys.stdout.buffer.write(answer)
    return 0


def _fail(folder: Path, cause: str) -> int:
    with suppress(OSError):
        folder.rmdir()  # It is empty unless a helper has used it.
    print(cause, file=sys.stderr)
    return CANNOT_RUN


def _ask(folder: Path, request: bytes) -> bytes | None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        os.chdir(folder)  # The whole path may be too long for a socket's address.
        connection.connect(SOCKET)
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        answer = connection.makefile("rb").readline()
        if answer.endswith(b"\n"):
            return answer
    return None


def _start_unless_running(
    settings: Settings, folder: Path, log: Path
) -> subprocess.Popen[bytes] | None:
    if (lock := try_lock(str(log), setting="folder")) is None:
        return None
    if not os.fstat(lock).st_nlink:  # A helper has just ended, and removed it.
        os.close(lock)
        return None
    folder.mkdir(exist_ok=True)
    # The keys of a new cluster are made here, since the user's Python may lack `cryptography`.
    keys = certify("Headway's Dask cluster")._asdict() if settings["cluster"] else None
    with log.open("ab") as output:
        helper = subprocess.Popen(
            [settings["python"] or sys.executable, Path(__file__).with_name("launch.py")],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[lock],
            start_new_session=True,
        )
    os.close(lock)
    assert helper.stdin
    with suppress(BrokenPipeError), helper.stdin:
        helper.stdin.write(json.dumps({"settings": settings, "keys": keys, "lock": lock}).encode())
    return helper


if __name__ == "__main__":
    sys.exit(main())
