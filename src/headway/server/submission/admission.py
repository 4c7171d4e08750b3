"""The checks of a submission that need more than itself: files, other jobs, and the workers."""

import errno
import os
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from headway.files.access import FileAccess
from headway.files.accounts import own_account
from headway.files.operations import CheckFolder
from headway.model.commands import Command, Definition
from headway.model.errors import BadInputError, RefusedError
from headway.model.home import Home
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec, Stream
from headway.model.names import JobReference
from headway.model.requests import Submission
from headway.model.resources import Shape
from headway.model.row_pages import packed_bytes
from headway.model.text import readable
from headway.model.users import Caller
from headway.server.background.folder_probes import FolderProber
from headway.server.driver import Driver
from headway.server.forks import off_loop
from headway.server.services.snapshots import SnapshotService
from headway.server.submission.collisions import Collision, collisions
from headway.server.submission.grid_pairing import GridSweep, pair_grids
from headway.server.submission.inputs import InputChecker
from headway.server.submission.intake import (
    EnvironmentEncoder,
    items_to_parse,
    jobs_awaited,
    parse_submission,
)
from headway.server.submission.pairing import Pairing, Sweep, pair_rows
from headway.server.views.task_values import TaskValues

_BYTES_PER_ITEM = 100
"""Pairing rows takes about as long for so many of their bytes as for one more row."""


class Admitted(NamedTuple):
    """The job to put to the scheduler, and what its user should know."""

    spec: JobSpec
    definition: Definition
    warnings: list[str]


class Admission:
    """For the jobs of one request. A folder that several of them use is looked at only once."""

    def __init__(
        self,
        *,
        home: Home,
        driver: Driver,
        files: FileAccess,
        folder_prober: FolderProber,
        snapshots: SnapshotService,
        input_checker: InputChecker,
        caller: Caller,
        resolve: Callable[[JobReference], int],
    ) -> None:
        self._home = home
        self._driver = driver
        self._files = files
        self._folder_prober = folder_prober
        self._snapshots = snapshots
        self._input_checker = input_checker
        self._caller = caller
        self._resolve = resolve
        self._encoder = EnvironmentEncoder()
        self._checked: set[CheckFolder] = set()
        self._probed: set[Shape] = set()

    async def admit(self, submission: Submission, dry_run: bool = False) -> Admitted:
        caller = self._caller
        apart = self._files.needs_deputy(caller.account)
        checkpoints = None if apart else self._home.checkpoints
        # A sweep can take seconds to check, and only the loop's thread may read the store.
        ids = {reference: self._resolve(reference) for reference in jobs_awaited(submission)}
        parse = partial(
            parse_submission, submission, caller, ids.__getitem__, checkpoints, self._encoder
        )
        spec, definition = await off_loop(items_to_parse(submission), parse)
        cwd = definition.command.cwd
        try:
            if (check := CheckFolder(cwd, submission.cwd_proof)) not in self._checked:
                await self._files.run_async(caller.account, check)
                self._checked.add(check)
        except OSError as error:
            barred = isinstance(error, PermissionError) and cwd in spec.folders
            if barred or definition.command.outputs or not submission.cwd_stated:
                raise RefusedError(_unusable_folder(cwd, error, apart)) from None
        await self._check_collisions(spec, definition)
        warnings = []
        if spec.after_each:
            pairings = await self._pair_rows(spec, definition)
            spec = replace(spec, partners={id: each.partners for id, each in pairings.items()})
            warnings += [
                f"These rows are not in the order of job {id}'s, and were paired with them by "
                f"{each.by}."
                for id, each in pairings.items()
            ]
        if (spec.notify or spec.notify_on) and not self._driver.reader.has_address(spec.user):
            warnings.append(
                "You have no address, so no message is sent until you store one with "
                "`headway notify URL`."
            )
        if spec.declares_files:
            reads, about_files = await self._input_checker.inspect(spec, definition)
            warnings += about_files
            spec = replace(spec, reads=reads)
        if submission.snapshot:
            snapshot, about_snapshot = await self._snapshots.freeze(
                caller, submission.snapshot, spec, definition.command, dry_run
            )
            warnings += about_snapshot
            spec = replace(spec, declares_files=True)
            definition = replace(definition, command=replace(definition.command, snapshot=snapshot))
        if (where := spec.where) not in self._probed:
            await self._folder_prober.probe_folders(where)
            self._probed.add(where)
        return Admitted(spec, definition, warnings)

    async def _check_collisions(self, spec: JobSpec, definition: Definition) -> None:
        """Tasks may share an output that is a folder already, with or without its last slash."""
        command = definition.command
        if command.columns is None or not (command.stdout or command.stderr or command.outputs):
            return
        indexes = Indexes.parse(spec.indexes)
        paths = len(indexes) * (len(command.outputs) + len(Stream))

        def find(most: int | None) -> list[Collision]:
            return [*islice(collisions(command, indexes, definition.rows), most)]

        # The first collision is usually a mistake, which is refused without looking for the rest.
        if first := await off_loop(paths, find, 1):
            await self._check_shared_folder(spec, command, first[0])
            for collision in (await off_loop(paths, find, None))[1:]:
                await self._check_shared_folder(spec, command, collision)

    async def _check_shared_folder(
        self, spec: JobSpec, command: Command, collision: Collision
    ) -> None:
        if collision.option != "--output":
            raise collision.error
        try:
            folder = os.path.join(command.cwd, collision.path)
            await self._files.run_async(spec.account, CheckFolder(folder))
        except OSError:
            raise collision.error from None

    async def _pair_rows(self, spec: JobSpec, definition: Definition) -> dict[int, Pairing]:
        pairings = {x: await self._pair_with(x, spec, definition) for x in spec.after_each}
        return {id: pairing for id, pairing in pairings.items() if pairing}

    async def _pair_with(self, id: int, spec: JobSpec, definition: Definition) -> Pairing | None:
        reader = self._driver.reader
        own, earlier = definition.command, reader.command(id)
        # Pairing by a private column would tell the caller whether they had guessed its values.
        visible = TaskValues(reader, self._caller, id, reader.spec(id)).names
        if earlier.columns and visible != earlier.columns:
            if own.columns and own.columns[0] == "line":
                raise BadInputError(
                    f"Job {id} has columns that only its owner sees, so --after-each cannot match "
                    "lines to its tasks. Give a table or, to wait for the whole job, use --after."
                )
            earlier = replace(earlier, columns=visible)
        if not (definition.table or own.grid or earlier.grid):
            return None
        table = reader.table(id)
        bulk = (packed_bytes(definition.table) + packed_bytes(table)) // _BYTES_PER_ITEM
        if own.grid or earlier.grid:
            our_grid = GridSweep.of(own, spec.indexes, definition.table)
            their_grid = GridSweep.of(earlier, reader.spec(id).indexes, table)
            tasks = len(our_grid.rows) + len(their_grid.rows)
            return await off_loop(tasks + bulk, pair_grids, our_grid, their_grid, id)
        ours = Sweep(len(definition.rows), own.columns or (), definition.rows)
        theirs = Sweep(reader.info(id).tasks, earlier.columns or (), table)
        return await off_loop(len(ours.rows) + len(table) + bulk, pair_rows, ours, theirs, id)


def _unusable_folder(cwd: bytes, error: OSError, as_user: bool) -> str:
    folder, host = readable(cwd), os.uname().nodename
    if error.errno == errno.EXDEV:
        return (
            f"Your folder {folder} is not the one of that name on the server's host, {host}, "
            "and no file is uploaded. To run in the server's folder, give it as --cwd."
        )
    if isinstance(error, PermissionError) and not as_user:
        return (
            f"Commands run as {own_account()}, who cannot enter {folder}. "
            "Give --cwd with another folder, or let that account in."
        )
    state = "cannot be entered" if isinstance(error, PermissionError) else "does not exist"
    return f"The folder {folder} {state} on the server's host, {host}. Give --cwd with another."
