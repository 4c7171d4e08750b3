"""What is kept on disk for a job, outside the state file, until it is pruned.

Its logs and checkpoints are in the state folder. Its partial outputs and the earlier contents of
its `--stdout` files are among its user's files, as are the checkpoints of an account that cannot
use the state folder.
"""

import os
from collections.abc import Iterator

from headway.files import folders
from headway.files.locations import partials_of_job, upload_folder_name
from headway.files.operations import RemoveArchives, RemoveFolder
from headway.files.redirects import archive_name
from headway.model.commands import Command, Expander
from headway.model.home import Home
from headway.model.jobs import JobSpec, Preempt
from headway.model.messages import AttemptKey
from headway.store.reader import Reader

_OWN_CHECKPOINTS = b".headway-checkpoints"

Removal = RemoveFolder | RemoveArchives


class JobFolders:
    def __init__(self, home: Home, reader: Reader, cluster: str) -> None:
        self.cluster = cluster
        self._home = home
        self._reader = reader

    def checkpoints(self, job: int, command: Command) -> bytes:
        """The folder of a job's checkpoints, which has a folder for each task."""
        if command.own_checkpoints:
            return os.path.join(command.cwd, _OWN_CHECKPOINTS, f"{self.cluster[:8]}-{job}".encode())
        return os.fsencode(self._home.job_checkpoints(job))

    def remove_own(self, jobs: list[int]) -> None:
        """Delete what these jobs have in the state folder."""
        for job in jobs:
            for folder in (self._home.job_logs(job), self._home.job_checkpoints(job)):
                folders.remove(os.fsencode(folder))

    def removals(self, job: int, spec: JobSpec, command: Command) -> Iterator[list[Removal]]:
        """What deletes those among its user's files, in batches that are each quick to work out.

        Call it while the job is still stored.
        """
        if command.own_checkpoints and spec.preempt is Preempt.CHECKPOINT:
            yield [RemoveFolder(self.checkpoints(job, command), and_parent=True)]
        if command.outputs:
            yield [*self._remove_partials(job, command)]
        if command.stdout or command.stderr:
            for indexes in self._reader.rerun(job):
                yield [self._remove_archives(job, command, indexes)] if indexes else []

    def _remove_partials(self, job: int, command: Command) -> Iterator[Removal]:
        yield RemoveFolder(partials_of_job(command.cwd, self.cluster, job), and_parent=True)
        for missing in self._reader.progress(job).missing:
            for index, (number, _) in missing.attempts.items():
                name = upload_folder_name(self.cluster, AttemptKey(job, index, number))
                yield RemoveFolder(os.path.join(command.cwd, name), and_parent=False)

    def _remove_archives(self, job: int, command: Command, indexes: list[int]) -> Removal:
        expander, rows = Expander(command), self._reader.rows(job, command, indexes)
        paths = (
            expander.redirect(stream, index, rows[place] if rows else (), worker)
            for place, index in enumerate(indexes)
            for worker in self._first_nodes(job, index)
            for stream in expander.redirects
        )
        return RemoveArchives([*filter(None, paths)], archive_name(self.cluster, job))

    def _first_nodes(self, job: int, index: int) -> set[str]:
        return {x.worker.partition(",")[0] for x in self._reader.attempts(job, index, index)}


def last_job_with_folders(home: Home) -> int:
    """A state file that was restored must not give a new job an old one's logs or checkpoints."""
    present = filter(os.path.isdir, (home.logs, home.checkpoints))
    names = (name for folder in present for name in os.listdir(folder))
    return max((int(name) for name in names if name.isdecimal()), default=0)
