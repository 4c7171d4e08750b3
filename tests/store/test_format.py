"""What is stored stays readable: the fields of today's structs, and the files of format 1.

`1-moments.tar.xz` has state files that the release of format 1 wrote in its scheduler's tests, each
named with its virtual time. Between them they have every field that those tests ever stored.
"""

import sqlite3
import tarfile
from base64 import b64encode
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from headway import text
from headway.core.reasons.story import Stolen
from headway.core.scheduler import Scheduler
from headway.model.commands import Command
from headway.store.database import APPLICATION_ID, open_database
from headway.store.migrations import MIGRATIONS
from headway.store.reader import Reader
from tests.release import state, stored

ADDED_SINCE_FORMAT_1 = {
    "output_stamps.stamps",
    "attempts.use",
    "definitions.submission",
    "pruned_files.files",
}
NAMES_IN_FORMAT_1 = {
    "meta.roster_version": "meta.edition",
    "reservations.reservation": "planned.planned",
    "workers.record": "workers.member",
}

with tarfile.open(state.FOLDER / "1-moments.tar.xz") as archive:
    MOMENTS = {member.name: archive.extractfile(member).read() for member in archive}


def test_no_stored_field_or_code_has_been_renamed_or_dropped():
    gone = set(stored.PINNED.read_text().splitlines()) - stored.current()

    assert sorted(gone) == [], "This needs a migration."


def test_every_stored_field_is_pinned():
    new = stored.current().difference(stored.PINNED.read_text().splitlines())

    assert sorted(new) == [], "If it has a default, run `python -m tests.release.stored`."


def decode(value, type=object):
    format = msgspec.json if isinstance(value, str) else msgspec.msgpack
    return format.decode(value, type=type)


def column(database, name):
    table, column = name.split(".")
    return [value for (value,) in database.execute(f"SELECT {column} FROM {table}")]


def leaves(value):
    """Every number and text in a stored value or a struct, other than those that are empty."""
    if isinstance(value, Stolen):
        value = text.describe_placement(value)
    if isinstance(value, bytes):
        value = b64encode(value).decode()  # As JSON has it.
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return sum(map(leaves, value), Counter())
    return Counter([value] if value and value is not True else [])


@pytest.fixture(params=MOMENTS)
def moment(request, tmp_path):
    """Its time, and its state file before and after the migration."""
    paths = (tmp_path / "old.db", tmp_path / "new.db")
    for path in paths:
        path.write_bytes(MOMENTS[request.param])
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute("PRAGMA user_version = 1")
    with closing(sqlite3.connect(paths[0])) as old, closing(open_database(str(paths[1]))) as new:
        yield float(request.param.partition("-at-")[2]), old, new


def test_format_1_loses_no_value(moment):
    _, old, new = moment
    for name, type in stored.COLUMNS.items():
        if name in ADDED_SINCE_FORMAT_1:
            continue
        rows = zip(column(old, NAMES_IN_FORMAT_1.get(name, name)), column(new, name), strict=True)
        for before, after in rows:
            assert not leaves(decode(before)) - leaves(decode(after, type)), name


@pytest.mark.parametrize("format", [1, 2])
def test_tables_of_several_pages_are_migrated_whole(tmp_path, format):
    path = str(tmp_path / "state.db")
    tables = {job: [[b"%d.%d" % (job, x)] for x in range(600)] for job in (3, 7)}
    with closing(open_database(path, MIGRATIONS[:format])) as old:
        for job, rows in tables.items():
            old.execute(
                "INSERT INTO jobs (id, user, name, summary, progress) VALUES (?, '', '', '', '{}')",
                (job,),
            )
            for page in range(3):
                data = msgspec.msgpack.encode(rows[256 * page : 256 * (page + 1)])
                old.execute("INSERT INTO row_pages VALUES (?, ?, ?)", (job, page, data))

    with closing(open_database(path)) as new:
        reader, command = Reader(new, path), Command((), b"/", columns=("a",))
        for job, rows in tables.items():
            assert reader.table(job) == rows
            assert [*reader.rows(job, command, range(600, 0, -1))] == rows[::-1]
        assert new.execute("PRAGMA foreign_key_check").fetchall() == []


def test_the_scheduler_goes_on_from_format_1(moment):
    now, old, new = moment
    snapshot = Reader(new, "new.db").snapshot()
    scheduler = Scheduler(snapshot, now)

    paused = [decode(lease).get("paused", False) for lease in column(old, "leases.lease")]
    assert [lease.paused for lease in snapshot.leases] == paused
    for later in (0, 100, 10_000):
        scheduler.handle([], now + later)
        scheduler.check_invariants()
