"""The state format, as the steps that build it. Its version is the number of steps applied.

A released step never changes: add another. Some columns hold a struct as JSON or MessagePack. Of a
struct, the names of its fields are stored and never that of its class. It may gain a field with a
default, and any other change needs a step. `tests/release/stored.txt` has today's fields.
"""

import sqlite3
from collections.abc import Callable

from headway.store import to_format_3

Step = str | Callable[[sqlite3.Connection], None]

MIGRATIONS: list[Step] = [
    """
    CREATE TABLE meta (
        cluster TEXT NOT NULL,
        generation INTEGER NOT NULL,
        last_job INTEGER NOT NULL,
        last_lease INTEGER NOT NULL,
        last_booking INTEGER NOT NULL,
        last_pilot INTEGER NOT NULL,
        edition TEXT NOT NULL,          -- JSON: Edition
        allowance TEXT NOT NULL,        -- JSON: Allowance, for users without their own
        run_as_user INTEGER NOT NULL
    );
    INSERT INTO meta VALUES (lower(hex(randomblob(16))), 0, 0, 0, 0, 0, '{}', '{}', 0);

    -- All that a listing shows, so that it reads no other table.
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        summary TEXT NOT NULL,
        key TEXT,
        state TEXT,
        counts TEXT,                    -- JSON: how many tasks are in each state
        progress TEXT,                  -- JSON: Progress
        ended REAL
    );
    CREATE INDEX jobs_by_key ON jobs (key);
    CREATE INDEX jobs_by_end ON jobs (ended);

    CREATE TABLE definitions (
        job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
        spec TEXT,                      -- JSON: JobSpec
        command BLOB NOT NULL           -- MessagePack: Command
    );
    CREATE TABLE dependencies (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        dependency INTEGER NOT NULL,
        PRIMARY KEY (job, dependency)
    ) WITHOUT ROWID;
    CREATE INDEX dependants ON dependencies (dependency);

    CREATE TABLE row_pages (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        page INTEGER NOT NULL,
        data BLOB NOT NULL,             -- MessagePack: 256 rows of a sweep file
        PRIMARY KEY (job, page)
    );
    CREATE TABLE task_pages (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        page INTEGER NOT NULL,
        data BLOB NOT NULL,             -- zlib: 2,048 stages, then as many attempt numbers (<u4)
        PRIMARY KEY (job, page)
    ) WITHOUT ROWID;

    CREATE TABLE attempts (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        task INTEGER NOT NULL,
        number INTEGER NOT NULL,
        worker TEXT NOT NULL,
        needs TEXT NOT NULL,            -- JSON: Needs
        gpus TEXT NOT NULL,
        time_limit REAL,
        started REAL NOT NULL,
        ended REAL,
        exit_code INTEGER,
        signal INTEGER,
        failure TEXT,
        message TEXT,
        peak_memory INTEGER,
        interrupted INTEGER,
        stdout BLOB,
        stderr BLOB,
        placed TEXT NOT NULL,
        PRIMARY KEY (job, task, number)
    ) WITHOUT ROWID;

    CREATE TABLE notes (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        at REAL NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX notes_by_job ON notes (job);

    CREATE TABLE bookings (
        id INTEGER PRIMARY KEY,
        booking TEXT NOT NULL,          -- JSON: Booking
        ended REAL
    );
    CREATE INDEX bookings_by_end ON bookings (ended);

    -- These two are MessagePack, since JSON has no infinity.
    CREATE TABLE leases (id INTEGER PRIMARY KEY, lease BLOB NOT NULL);          -- Lease
    CREATE TABLE planned (id INTEGER PRIMARY KEY, planned BLOB NOT NULL);       -- Planned

    CREATE TABLE usage (user TEXT PRIMARY KEY, use TEXT NOT NULL) WITHOUT ROWID; -- JSON: Use
    CREATE TABLE workers (identity TEXT PRIMARY KEY, member TEXT NOT NULL);     -- JSON: Member

    CREATE TABLE sites (name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);       -- JSON: Record
    CREATE TABLE pilots (
        id INTEGER PRIMARY KEY,
        pilot TEXT NOT NULL,            -- JSON: Pilot
        ended REAL
    );
    CREATE INDEX pilots_by_end ON pilots (ended);

    CREATE TABLE users (
        name TEXT PRIMARY KEY,
        token_hash BLOB NOT NULL UNIQUE,    -- SHA-256
        user TEXT NOT NULL                  -- JSON: User
    );

    -- What was held, for as long as the file lasts. Whatever begins in one minute and ends in one
    -- minute shares a row.
    CREATE TABLE ledger (
        last_minute INTEGER NOT NULL,
        first_minute INTEGER NOT NULL,
        user TEXT NOT NULL,
        booked INTEGER NOT NULL,
        started REAL NOT NULL,
        ended REAL NOT NULL,
        cpu_seconds REAL NOT NULL,
        gpu_seconds REAL NOT NULL,
        PRIMARY KEY (last_minute, first_minute, user, booked)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE attempts ADD COLUMN checkpointed INTEGER;
    ALTER TABLE attempts ADD COLUMN partial_outputs BLOB;

    -- How a task that runs in place found its outputs when it first started.
    CREATE TABLE output_stamps (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        task INTEGER NOT NULL,
        stamps BLOB NOT NULL,           -- MessagePack: OutputStamps
        PRIMARY KEY (job, task)
    ) WITHOUT ROWID;
    """,
    to_format_3.migrate,
]
