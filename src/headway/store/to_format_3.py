"""The step to format 3, which has typed reasons, lease states, task groups, allocations and use.

It works on plain dictionaries and lists, so that no later change to a struct can alter it.
"""

import re
import sqlite3
import struct
from collections.abc import Callable
from typing import Any

from msgspec import json, msgpack

_STATEMENTS = (
    "ALTER TABLE meta RENAME COLUMN edition TO roster_version",
    "ALTER TABLE workers RENAME COLUMN member TO record",
    "ALTER TABLE planned RENAME COLUMN planned TO reservation",
    "ALTER TABLE planned RENAME TO reservations",
    "ALTER TABLE jobs ADD COLUMN annotations TEXT",  # JSON, as in the job's spec
    "ALTER TABLE definitions ADD COLUMN submission TEXT",  # JSON: Submission, without its bulk
    "ALTER TABLE definitions ADD COLUMN payload TEXT",  # As in the command
    "CREATE INDEX jobs_by_payload ON definitions (payload) WHERE payload IS NOT NULL",
    "ALTER TABLE definitions ADD COLUMN snapshot BLOB",  # Its store's path, and then its id
    "CREATE INDEX jobs_by_snapshot ON definitions (snapshot) WHERE snapshot IS NOT NULL",
    "CREATE TABLE dropped_jobs (job INTEGER PRIMARY KEY)",  # Pruned, but for some of their rows
    "CREATE TABLE pruned_files (job INTEGER PRIMARY KEY, user TEXT NOT NULL, files BLOB NOT NULL)",
    "CREATE TABLE sweep_tables (id INTEGER PRIMARY KEY, job INTEGER UNIQUE)",  # It may have none
    "INSERT INTO sweep_tables SELECT DISTINCT job, job FROM row_pages",
    "ALTER TABLE row_pages RENAME TO old_row_pages",
    """CREATE TABLE row_pages (
        sweep_table INTEGER NOT NULL REFERENCES sweep_tables,
        first_row INTEGER NOT NULL,     -- From 0
        data BLOB NOT NULL,             -- MessagePack: up to 256 rows of a sweep file
        PRIMARY KEY (sweep_table, first_row)
    )""",
    "INSERT INTO row_pages SELECT job, page * 256, data FROM old_row_pages",
    "DROP TABLE old_row_pages",
    "ALTER TABLE notes ADD COLUMN code TEXT",
    "CREATE TABLE addresses (user TEXT PRIMARY KEY, address TEXT NOT NULL)",  # JSON: Address
    """
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL REFERENCES addresses ON DELETE CASCADE,
        topic TEXT NOT NULL,            -- What it is about, such as `b3 idle`
        due REAL NOT NULL,
        message TEXT NOT NULL,          -- JSON: Message
        attempt TEXT NOT NULL           -- JSON: a job, an index and a number, or null
    )
    """,
    "CREATE INDEX outbox_by_user ON outbox (user, due)",
    "CREATE TABLE recent_topics (topic TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID",
    "CREATE INDEX recent_topics_by_time ON recent_topics (at)",
    "ALTER TABLE attempts ADD COLUMN use BLOB",  # MessagePack: Measurements
    "ALTER TABLE attempts ADD COLUMN result TEXT",  # JSON: an object
    "ALTER TABLE attempts ADD COLUMN result_problem TEXT",
    "ALTER TABLE attempts ADD COLUMN scripts TEXT",  # JSON: digests by name
    "ALTER TABLE attempts ADD COLUMN failed_first_on TEXT",
    "CREATE INDEX attempts_with_bad_results ON attempts (job) WHERE result_problem IS NOT NULL",
    """CREATE TABLE script_versions (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        name TEXT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (job, name, digest)
    ) WITHOUT ROWID""",
    """CREATE TABLE past_work (
        worker TEXT NOT NULL,
        gpu TEXT NOT NULL,              -- Empty for CPUs
        user TEXT NOT NULL,
        series TEXT NOT NULL,           -- Rows are merged only within one
        job INTEGER NOT NULL,           -- 0 for a booking, or for several jobs
        booking INTEGER NOT NULL,
        started REAL NOT NULL,
        ended REAL NOT NULL,
        largest INTEGER NOT NULL,       -- CPUs, or thousandths of the GPU
        amount_seconds REAL NOT NULL,
        attempts INTEGER NOT NULL,
        failed INTEGER NOT NULL,
        interrupted INTEGER NOT NULL
    )""",
    "CREATE INDEX past_work_by_time ON past_work (worker, ended, started)",
    """CREATE TABLE gpu_use (
        worker TEXT NOT NULL,
        gpu TEXT NOT NULL,
        day INTEGER NOT NULL,           -- Since the epoch
        percents BLOB NOT NULL,         -- A byte for every five minutes: 255 if it is not known
        PRIMARY KEY (worker, gpu, day)
    )""",
    "ALTER TABLE ledger ADD COLUMN measured_gpu_seconds REAL NOT NULL DEFAULT 0",
    "ALTER TABLE ledger ADD COLUMN used_gpu_seconds REAL NOT NULL DEFAULT 0",
)

_Record = dict[str, Any]


def migrate(database: sqlite3.Connection) -> None:
    for statement in _STATEMENTS:
        database.execute(statement)
    for table, column, convert in (
        ("jobs", "progress", _progress),
        ("definitions", "spec", _spec),
        ("bookings", "booking", _booking),
        ("leases", "lease", _lease),
        ("reservations", "reservation", _entry),
        ("sites", "record", _site),
        ("pilots", "pilot", _pilot),
    ):
        database.create_function("convert", 1, _on_encoded(convert))
        database.execute(f"UPDATE {table} SET {column} = convert({column})")


def _on_encoded(convert: Callable[[_Record], None]) -> Callable[[Any], str | bytes]:
    def converted(value: str | bytes) -> str | bytes:
        record = json.decode(value) if isinstance(value, str) else msgpack.decode(value)
        convert(record)
        return json.encode(record).decode() if isinstance(value, str) else msgpack.encode(record)

    return converted


def _rename(record: _Record, **new_names: str) -> None:
    for old, new in new_names.items():
        if old in record:
            record[new] = record.pop(old)


def _take(record: _Record, *names: str) -> _Record:
    return {name: record.pop(name) for name in names if name in record}


def _quoted(text: str) -> _Record:
    return {"code": "quoted", "text": text}


def _stolen(story: str) -> _Record:
    steals = re.findall(r"(\S+) stole it from the queue on (\S+)\.", story)
    return {"code": "stolen", "steals": steals}


def _devices(gpus: list[str]) -> list[tuple[str, int]]:
    return [(gpu, 1000) for gpu in gpus]


def _place(place: list[Any]) -> list[Any]:
    worker, needs, gpus = place
    return [worker, needs, _devices(gpus)]


def _progress(progress: _Record) -> None:
    _rename(progress, marks="crash_points")


def _spec(spec: _Record) -> None:
    spec["groups"] = [_take(spec, "needs")]
    for job, indexes in spec.get("partners", {}).items():
        spec["partners"][job] = _partners(indexes)


def _partners(indexes: list[int]) -> _Record:
    order = sorted(range(len(indexes)), key=indexes.__getitem__)
    term = {
        "stride": 1,
        "offsets": struct.pack(f"<{len(indexes)}I", *(index - 1 for index in indexes)),
        "order": struct.pack(f"<{len(indexes)}I", *order),
        "theirs": [[1, max(indexes)]],
    }
    return {"theirs": f"1-{max(indexes)}", "terms": [term]}


def _booking(booking: _Record) -> None:
    _rename(booking, seats="nodes", first_seats="first_nodes")
    for node in (*booking["nodes"], *booking.get("first_nodes", ())):
        node["devices"] = _devices(node.pop("gpus"))
    if trouble := booking.pop("trouble", None):
        booking["risk"] = _quoted(trouble)


def _entry(entry: _Record) -> None:
    _rename(entry, course="schedule")
    entry["places"] = [*map(_place, entry["places"])]


def _lease(lease: _Record) -> None:
    _entry(lease)
    _rename(lease, pledged="reserved", suspended="paused_by_user", stopped_nodes="paused_workers")
    if lease.pop("paused", False):
        lease["state"] = "paused"
    else:
        lease["state"] = "staging" if lease.get("unready") else "running"
    if vacated := lease.get("vacated"):
        lease["vacated"] = _place(vacated)
    if why := lease.pop("why", None):
        lease["placement"] = _quoted(why)
    lease["stolen"] = {index: _stolen(story) for index, story in lease.pop("moves", {}).items()}
    if gang := _take(lease, "nodes", "unready", "verdict", "unbegun"):
        _rename(gang, nodes="names", unbegun="never_started")
        if verdict := gang.pop("verdict", None):
            gang["ending"] = {"outcome": verdict}
        lease["gang"] = gang


def _site(record: _Record) -> None:
    _rename(record, setbacks="backoffs")
    for backoff in record.get("backoffs", ()):
        backoff["reason"] = _quoted(backoff["reason"])


def _pilot(pilot: _Record) -> None:
    _rename(pilot, trial="is_check")
    reason = pilot.get("reason")
    pilot["reason"] = _quoted(reason) if reason else {"code": "signalled"}
    pilot["story"] = [(at, _quoted(text)) for at, text in pilot.get("story", ())]
