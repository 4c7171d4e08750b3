"""Opening the state file safely, and saying plainly what is wrong when it cannot be used."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import msgspec

from headway.model.errors import UnavailableError
from headway.store.migrations import MIGRATIONS, Step

APPLICATION_ID = int.from_bytes(b"HdWy")
CHECK_WHOLE_BELOW_BYTES = 16 << 20
"""A larger file is checked only as it is read, so that a restart stays quick."""

_MAGIC = b"SQLite format 3\0"
_VERSION_AT, _APPLICATION_AT = slice(60, 64), slice(68, 72)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def open_database(path: str, migrations: Sequence[Step] = MIGRATIONS) -> sqlite3.Connection:
    """Open the file, making or migrating it if need be. One that is refused is not written."""
    with explained(path):
        if not os.path.exists(path):
            _create(path)
        _check_header(path, len(migrations))
        database = sqlite3.connect(path, isolation_level=None, timeout=1)
        try:
            # Without the exclusive lock, WAL needs shared memory, which NFS does not have.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            if os.path.getsize(path) < CHECK_WHOLE_BELOW_BYTES:
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise _damaged(path, verdict.splitlines()[-1])
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("PRAGMA temp_store = MEMORY")  # /tmp may be on the same full disk.
            _migrate(database, path, migrations)
        except BaseException:
            database.close()
            raise
    return database


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn whatever goes wrong with the file into an error for a user."""
    try:
        yield
    except (zlib.error, msgspec.DecodeError) as error:
        raise _damaged(path, str(error)) from error
    except (sqlite3.Error, OSError) as error:
        raise explain(path, error) from error


def explain(path: str, error: sqlite3.Error | OSError) -> UnavailableError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DAMAGE:
        return _damaged(path, str(error))
    if code == sqlite3.SQLITE_BUSY:
        return UnavailableError(f"Another program has the state file {path} open. Close it.")
    cause = error.strerror if isinstance(error, OSError) else error
    return UnavailableError(
        f"Cannot write the state file {path}: {cause}. "
        "Check that its disk is not full or over quota. Nothing that was accepted is lost."
    )


def _damaged(path: str, detail: str) -> UnavailableError:
    return UnavailableError(
        f"The state file {path} is damaged ({detail}), and was left as it is. "
        "Restore it from a backup, or move it away to start afresh."
    )


def _too_new(path: str, version: int, known: int) -> UnavailableError:
    return UnavailableError(
        f"The state file {path} has format {version}, and this Headway reads up to {known}. "
        "Upgrade Headway."
    )


def _create(path: str) -> None:
    """Make the file whole or not at all, so that an empty one always means damage."""
    with suppress(FileNotFoundError):  # The log of a file that was moved away is not this one's.
        os.replace(f"{path}-wal", f"{path}-wal.old")
    draft = f"{path}.new"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    with closing(sqlite3.connect(draft, isolation_level=None)) as database:
        database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    os.replace(draft, path)


def _check_header(path: str, known: int) -> None:
    # SQLite would take an emptied file for a new one, and would delete its log.
    with open(path, "rb") as file:
        header = file.read(100)
    if not header.startswith(_MAGIC) or int.from_bytes(header[_APPLICATION_AT]) != APPLICATION_ID:
        raise _damaged(path, "its header is not Headway's")
    if (version := int.from_bytes(header[_VERSION_AT])) > known:
        raise _too_new(path, version, known)


def _migrate(database: sqlite3.Connection, path: str, migrations: Sequence[Step]) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise _too_new(path, version, len(migrations))
    for number, step in enumerate(migrations[version:], version + 1):
        if isinstance(step, str):
            database.executescript(f"BEGIN; {step}")
        else:
            database.execute("BEGIN")
            step(database)
        database.execute(f"PRAGMA user_version = {number}")
        database.execute("COMMIT")
        database.execute("PRAGMA wal_checkpoint")
