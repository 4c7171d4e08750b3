import sqlite3
from contextlib import closing

import pytest

from headway.model.errors import UnavailableError
from headway.store.database import open_database
from headway.store.migrations import MIGRATIONS


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "state.db"
    with closing(open_database(str(path))) as database:
        database.execute("INSERT INTO jobs (id, user, name, summary) VALUES (1, 'u', 'kept', '')")
    return path


def test_a_later_format_migrates_the_file_and_keeps_its_data(path):
    later = [*MIGRATIONS, "ALTER TABLE jobs ADD COLUMN extra TEXT DEFAULT 'new';"]

    with closing(open_database(str(path), later)) as database:
        assert database.execute("SELECT name, extra FROM jobs").fetchall() == [("kept", "new")]


def test_a_migration_that_fails_leaves_the_old_format_whole(path):
    with pytest.raises(UnavailableError):
        open_database(str(path), [*MIGRATIONS, "DELETE FROM jobs; SELECT nonsense;"])

    with closing(open_database(str(path))) as database:
        assert database.execute("SELECT name FROM jobs").fetchall() == [("kept",)]


def test_a_newer_format_is_refused_untouched(path):
    open_database(str(path), [*MIGRATIONS, "SELECT 1;"]).close()
    before = path.read_bytes()

    with pytest.raises(UnavailableError, match="Upgrade Headway"):
        open_database(str(path))

    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a database" * 500,
        lambda data: data[: len(data) // 2],
        lambda data: data[:12288] + b"\xff" * 8192 + data[20480:],
    ],
    ids=["emptied", "replaced", "cut short", "overwritten in the middle"],
)
def test_a_damaged_file_is_refused_untouched(path, damage):
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)

    with pytest.raises(UnavailableError, match="is damaged"):
        open_database(str(path))

    assert path.read_bytes() == damaged


def test_nobody_else_can_use_an_open_file(path):
    with (
        closing(open_database(str(path))),
        closing(sqlite3.connect(path, timeout=0)) as other,
        pytest.raises(sqlite3.OperationalError, match="locked"),
    ):
        other.execute("DELETE FROM jobs")
