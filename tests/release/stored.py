"""The form of each struct that the state file holds, without the name of any class."""

from pathlib import Path

from msgspec import inspect

from headway.core.calendar.leases import Lease, Reservation
from headway.core.state.bookings import Booking
from headway.core.state.job import Progress
from headway.core.state.pilots import Pilot
from headway.core.state.roster import RosterVersion, WorkerRecord
from headway.core.state.sites import SiteRecord
from headway.core.state.usage import Use
from headway.model.commands import Command
from headway.model.files import OutputStamps
from headway.model.jobs import JobSpec
from headway.model.measurements import Measurements
from headway.model.requests import Submission
from headway.model.resources import Needs
from headway.model.users import Allowance, User
from headway.server.services.pruning import Belongings

PINNED = Path(__file__).with_name("stored.txt")
COLUMNS = {
    "attempts.needs": Needs,
    "attempts.use": Measurements,
    "bookings.booking": Booking,
    "definitions.command": Command,
    "definitions.spec": JobSpec,
    "definitions.submission": Submission,
    "jobs.progress": Progress,
    "leases.lease": Lease,
    "meta.allowance": Allowance,
    "meta.roster_version": RosterVersion,
    "output_stamps.stamps": OutputStamps,
    "pilots.pilot": Pilot,
    "pruned_files.files": Belongings,
    "reservations.reservation": Reservation,
    "sites.record": SiteRecord,
    "usage.use": Use,
    "users.user": User,
    "workers.record": WorkerRecord,
}


def current(columns=COLUMNS):
    """A line for each field, with its place if its struct is stored as an array, and each value."""
    lines, codes = set(), set()

    def visit(path, type):
        match type:
            case inspect.StructType():
                if type.tag:
                    lines.add(f"{path} = <{type.tag}>")
                    path = f"<{type.tag}>"
                    if type.tag in codes:
                        return
                    codes.add(type.tag)
                for place, field in enumerate(type.fields):
                    name = f"{place}:{field.encode_name}" if type.array_like else field.encode_name
                    lines.add(f"{path}.{name}")
                    visit(f"{path}.{name}", field.type)
            case inspect.NamedTupleType():
                for place, field in enumerate(type.fields):
                    lines.add(f"{path}.{place}:{field.name}")
                    visit(f"{path}.{place}", field.type)
            case inspect.EnumType():
                lines.update(f"{path} = {member.value}" for member in type.cls)
            case inspect.LiteralType():
                lines.update(f"{path} = {value}" for value in type.values)
            case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
                for part in parts:
                    visit(path, part)
            case inspect.CollectionType(item_type=part) | inspect.DictType(value_type=part):
                visit(path, part)
            case inspect.Metadata(type=part):
                visit(path, part)

    for column, type in columns.items():
        visit(column, inspect.type_info(type))
    return lines


if __name__ == "__main__":
    pinned = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted(current().union(pinned))))
