"""Every read of the state file."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from msgspec import Struct, json, msgpack

from headway import text
from headway.core.calendar.leases import Lease, Reservation
from headway.core.events import Counters, Snapshot
from headway.core.reasons.refusals import NoSuchBooking, NoSuchJob
from headway.core.state.bookings import Booking
from headway.core.state.job import Job, Progress
from headway.core.state.pilots import Pilot
from headway.core.state.roster import RosterVersion, WorkerRecord
from headway.core.state.usage import Use
from headway.model.commands import Command
from headway.model.errors import NotFoundError
from headway.model.files import Input, OutputStamps
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, Failure, JobSpec, Outcome, State
from headway.model.measurements import Figures, Measurements
from headway.model.messages import TaskHistory
from headway.model.requests import Submission
from headway.model.resources import Needs
from headway.model.results import WrittenResult
from headway.model.row_pages import RowPages
from headway.model.views import JobInfo, StoryLine, moment
from headway.store import ledger, pilots
from headway.store.database import explain, explained
from headway.store.listings import LISTING, Listings, decode_progress, job_info
from headway.store.pages import unpack_pages
from headway.store.results import Results, decode_scripts
from headway.store.users import Users
from headway.store.writer import ATTEMPT_COLUMNS

MAX_STORY_LINES = 200

StoredAttempt = tuple[Any, ...]
"""A value for each of `ATTEMPT_COLUMNS`."""


class StoredJob(Struct, frozen=True, gc=False):
    id: int
    spec: str
    progress: str
    pages: tuple[bytes, ...]


class Summary(Struct, frozen=True, gc=False):
    """What a job runs, and where, as text to show."""

    command: str
    cwd: str


class _Folder(Struct):
    """The fields of a `Command` that say where it runs."""

    cwd: bytes
    rooted: Input | None = None

    def __str__(self) -> str:
        return str(self.rooted or self.cwd.decode(errors="backslashreplace"))


_ATTEMPTS = f"""
    SELECT {", ".join(ATTEMPT_COLUMNS)} FROM attempts
    WHERE job = ? AND task BETWEEN ? AND ? ORDER BY task, number
"""
_ROW_PAGES = """
    SELECT first_row, data FROM row_pages
    WHERE sweep_table = (SELECT id FROM sweep_tables WHERE job = ?)
"""
_decode_lease = msgpack.Decoder(Lease).decode
_decode_reservation = msgpack.Decoder(Reservation).decode
_decode_worker = json.Decoder(WorkerRecord).decode
_decode_booking = json.Decoder(Booking).decode
_decode_folder = msgpack.Decoder(_Folder).decode
_decode_use = msgpack.Decoder(Measurements).decode
_decode_needs = json.Decoder(Needs).decode


class Reader:
    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path
        self.results = Results(database, path)
        self.listings = Listings(database, path)
        self._preloaded: dict[int, Job] = {}

    def snapshot(self) -> Snapshot:
        ids = self._column(
            "SELECT id FROM jobs WHERE ended IS NULL UNION SELECT dependency "
            "FROM jobs JOIN dependencies ON job = id WHERE ended IS NULL"
        )
        (counters,) = self._all("SELECT last_job, last_lease, last_booking, last_pilot FROM meta")
        ((version, run_as_user),) = self._all("SELECT roster_version, run_as_user FROM meta")
        leases = self._column("SELECT lease FROM leases")
        reservations = self._column("SELECT reservation FROM reservations")
        usage = self._all("SELECT user, use FROM usage")
        with explained(self._path):
            return Snapshot(
                counters=Counters(*counters),
                jobs=[self.job(id) for id in ids],
                leases=[*map(_decode_lease, leases)],
                reservations=[*map(_decode_reservation, reservations)],
                bookings=self.bookings(over=0),
                usage={user: json.decode(use, type=Use) for user, use in usage},
                workers=[*map(_decode_worker, self._column("SELECT record FROM workers"))],
                roster_version=json.decode(version, type=RosterVersion),
                run_as_user=bool(run_as_user),
                shared_accounts=Users(self._database, self._path).shared_accounts(),
                sites=pilots.sites(self._database),
                pilots=pilots.listing(self._database, over=0),
            )

    def pilot(self, id: int) -> Pilot:
        with explained(self._path):
            if pilot := pilots.one(self._database, id):
                return pilot
        raise NotFoundError(f"There is no pilot {id}. `headway pilot list` shows them.")

    def pilots(self, over: int | None) -> list[Pilot]:
        with explained(self._path):
            return pilots.listing(self._database, -1 if over is None else over)

    def booking(self, id: int) -> Booking:
        with explained(self._path):
            for encoded in self._column("SELECT booking FROM bookings WHERE id = ?", id):
                return _decode_booking(encoded)
        raise text.error_for(NoSuchBooking(id))

    def bookings(self, over: int | None) -> list[Booking]:
        """Planned and active bookings, and so many of those that are `over`, or all of them."""
        query = """
            SELECT booking FROM bookings WHERE ended IS NULL OR id IN (
                SELECT id FROM bookings WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT ?
            ) ORDER BY id
        """
        with explained(self._path):
            return [*map(_decode_booking, self._column(query, -1 if over is None else over))]

    def charges(self, since: float, until: float) -> list[ledger.Charge]:
        with explained(self._path):
            return list(ledger.totals(self._database, since, until))

    def spec(self, id: int) -> JobSpec:
        (encoded,) = self._of_job("SELECT spec FROM definitions WHERE job = ?", id)
        with explained(self._path):
            return json.decode(encoded, type=JobSpec)

    def progress(self, id: int) -> Progress:
        (encoded,) = self._of_job("SELECT progress FROM jobs WHERE id = ?", id)
        with explained(self._path):
            return decode_progress(encoded)

    def has_job(self, id: int) -> bool:
        return bool(self._all("SELECT 1 FROM jobs WHERE id = ?", id))

    def has_address(self, user: str) -> bool:
        return bool(self._all("SELECT 1 FROM addresses WHERE user = ?", user))

    def job_before(self, number: int) -> int | None:
        """The only job of which a number that is no job's might be a task's."""
        ((id,),) = self._all("SELECT max(id) FROM jobs WHERE id < ?", number)
        return int(id) if id else None

    def job(self, id: int) -> Job:
        return self._preloaded.pop(id, None) or self.decode_job(self.stored_job(id))

    def preload(self, id: int) -> None:
        """Read a job that the scheduler does not have, so that the next `job` costs nothing.

        It cannot go stale: the scheduler must call `job` before it can change it. But it may be
        pruned, which `has_job` tells.
        """
        self._preloaded[id] = self.job(id)

    def drop_preloaded(self, ids: Iterable[int]) -> None:
        for id in ids:
            self._preloaded.pop(id, None)

    def stored_job(self, id: int) -> StoredJob:
        query = "SELECT spec, progress FROM jobs JOIN definitions ON job = id WHERE id = ?"
        spec, progress = self._of_job(query, id)
        pages = self._column("SELECT data FROM task_pages WHERE job = ? ORDER BY page", id)
        return StoredJob(id, spec, progress, tuple(pages))

    def decode_job(self, stored: StoredJob) -> Job:
        """It reads nothing."""
        with explained(self._path):
            spec = json.decode(stored.spec, type=JobSpec)
            tasks = unpack_pages(Indexes.parse(spec.indexes), stored.pages)
            return Job(stored.id, spec, decode_progress(stored.progress), tasks)

    def dependants_with_skipped_tasks(self, id: int) -> list[int]:
        query = """
            SELECT job FROM dependencies JOIN jobs ON id = job
            WHERE dependency = ? AND json_extract(counts, '$.skipped')
        """
        return self._column(query, id)

    def command(self, id: int) -> Command:
        (encoded,) = self._of_job("SELECT command FROM definitions WHERE job = ?", id)
        with explained(self._path):
            return msgpack.decode(encoded, type=Command)

    def commands_with(self, text: bytes) -> Generator[Command, None, None]:
        """A command for each snapshot that is stored in a folder with these bytes in its path."""
        query = """
            SELECT job FROM definitions WHERE snapshot IS NOT NULL AND instr(snapshot, ?)
            GROUP BY snapshot
        """
        for id in self._column(query, text):
            yield self.command(id)

    def messages_with(self, id: int, text: str, most: int) -> list[str]:
        """What was said of a job's first few attempts whose message has this text."""
        query = "SELECT message FROM attempts WHERE job = ? AND instr(message, ?) LIMIT ?"
        return self._column(query, id, text, most)

    def submission(self, id: int) -> Submission | None:
        """None for a job from before format 3."""
        (encoded,) = self._of_job("SELECT submission FROM definitions WHERE job = ?", id)
        with explained(self._path):
            return json.decode(encoded, type=Submission) if encoded else None

    def has_payload(self, payload: str) -> bool:
        """Whether any job names it."""
        return bool(self._all("SELECT 1 FROM definitions WHERE payload = ? LIMIT 1", payload))

    def summary(self, id: int) -> Summary:
        query = "SELECT summary, command FROM jobs JOIN definitions ON job = id WHERE id = ?"
        line, command = self._of_job(query, id)
        with explained(self._path):
            return Summary(line, str(_decode_folder(command)))

    def rows(self, id: int, command: Command, indexes: Iterable[int]) -> tuple[list[bytes], ...]:
        """The values of these tasks, or nothing if the job has neither a table nor a grid."""
        if (grid := command.grid) is None:
            return self._table_rows(id, indexes) if command.columns else ()
        if not grid.table_rows:
            return tuple(map(grid.values, indexes))
        indexes = list(indexes)
        table = self._table_rows(id, map(grid.table_row_of, indexes))
        return tuple(row + grid.values(index) for row, index in zip(table, indexes, strict=True))

    def table(self, id: int) -> RowPages:
        """All the rows of a job's table, without a grid's values."""
        pages = dict(self._all(f"{_ROW_PAGES} ORDER BY first_row", id))
        with explained(self._path):
            return RowPages(pages)

    def _table_rows(self, id: int, indexes: Iterable[int]) -> tuple[list[bytes], ...]:
        query = f"{_ROW_PAGES} AND first_row < ? ORDER BY first_row DESC LIMIT 1"
        by_index: dict[int, list[bytes]] = {}
        rows = []
        for index in indexes:
            if index not in by_index:
                first_row, page = self._of_job(query, id, index)
                with explained(self._path):
                    by_index.update(enumerate(msgpack.decode(page), first_row + 1))
            rows.append(by_index[index])
        return tuple(rows)

    def last_job(self, user: str) -> int | None:
        ids = self._column("SELECT id FROM jobs WHERE user = ? ORDER BY id DESC LIMIT 1", user)
        return ids[0] if ids else None

    def job_with_key(self, key: str, user: str) -> int | None:
        ids = self._column("SELECT id FROM jobs WHERE key = ? AND user = ?", key, user)
        return ids[0] if ids else None

    def info(self, id: int) -> JobInfo:
        return job_info(self._of_job(f"{LISTING} WHERE id = ?", id))

    def last_ended(self, state: State, most: int) -> list[int]:
        """The jobs that have ended in a state, latest first."""
        query = """
            SELECT id FROM jobs WHERE ended IS NOT NULL AND state = ? ORDER BY ended DESC LIMIT ?
        """
        return self._column(query, state, most)

    def story(self, id: int) -> list[StoryLine]:
        query = "SELECT at, text, code FROM notes WHERE job = ? ORDER BY rowid DESC LIMIT ?"
        lines = self._all(query, id, MAX_STORY_LINES)
        return [StoryLine(moment(at), line, code) for at, line, code in reversed(lines)]

    def attempts(self, id: int, first: int, last: int) -> Generator[Attempt]:
        """The attempts of a range of tasks, in order. Close it before anything is written."""
        with (
            explained(self._path),
            closing(self._database.execute(_ATTEMPTS, (id, first, last))) as rows,
        ):
            yield from map(decode_attempt, rows)

    def stored_attempts(self, id: int, first: int, last: int) -> list[StoredAttempt]:
        """The same, for `decode_attempt`, which is most of the work and needs no store."""
        return self._all(_ATTEMPTS, id, first, last)

    def tasks_ended_before(self, id: int, first: int, last: int, time: float) -> list[int]:
        """Those of a range of tasks all of whose attempts had ended by a time, in order."""
        query = """
            SELECT task FROM attempts WHERE job = ? AND task BETWEEN ? AND ? GROUP BY task
            HAVING count(ended) = count(*) AND max(ended) < ? ORDER BY task
        """
        return self._column(query, id, first, last, time)

    def use_of_attempts(self, id: int, most: int) -> list[tuple[Measurements, float]]:
        """The use and the seconds of so many of a job's ended attempts, from its last task back."""
        query = """
            SELECT use, peak_memory, max(ended - started, 0) FROM attempts
            WHERE job = ? AND ended IS NOT NULL ORDER BY task DESC, number DESC LIMIT ?
        """
        with explained(self._path):
            rows = self._all(query, id, most)
            return [(stored_use(use, peak), seconds) for use, peak, seconds in rows]

    def history(self, id: int, index: int) -> TaskHistory:
        where = "WHERE job = ? AND task = ?"
        checkpointed = self._all(f"SELECT 1 FROM attempts {where} AND checkpointed", id, index)
        stamps = self._column(f"SELECT stamps FROM output_stamps {where}", id, index)
        with explained(self._path):
            decoded = msgpack.decode(stamps[0], type=OutputStamps) if stamps else None
        return TaskHistory(bool(checkpointed), decoded)

    def rerun(self, id: int) -> Iterator[list[int]]:
        """The tasks that have had a later attempt than their first, in pages that may be empty."""
        query = """
            SELECT task, max(number) FROM attempts WHERE job = ? AND task > ?
            GROUP BY task ORDER BY task LIMIT 500
        """
        after = -1
        while rows := self._all(query, id, after):
            yield [task for task, latest in rows if latest > 1]
            after = rows[-1][0]

    def _all(self, query: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise explain(self._path, error) from error

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._all(query, *values)]

    def _of_job(self, query: str, id: int, *values: object) -> Any:
        if rows := self._all(query, id, *values):
            return rows[0]
        raise text.error_for(NoSuchJob(id))


def stored_use(encoded: bytes | None, peak_memory: int | None) -> Measurements:
    """Of an attempt that ended before format 3, only the peak of memory is known."""
    return _decode_use(encoded) if encoded else Measurements(peak=Figures(memory=peak_memory))


def decode_attempt(values: StoredAttempt) -> Attempt:
    row = dict(zip(ATTEMPT_COLUMNS, values, strict=True))
    outcome = None
    if row["ended"] is not None:
        result = (row["result"], row["result_problem"])
        outcome = Outcome(
            started=row["started"],
            ended=row["ended"],
            exit_code=row["exit_code"],
            signal=row["signal"],
            failure=Failure(row["failure"]) if row["failure"] else None,
            message=row["message"],
            peak_memory=row["peak_memory"],
            interrupted=bool(row["interrupted"]),
            stdout=row["stdout"],
            stderr=row["stderr"],
            checkpointed=bool(row["checkpointed"]),
            partial_outputs=row["partial_outputs"],
            use=stored_use(row["use"], row["peak_memory"]),
            result=WrittenResult(*result) if any(result) else None,
            scripts=decode_scripts(row["scripts"] or "{}"),
        )
    return Attempt(
        job=row["job"],
        index=row["task"],
        number=row["number"],
        worker=row["worker"],
        needs=_decode_needs(row["needs"]),
        gpus=tuple(row["gpus"].split(",")) if row["gpus"] else (),
        time=row["time_limit"],
        started=row["started"],
        outcome=outcome,
        placed=row["placed"],
        failed_first_on=row["failed_first_on"],
    )
