"""Every read of the state file."""

import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

from msgspec import json, msgpack

from headway.core.events import Counters, Snapshot
from headway.core.jobs import Job, Progress
from headway.core.planning.leases import Lease, Planned
from headway.core.planning.usage import Use
from headway.core.roster import Edition, Member
from headway.core.world import no_such_booking, no_such_job
from headway.model.bookings import Booking
from headway.model.commands import Command
from headway.model.errors import NotFoundError
from headway.model.files import OutputStamps
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, Failure, JobSpec, Outcome, State
from headway.model.messages import TaskHistory
from headway.model.resources import Needs
from headway.model.sites import Pilot
from headway.model.views import JobInfo, StoryLine, moment
from headway.store import ledger, pilots
from headway.store.database import explained
from headway.store.pages import unpack_pages
from headway.store.writer import PAGE_ROWS, PRUNABLE

MAX_STORY_LINES = 200

_LISTING = "SELECT id, name, user, state, counts, summary, progress FROM jobs"
_decode_counts = json.Decoder(dict[State, int]).decode
_decode_progress = json.Decoder(Progress).decode
_decode_lease = msgpack.Decoder(Lease).decode
_decode_planned = msgpack.Decoder(Planned).decode
_decode_booking = json.Decoder(Booking).decode
_decode_needs = json.Decoder(Needs).decode


class Reader:
    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path

    def snapshot(self) -> Snapshot:
        ids = self._column(
            "SELECT id FROM jobs WHERE ended IS NULL UNION SELECT dependency "
            "FROM jobs JOIN dependencies ON job = id WHERE ended IS NULL"
        )
        (counters,) = self._all("SELECT last_job, last_lease, last_booking, last_pilot FROM meta")
        with explained(self._path):
            return Snapshot(
                Counters(*counters),
                [json.decode(x, type=Member) for x in self._column("SELECT member FROM workers")],
                [self.job(id) for id in ids],
                [*map(_decode_lease, self._column("SELECT lease FROM leases"))],
                [*map(_decode_planned, self._column("SELECT planned FROM planned"))],
                self.bookings(over=0),
                {user: json.decode(x, type=Use) for user, x in self._all("SELECT * FROM usage")},
                json.decode(self._column("SELECT edition FROM meta")[0], type=Edition),
                bool(self._column("SELECT run_as_user FROM meta")[0]),
                pilots.sites(self._database),
                pilots.listing(self._database, over=0),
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
        raise no_such_booking(id)

    def bookings(self, over: int | None) -> list[Booking]:
        """Those that are not over and so many of the latest to be, or all, oldest first."""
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

    def has_job(self, id: int) -> bool:
        return bool(self._all("SELECT 1 FROM jobs WHERE id = ?", id))

    def job(self, id: int) -> Job:
        query = "SELECT spec, progress FROM jobs JOIN definitions ON job = id WHERE id = ?"
        encoded_spec, progress = self._of_job(query, id)
        pages = self._column("SELECT data FROM task_pages WHERE job = ? ORDER BY page", id)
        with explained(self._path):
            spec = json.decode(encoded_spec, type=JobSpec)
            tasks = unpack_pages(Indexes.parse(spec.indexes), pages)
            return Job(id, spec, _decode_progress(progress), tasks)

    def affected_by_retry(self, id: int) -> list[int]:
        """A job, all that it may have caused to be skipped, and what any of them depends on."""
        return self._column(
            """
            WITH RECURSIVE revived (id) AS (
                VALUES (?) UNION
                SELECT job FROM revived JOIN dependencies ON dependency = revived.id
                JOIN jobs ON jobs.id = job WHERE json_extract(counts, '$.skipped')
            )
            SELECT id FROM revived
            UNION SELECT dependency FROM revived JOIN dependencies ON job = id
            """,
            id,
        )

    def command(self, id: int) -> Command:
        (encoded,) = self._of_job("SELECT command FROM definitions WHERE job = ?", id)
        with explained(self._path):
            return msgpack.decode(encoded, type=Command)

    def rows(self, id: int, command: Command, indexes: Iterable[int]) -> tuple[list[bytes], ...]:
        """The values of these tasks, or nothing if the job has no sweep file."""
        if not command.columns:
            return ()
        pages: dict[int, list[list[bytes]]] = {}
        rows = []
        for page, place in (divmod(index - 1, PAGE_ROWS) for index in indexes):
            if page not in pages:
                query = "SELECT data FROM row_pages WHERE job = ? AND page = ?"
                with explained(self._path):
                    pages[page] = msgpack.decode(self._of_job(query, id, page)[0])
            rows.append(pages[page][place])
        return tuple(rows)

    def last_job(self, user: str) -> int | None:
        ids = self._column("SELECT id FROM jobs WHERE user = ? ORDER BY id DESC LIMIT 1", user)
        return ids[0] if ids else None

    def job_with_key(self, key: str, user: str) -> int | None:
        ids = self._column("SELECT id FROM jobs WHERE key = ? AND user = ?", key, user)
        return ids[0] if ids else None

    def info(self, id: int) -> JobInfo:
        return _job_info(self._of_job(f"{_LISTING} WHERE id = ?", id))

    def listing(
        self, state: State | None, finished: int | None, user: str | None = None
    ) -> list[JobInfo]:
        """The unfinished jobs and so many of the latest to finish, or all, oldest first."""
        rows = self._all(
            f"""
            {_LISTING} WHERE id IN (
                SELECT id FROM jobs WHERE ended IS NULL UNION ALL SELECT id FROM (
                    SELECT id FROM jobs WHERE ended IS NOT NULL AND state = coalesce(?1, state)
                    AND user = coalesce(?3, user) ORDER BY ended DESC LIMIT ?2
                )
            ) AND state = coalesce(?1, state) AND user = coalesce(?3, user) ORDER BY id
            """,
            state,
            -1 if finished is None else finished,
            user,
        )
        return [_job_info(row) for row in rows]

    def foremost(self, state: State | None, user: str | None, most: int) -> list[JobInfo]:
        """Jobs that have begun, then those that wait, then those that are over; latest first."""
        found: list[JobInfo] = []
        for which, order in (("", "state = 'waiting', id DESC"), ("NOT", "ended DESC")):
            query = f"""
                {_LISTING} WHERE ended IS {which} NULL AND state = coalesce(?, state)
                AND user = coalesce(?, user) ORDER BY {order} LIMIT ?
            """
            found += map(_job_info, self._all(query, state, user, most - len(found)))
        return found

    def story(self, id: int) -> list[StoryLine]:
        query = "SELECT at, text FROM notes WHERE job = ? ORDER BY rowid DESC LIMIT ?"
        lines = self._all(query, id, MAX_STORY_LINES)
        return [StoryLine(moment(at), text) for at, text in reversed(lines)]

    def attempts(self, id: int, first: int, last: int) -> Generator[Attempt]:
        """The attempts of a range of tasks, in order. Close it before anything is written."""
        query = (
            "SELECT * FROM attempts WHERE job = ? AND task BETWEEN ? AND ? ORDER BY task, number"
        )
        with (
            explained(self._path),
            closing(self._database.execute(query, (id, first, last))) as rows,
        ):
            yield from map(_attempt, rows)

    def past(self, id: int, index: int) -> TaskHistory:
        where = "WHERE job = ? AND task = ?"
        checkpointed = self._all(f"SELECT 1 FROM attempts {where} AND checkpointed", id, index)
        stamps = self._column(f"SELECT stamps FROM output_stamps {where}", id, index)
        with explained(self._path):
            decoded = msgpack.decode(stamps[0], type=OutputStamps) if stamps else None
        return TaskHistory(bool(checkpointed), decoded)

    def rerun(self, id: int) -> list[int]:
        """The tasks that have had a later attempt than their first."""
        return self._column("SELECT DISTINCT task FROM attempts WHERE job = ? AND number > 1", id)

    def prunable(self, ended_before: float, user: str | None) -> list[int]:
        """The jobs that `Writer.prune` would delete."""
        return self._column(PRUNABLE, ended_before, user)

    def _all(self, query: str, *values: object) -> list[Any]:
        with explained(self._path):
            return self._database.execute(query, values).fetchall()

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._all(query, *values)]

    def _of_job(self, query: str, id: int, *values: object) -> Any:
        if rows := self._all(query, id, *values):
            return rows[0]
        raise no_such_job(id)


def _job_info(row: Any) -> JobInfo:
    id, name, user, state, encoded_counts, summary, encoded_progress = row
    counts, progress = _decode_counts(encoded_counts), _decode_progress(encoded_progress)
    times = map(moment, (progress.submitted, progress.started, progress.ended))
    return JobInfo(
        id,
        name,
        user,
        State(state),
        progress.promise,
        sum(counts.values()),
        counts,
        summary,
        *times,
    )


def _attempt(row: Any) -> Attempt:
    job, index, number, worker, needs, gpus, time, started, ended, code, signal, failure = row[:12]
    outcome = None
    if ended is not None:
        message, peak, interrupted, stdout, stderr = row[12:17]
        outcome = Outcome(
            started=started,
            ended=ended,
            exit_code=code,
            signal=signal,
            failure=failure and Failure(failure),
            message=message,
            peak_memory=peak,
            interrupted=bool(interrupted),
            stdout=stdout,
            stderr=stderr,
            checkpointed=bool(row[18]),
            partial_outputs=row[19],
        )
    ids = tuple(gpus.split(",")) if gpus else ()
    given = (worker, _decode_needs(needs), ids, time)
    return Attempt(job, index, number, *given, started, outcome, row[17])
