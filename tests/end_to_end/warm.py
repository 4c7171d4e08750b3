"""Running a command in a fork of a process that has already imported the command line.

Imports are nine tenths of what a command costs.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_STREAMS = ("stdout", "stderr")
_idle = []


def run(command, env, cwd, timeout):
    """As `subprocess.run` would, with the output captured as text."""
    try:
        parent = _idle.pop()
    except IndexError:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        parent = subprocess.Popen([sys.executable, "-P", __file__], **pipes)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps([command, env, str(cwd), timeout, folder]), file=parent.stdin, flush=True)
        code = int(parent.stdout.readline())
        _idle.append(parent)
        output = [Path(folder, name).read_text() for name in _STREAMS]
    return subprocess.CompletedProcess(command, code, *output)


@atexit.register
def _end_parents():
    while _idle:
        with _idle.pop() as parent:
            parent.kill()


def _serve():
    """It also ends if the tests are killed, since its input then closes."""
    from headway import cli

    for request in sys.stdin:
        if not (child := os.fork()):
            _become(*json.loads(request))
            try:
                cli.main()
            except SystemExit as ended:  # Taking the modules apart would copy all their pages.
                sys.stdout.flush()
                os._exit(ended.code)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become(command, env, cwd, timeout, folder):
    for number, name in enumerate((os.devnull, *_STREAMS)):
        with open(Path(folder, name), "w+") as file:
            os.dup2(file.fileno(), number)
    sys.argv = command
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    signal.alarm(timeout)


if __name__ == "__main__":
    _serve()
