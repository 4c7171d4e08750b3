"""What an attempt leaves: its outputs and its checkpoint.

An output counts only if the task has written it, so each is stamped before the task first starts.
What a sandboxed attempt wrote is sent back even if it fails, as *partial outputs*. A task that
checkpoints starts each attempt with the outputs of the last, wherever either of them runs.
In partial outputs and checkpoints, links stay links: a program must find `latest` as it left it.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from headway.files import operations, protocol
from headway.files.access import FileAccess
from headway.files.folders import FileInfo
from headway.files.freshness import seconds_until_next_tick
from headway.files.locations import partial_folder, upload_folder_name
from headway.files.protocol import (
    SERVER,
    Base,
    Entry,
    FileError,
    FindFresh,
    Network,
    OpenUpload,
)
from headway.model.files import Input, OutputStamps, Stamp
from headway.model.jobs import Outcome
from headway.model.messages import InventoryUpdate, Uploaded
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.staging.attempt import StagedAttempt, explain_errors
from headway.worker.staging.fetcher import Destination, Fetcher
from headway.worker.staging.uploader import Uploader
from headway.worker.state.events import Collected

ENTRIES_MEASURED = 1000
_FOLDERS_REMEMBERED = 100


class ResultCollector:
    def __init__(
        self,
        config: WorkerConfig,
        network: Network,
        files: FileAccess,
        fetcher: Fetcher,
        uploader: Uploader,
        report: Callable[[InventoryUpdate], None],
    ) -> None:
        self._cluster = config.cluster
        self._worker = config.profile.name
        self._network = network
        self._files = files
        self._fetcher = fetcher
        self._uploader = uploader
        self._report = report
        self._written_folders: deque[tuple[int, bytes]] = deque(maxlen=_FOLDERS_REMEMBERED)
        """Large output folders that a job has written, so that its tasks need not search them."""

    async def fetch_checkpoint(self, attempt: StagedAttempt, into: bytes) -> None:
        await self._fetch_if_there(
            attempt, self._checkpoint_base(attempt), b"%d" % attempt.key.task, into
        )

    async def prepare_outputs(self, attempt: StagedAttempt) -> OutputStamps | None:
        """Stamp an attempt's outputs, and restore its partial outputs if it resumes.

        Returns the stamps if they are new and will hold for later attempts too.
        """
        if not attempt.outputs_to_collect:
            return None
        resumes = attempt.terms.checkpoints and attempt.key.attempt > 1
        if attempt.in_sandbox:
            await self._prepare_sandbox(attempt, resumes)
            return None
        worker = self._worker if attempt.command.rooted else ""
        stamps = attempt.history.stamps
        new_stamps = None
        if stamps is None or stamps.worker != worker:
            stamps = new_stamps = OutputStamps(await self._stamp(attempt), worker)
        attempt.stamps_before = dict(zip(attempt.outputs_to_collect, stamps.stamps, strict=True))
        if resumes and not attempt.command.rooted:
            with suppress(FileNotFoundError):
                restore = operations.CommitUpload(
                    upload=self._partial_folder(attempt), folder=attempt.cwd, subfolder=None
                )
                await self._files.run_async(attempt.account, restore)
        return new_stamps

    async def collect(self, attempt: StagedAttempt, outcome: Outcome) -> Collected:
        """Check and upload what an attempt has left. A failure in that goes into its outcome."""
        uploaded = Uploaded()
        try:
            if outcome.succeeded and attempt.cwd == attempt.command.cwd:
                outcome = await self._check_in_place(attempt, outcome)
            elif outcome.succeeded:
                outcome, uploaded = await self._return_outputs(attempt, outcome)
            if _is_worth_keeping(attempt, outcome):
                uploaded = await self._return_partial_outputs(attempt)
            # Without its outputs, a checkpoint would make the next attempt skip work that is lost.
            if attempt.terms.carries_checkpoints:
                await self._upload_checkpoint(attempt)
                uploaded = replace(uploaded, checkpoint=True)
        except FileError as error:
            outcome = replace(outcome.spoiled(str(error)), checkpointed=False)
        return Collected(attempt.key, outcome, uploaded)

    async def _prepare_sandbox(self, attempt: StagedAttempt, resumes: bool) -> None:
        made_in_place = await self._made_in_place(attempt) if resumes else []
        job_folder = Base(attempt.account, folder=attempt.command.cwd)
        for path in made_in_place:
            await self._fetch_if_there(attempt, job_folder, path, attempt.cwd)
        attempt.stamps_before = dict(
            zip(attempt.outputs_to_collect, await self._stamp(attempt), strict=True)
        )
        existing = [path for path, stamp in attempt.stamps_before.items() if stamp]
        for path in existing:
            with suppress(OSError):
                found = await self._walk(attempt, attempt.cwd, path, keep_links=True)
                attempt.fetched_files.update(each for each in found if not each.is_folder)
        # What an earlier attempt wrote counts as written, so it needs no stamp.
        attempt.stamps_before.update(dict.fromkeys(made_in_place))
        if resumes:
            partial_outputs = Base(attempt.account, folder=self._partial_folder(attempt))
            await self._fetch_if_there(attempt, partial_outputs, b".", attempt.cwd)

    async def _made_in_place(self, attempt: StagedAttempt) -> list[bytes]:
        """The outputs that an earlier attempt has written in the job's own folder."""
        if attempt.history.stamps is None:
            return []
        job_folder = Base(attempt.account, folder=attempt.command.cwd)
        stamps = zip(attempt.outputs_to_collect, attempt.history.stamps.stamps, strict=True)
        request = FindFresh(job_folder, list(stamps))
        answer, _ = await protocol.retry_until_answered(
            partial(protocol.call_checked, self._network, SERVER, request)
        )
        return answer.paths

    async def _stamp(self, attempt: StagedAttempt) -> tuple[Stamp | None, ...]:
        """Stamp the outputs, and wait until any write would leave a different stamp."""
        paths = [
            os.path.normpath(os.path.join(attempt.cwd, path)) for path in attempt.outputs_to_collect
        ]
        result = await self._files.run_async(attempt.account, operations.TakeStamps(paths))
        delays = [seconds_until_next_tick(stamp.latest_ns) for stamp in result.stamps if stamp]
        await asyncio.sleep(max(delays, default=0.0))
        return tuple(result.stamps)

    async def _check_fresh(self, attempt: StagedAttempt, path: bytes) -> None:
        if not await self._is_fresh(attempt, path):
            raise FileError("The task has not written it. It is as it was before the task started")

    async def _is_fresh(self, attempt: StagedAttempt, path: bytes) -> bool:
        before = None if attempt.holds_a_log(path) else attempt.stamps_before[path]
        folder = (attempt.key.job, os.path.join(attempt.cwd, path))
        if folder in self._written_folders:
            before = None
        operation = operations.CheckFresh(os.path.normpath(os.path.join(attempt.cwd, path)), before)
        fresh = (await self._files.run_async(attempt.account, operation)).fresh
        if fresh and before and before.large:
            self._written_folders.append(folder)
        return fresh

    async def _check_in_place(self, attempt: StagedAttempt, outcome: Outcome) -> Outcome:
        """Check the outputs of an attempt that ran in the job's own folder."""
        made = {}
        for path in attempt.outputs_to_collect:
            output = Input("", path)
            try:
                with explain_errors(f"collect its output {output}", self._worker):
                    await self._check_fresh(attempt, path)
                    made[output.name(attempt.cwd)] = await self._size_of(attempt, path)
            except FileError as error:
                return outcome.spoiled(str(error))
        if made:
            self._report(InventoryUpdate(gained=made, made=True))
        return outcome

    async def _size_of(self, attempt: StagedAttempt, path: bytes) -> int:
        measure = operations.Measure(
            attempt.cwd, [path], confined=False, max_entries=ENTRIES_MEASURED
        )
        size = (await self._files.run_async(attempt.account, measure)).sizes[0]
        if size < 0:
            raise OSError(-size, os.strerror(-size))
        return size

    async def _return_outputs(
        self, attempt: StagedAttempt, outcome: Outcome
    ) -> tuple[Outcome, Uploaded]:
        """Upload the outputs of a success. One that is missing or unwritten fails the task."""
        found: dict[bytes, list[FileInfo]] = {}
        for path in attempt.outputs_to_collect:
            try:
                with explain_errors(
                    f"collect its output {Input('', path)}", self._worker, attempt.cwd, path
                ):
                    listing = await self._walk(attempt, attempt.cwd, path, keep_links=False)
                    await self._check_fresh(attempt, path)
            except FileError as error:
                return outcome.spoiled(str(error)), Uploaded()
            found[path] = [each for each in listing if each not in attempt.fetched_files]
        if not found:
            return outcome, Uploaded()
        with explain_errors("send its outputs back", self._worker):
            sent = await self._upload_outputs(attempt, found)
            for path, entries in found.items():
                paths = {each.path for each in entries}
                files_of_output = [entry for entry in sent if entry.path in paths]
                name = Input("", path).name(attempt.command.cwd)
                await self._fetcher.update_inventory(name, files_of_output, made=True)
        return outcome, Uploaded(outputs=True)

    async def _return_partial_outputs(self, attempt: StagedAttempt) -> Uploaded:
        """Upload whatever outputs an unsuccessful attempt has written."""
        found: dict[bytes, list[FileInfo]] = {}
        for path in attempt.outputs_to_collect:
            collecting = f"collect its output {Input('', path)}"
            with (
                explain_errors(collecting, self._worker, attempt.cwd, path),
                suppress(FileNotFoundError),
            ):
                listing = await self._walk(attempt, attempt.cwd, path, keep_links=True)
                if await self._is_fresh(attempt, path):
                    found[path] = [each for each in listing if each not in attempt.fetched_files]
        if not found:
            return Uploaded()
        with explain_errors("send its outputs back", self._worker):
            sent = await self._upload_outputs(attempt, found)
            await self._fetcher.update_inventory(None, sent)
        return Uploaded(outputs=True)

    async def _upload_outputs(
        self, attempt: StagedAttempt, found: dict[bytes, list[FileInfo]]
    ) -> list[Entry]:
        mode = 0o777 & ~attempt.command.umask
        parents = [Entry(os.path.dirname(path) or b".", mode) for path in found]
        everything = [each for entries in found.values() for each in entries]
        base = Base(attempt.account, folder=attempt.command.cwd)
        return await self._upload(attempt, attempt.cwd, everything, base, parents)

    async def _upload_checkpoint(self, attempt: StagedAttempt) -> None:
        assert attempt.folder is not None
        saved = os.path.join(attempt.folder, b"saved")
        with explain_errors("send its checkpoint back", self._worker):
            found = await self._walk(attempt, saved, b"%d" % attempt.key.task, keep_links=True)
            sent = await self._upload(attempt, saved, found, self._checkpoint_base(attempt), [])
            await self._fetcher.update_inventory(None, sent)

    async def _upload(
        self,
        attempt: StagedAttempt,
        folder: bytes,
        found: list[FileInfo],
        base: Base,
        parents: list[Entry],
    ) -> list[Entry]:
        """Upload `found`, from below `folder`, to a new upload folder in `base`."""
        subfolders = [Entry(x.path, mode=(x.mode & 0o777) | 0o700) for x in found if x.is_folder]
        links = [Entry(x.path, mode=0, link=x.link) for x in found if x.link]
        upload = OpenUpload(
            base=base,
            name=upload_folder_name(self._cluster, attempt.key),
            entries=[*parents, *subfolders, *links],
            makes_base=base.folder != attempt.command.cwd,
        )
        return await self._uploader.upload(attempt.account, folder, found, upload)

    async def _walk(
        self, attempt: StagedAttempt, folder: bytes, path: bytes, keep_links: bool
    ) -> list[FileInfo]:
        operation = operations.Walk(folder, path, confined=True, keep_links=keep_links)
        return (await self._files.run_async(attempt.account, operation)).found

    async def _fetch_if_there(
        self, attempt: StagedAttempt, base: Base, path: bytes, into: bytes
    ) -> None:
        destination = Destination(attempt.account, into)
        try:
            await self._fetcher.fetch(base, path, name=None, into=destination, keep_links=True)
        except FileError as error:
            if not error.missing:
                raise

    def _partial_folder(self, attempt: StagedAttempt) -> bytes:
        return partial_folder(
            attempt.command.cwd, self._cluster, attempt.key, attempt.terms.checkpoints
        )

    def _checkpoint_base(self, attempt: StagedAttempt) -> Base:
        """The folder on the server's host that has the checkpoints of the attempt's job."""
        owner = attempt.account if attempt.command.own_checkpoints else Account()
        return Base(owner, folder=attempt.checkpoints)


def _is_worth_keeping(attempt: StagedAttempt, outcome: Outcome) -> bool:
    """Whether an attempt's partial outputs must be uploaded.

    Only a sandbox is deleted. A task that was preempted starts afresh, unless it checkpoints.
    """
    if outcome.succeeded:
        return False
    preempted = outcome.interrupted and outcome.failure is None
    return attempt.in_sandbox and (attempt.terms.checkpoints or not preempted)
