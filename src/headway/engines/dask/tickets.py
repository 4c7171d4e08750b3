"""The tickets that are valid: one file each in `keys/tickets`, which revoking deletes.

The server keeps no ticket's key. A ticket's id is in its certificate, and begins the name of each
Dask worker that connects with it.
"""

import re
import secrets
import time
import uuid
from pathlib import Path

import msgspec
from msgspec import Struct

from headway.engines.dask.keys import Keys, sync_folder, write_durably
from headway.model.access import TICKET_ID
from headway.model.certificates import KeyPair
from headway.model.home import Home

NAME_PREFIX = "Headway ticket "
"""What comes before the id in the name on a ticket's certificate."""


class TicketRecord(Struct, frozen=True):
    id: str
    made: float
    note: str = ""
    pilot: int = 0
    """The only pilot that may join with it. A ticket without one admits no pilot."""


class TicketBook:
    """Its methods raise `OSError` if the folder cannot be used."""

    def __init__(self, home: Home) -> None:
        self._folder = Path(home.keys, "tickets")

    def issue(self, keys: Keys, note: str, pilot: int) -> tuple[TicketRecord, KeyPair]:
        record = TicketRecord(secrets.token_hex(6), time.time(), note, pilot)
        self._folder.mkdir(0o700, exist_ok=True)
        write_durably(self._folder / record.id, msgspec.json.encode(record).decode())
        return record, keys.sign(NAME_PREFIX + record.id)

    def find(self, id: str) -> TicketRecord | None:
        """None if the ticket is revoked, or never was."""
        if not re.fullmatch(TICKET_ID, id):
            return None
        try:
            return msgspec.json.decode((self._folder / id).read_bytes(), type=TicketRecord)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def all(self) -> list[TicketRecord]:
        """Oldest first."""
        records = filter(None, (self.find(path.name) for path in self._folder.glob("*")))
        return sorted(records, key=lambda record: record.made)

    def revoke(self, id: str) -> None:
        (self._folder / id).unlink(missing_ok=True)
        sync_folder(self._folder)


def new_peer_name(ticket: str) -> str:
    return f"{ticket}-{uuid.uuid4().hex}"


def ticket_of(peer: str) -> str:
    """The id of the ticket with which a Dask worker has connected."""
    return peer.partition("-")[0]
