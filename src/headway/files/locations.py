"""Where Headway keeps its own folders outside the state folder."""

import os
import stat
from contextlib import suppress

from headway.model.errors import BadInputError
from headway.model.files import OWN_PREFIX
from headway.model.messages import AttemptKey


def upload_folder_name(cluster: str, key: AttemptKey) -> bytes:
    """The hidden folder, beside their final place, into which an attempt's files are uploaded."""
    return OWN_PREFIX + f"incoming-{cluster[:8]}-{key.job}.{key.task}.{key.attempt}".encode()


def partials_of_job(cwd: bytes, cluster: str, job: int) -> bytes:
    """The folder that holds all of a job's partial outputs."""
    return os.path.join(cwd, OWN_PREFIX + b"partial", f"{cluster[:8]}-{job}".encode())


def partial_folder(cwd: bytes, cluster: str, key: AttemptKey, checkpoints: bool) -> bytes:
    """Where the outputs of an attempt that did not succeed are kept.

    A task that checkpoints has one folder, since each attempt goes on from what the last has left.
    """
    name = b"%d" % key.task if checkpoints else b"%d.%d" % (key.task, key.attempt)
    return os.path.join(partials_of_job(cwd, cluster, key.job), name)


def make_workdir(parent: str, cluster: str, name: str) -> str:
    """Make a worker's private folder, which is the same each time for one name.

    Anybody may be able to write the parent, so a folder that exists must belong to this account.
    """
    path = os.path.join(os.path.abspath(parent), f"headway-{cluster[:8]}-{name}")
    try:
        os.makedirs(parent, exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        status = os.lstat(path)
    except OSError as error:
        raise BadInputError(
            f"Cannot make {path}: {error.strerror}. Give another --workdir."
        ) from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise BadInputError(f"{path} is not a folder of yours. Give another --workdir.")
    return path
