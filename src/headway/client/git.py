"""Running git in a user's folder: for a limited time, and without writing to the repository."""

import os
import signal
import subprocess
from contextlib import suppress

_OPTIONS = ("--no-optional-locks", "-c", "core.fsmonitor=false")
"""Without these, git may lock the index to refresh it, or start a daemon to watch the folder."""

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
"""Git sets these for its hooks. They would lead to another repository than the folder's."""


class GitError(Exception):
    """Git is missing, has failed or has taken too long. The text is a clause that says which."""


def work_tree(folder: bytes) -> bytes | None:
    """The nearest folder, from this one up, that has a `.git`. This does not run git."""
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, b".git")):
        if folder == b"/":
            return None
        folder = os.path.dirname(folder)
    return folder


def run(folder: bytes, *arguments: str, timeout: float) -> bytes:
    """What a git command prints in this folder, within so many seconds."""
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    try:
        process = subprocess.Popen(
            ["git", *_OPTIONS, *arguments],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"git cannot be run ({error.strerror})") from None
    with process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise GitError(f"git took more than {timeout:g}s") from None
        finally:
            if process.returncode is None:  # Its filters and its submodules' gits go with it.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        cause = errors.decode(errors="backslashreplace").strip().partition("\n")[0]
        raise GitError(f"git failed ({cause or f'exit code {process.returncode}'})")
    return output
