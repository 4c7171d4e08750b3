"""What keeps a request away from workers, in words: its size, or what else they lack."""

from collections.abc import Iterator
from itertools import chain
from math import inf

from headway.core.planning import mapper
from headway.core.planning.calendar import Column, Room
from headway.core.planning.layout import Layout
from headway.core.planning.traits import Traits
from headway.core.roster import shortfall
from headway.core.world import World
from headway.model.errors import RefusedError
from headway.model.resources import Shape
from headway.model.units import listed
from headway.model.workers import WorkerState

_MAX_NAMED = 3
_MAX_KNOWN = 8
_STATES = {
    WorkerState.DRAINING: ("is draining", "are draining"),
    WorkerState.SET_ASIDE: ("is set aside for failing tasks", "are set aside for failing tasks"),
    WorkerState.LEAVING: ("is leaving", "are leaving"),
    WorkerState.AWAY: ("is out of contact", "are out of contact"),
    WorkerState.LOST: ("is out of contact", "are out of contact"),
}
SANDBOX = " With --sandbox or --output it needs no shared folder."


def check_could_serve(world: World, shape: Shape, booking: bool = False) -> None:
    """Refuse what could not be held even on idle machines. With none at all, anything goes."""
    if reason := why_too_large(world, shape, borrowing=not booking):
        raise RefusedError(f"{'The booking' if booking else 'A task'} {reason}.")


def why_too_large(world: World, shape: Shape, borrowing: bool) -> str | None:
    """What the workers lack, and with `borrowing` the sites too. None if there are none of them."""
    sites = world.pool.matching(shape.on) if borrowing else []
    if not (world.roster.workers or (borrowing and world.pool.sites)):
        return None
    if shape.on and not sites and not any(world.roster.matching(shape.on)):
        return f"needs to be on {' or '.join(shape.on)}, and {known_names(world)}"
    counted = {standing.site.name for standing in sites}
    pilots = {x.id for x in world.pool.pilots.values() if x.site.name in counted}
    workers = (x.profile for x in world.roster.matching(shape.on))
    offers = chain(
        ((x.name, x.offer.amounts()) for x in workers if x.pilot not in pilots or shape.count == 1),
        ((standing.site.name, offer) for standing in sites for offer in standing.offers()),
    )
    giver = "worker" + " or site" * bool(sites) + " that --on allows" * bool(shape.on)
    return shortfall(shape, offers, giver)


def known_names(world: World) -> str:
    """What `--on` and `--prefer` could name."""
    workers, sites = world.roster.by_name, world.pool.sites
    parts = [
        f"the {kind} are {listed(sorted(names), _MAX_KNOWN)}"
        for kind, names in (("workers", workers), ("sites", sites))
        if names
    ]
    traits = [*(x.traits for x in workers.values()), *(x.traits for x in sites.values())]
    text = " and ".join(parts)
    if labels := sorted({name for x in traits for name in x.names}.difference(workers, sites)):
        text += f", with the labels and racks {listed(labels, _MAX_KNOWN)}"
    return text


def why_nowhere(world: World, shape: Shape, room: Room | None = None, span: float = 0.0) -> str:
    """For a request that too few workers take. `span` is for how long it needs one."""
    if not world.roster.workers:
        return "There is no worker."
    subject = "No worker can" if shape.fewest_workers == 1 else "Too few workers can"
    reasons = kept_away(world, shape, room, span)
    return f"{subject} take it{f': {reasons}' if reasons else '.'}"


def kept_away(world: World, shape: Shape, room: Room | None = None, span: float = 0.0) -> str:
    """A sentence on the workers that `--on` allows and that are large enough, but are barred."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in _large_enough(shape, room or world.calendar):
        if reason := _obstacle(world, shape, column, span):
            groups.setdefault(reason, []).append(column.name)
    parts = [f"{listed(names, _MAX_NAMED)} {why[len(names) > 1]}" for why, names in groups.items()]
    unshared = not shape.portable and any("not share" in why[0] for why in groups)
    return "; ".join(parts) + "." * bool(parts) + SANDBOX * unshared


def _large_enough(shape: Shape, room: Room) -> Iterator[Column]:
    for column in room.columns.values():
        whole = Layout.of(column.layout.offer)
        allowed = not shape.on or column.traits.is_among(shape.on)
        if allowed and any(whole.slots(column.capacity, needs) for needs, _ in shape.nodes):
            yield column


def barrier(traits: Traits, shape: Shape) -> tuple[str, str] | None:
    """What no waiting would mend. How to say it of one worker, and of several."""
    if traits.owner not in (None, shape.user):
        return f"serves only {traits.owner}", f"serve only {traits.owner}"
    if shape.account.guest and not traits.takes_guests:
        return "lacks --run-as-user", "lack --run-as-user"
    if problem := traits.unusable.get(shape.account):
        return f"cannot run it ({problem})", f"cannot run it ({problem})"
    for folder in shape.folders:
        if traits.shares(shape.account, folder) is False:
            name = folder.decode(errors="backslashreplace")
            verb = "share" if name.startswith("/") else "have"
            return f"does not {verb} {name}", f"do not {verb} {name}"
    return None


def _obstacle(world: World, shape: Shape, column: Column, span: float) -> tuple[str, str] | None:
    worker, traits = world.roster.workers[column.worker], column.traits
    if reason := barrier(traits, shape):
        return reason
    if not worker.ready or (traits.closed and not column.booked):
        return _STATES[worker.state]
    if not traits.suits(shape):
        return "is being asked about its folder", "are being asked about its folder"
    if not mapper.most_nodes(shape, column, column.capacity):
        holders = "; ".join(worker.holders(worker.occupied))
        return f"has GPUs in use by hand ({holders})", f"have GPUs in use by hand ({holders})"
    if traits.until < world.now + span:
        late = "that ends too soon" if span < inf else "and it has no --time"
        return f"has a --lifetime {late}", f"have a --lifetime {late}"
    return None
