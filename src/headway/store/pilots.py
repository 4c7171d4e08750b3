"""Sites, in the order in which they were first applied, and pilots."""

import sqlite3

from msgspec import json

from headway.core.events import Changes
from headway.core.reasons.sites import SubmitLimit
from headway.core.state.pilots import Pilot
from headway.core.state.sites import SiteRecord

MAX_KEPT = 1000
"""Of the pilots that are over."""

_LATEST = "SELECT id FROM pilots WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT ?"

# Of the pilots that a full site has turned down, only the latest is worth a line in a listing.
_FORGET_TURNED_DOWN = """
    DELETE FROM pilots WHERE id < ? AND json_extract(pilot, '$.site.name') = ?
    AND json_extract(pilot, '$.reason.code') = 'submit_limit'
    AND json_extract(pilot, '$.is_check') IS NULL
"""


def enter(database: sqlite3.Connection, changes: Changes) -> None:
    for name, record in changes.sites.items():
        if record is None:
            database.execute("DELETE FROM sites WHERE name = ?", (name,))
        else:
            database.execute(
                "INSERT INTO sites VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
                (name, json.encode(record).decode()),
            )
    for id, pilot in changes.pilots.items():
        ended = pilot.since if pilot.state.over else None
        database.execute(
            "REPLACE INTO pilots VALUES (?, ?, ?)", (id, json.encode(pilot).decode(), ended)
        )
        if isinstance(pilot.reason, SubmitLimit):
            database.execute(_FORGET_TURNED_DOWN, (id, pilot.site.name))
    if any(pilot.state.over for pilot in changes.pilots.values()):
        query = f"DELETE FROM pilots WHERE ended IS NOT NULL AND id NOT IN ({_LATEST})"
        database.execute(query, (MAX_KEPT,))


def sites(database: sqlite3.Connection) -> list[SiteRecord]:
    rows = database.execute("SELECT record FROM sites ORDER BY rowid")
    return [json.decode(record, type=SiteRecord) for (record,) in rows]


def listing(database: sqlite3.Connection, over: int) -> list[Pilot]:
    """The pilots that are not over, and so many of those that are `over`, oldest first."""
    query = f"SELECT pilot FROM pilots WHERE ended IS NULL OR id IN ({_LATEST}) ORDER BY id"
    return [json.decode(pilot, type=Pilot) for (pilot,) in database.execute(query, (over,))]


def one(database: sqlite3.Connection, id: int) -> Pilot | None:
    row = database.execute("SELECT pilot FROM pilots WHERE id = ?", (id,)).fetchone()
    return json.decode(row[0], type=Pilot) if row else None
