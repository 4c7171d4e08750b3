"""Mapping a request's nodes onto workers, in what is free. Every kind of lease is packed here."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from heapq import heapreplace
from math import inf

from headway.core.planning.calendar import Column
from headway.core.planning.layout import FIELD, Layout
from headway.core.planning.leases import Place
from headway.core.planning.policies import Host, HostPolicy
from headway.core.planning.timeline import Timeline, Vector
from headway.model.resources import Needs, Shape

MAX_STARTS_TRIED = 20_000

Places = tuple[Place, ...]
View = Callable[[Column], Timeline]
"""Which of a column's timelines to believe."""


def as_it_is(column: Column) -> Timeline:
    return column.timeline


def largest_first(shape: Shape) -> list[tuple[Needs, int]]:
    """A node's size is the sum of its amounts, each as a share of the request's largest."""
    if len(shape.nodes) == 1:
        return list(shape.nodes)
    amounts = [needs.amounts() for needs, _ in shape.nodes]
    most = {kind: max(other.get(kind, 0) for other in amounts) for a in amounts for kind in a}
    return sorted(
        shape.nodes, key=lambda node: -sum(n / most[k] for k, n in node[0].amounts().items())
    )


def most_nodes(shape: Shape, column: Column, free: Vector) -> int:
    """A bound on how many of a request's nodes fit here. It is exact if they are all alike."""
    if len(shape.nodes) == 1:
        needs, count = shape.nodes[0]
        return min(column.layout.slots(free, needs), count if shape.stacks else 1)
    slots = sum(min(column.layout.slots(free, needs), count) for needs, count in shape.nodes)
    return slots if shape.stacks else min(slots, 1)


def able(columns: Iterable[Column], shape: Shape) -> list[Column]:
    """The columns that a request may use, and that would hold one of its nodes when idle."""
    known: dict[tuple[Layout, Vector], bool] = {}
    found = []
    for column in columns:
        if not column.takes(shape):
            continue
        if (fits := known.get(key := (column.layout, column.capacity))) is None:
            slots = (column.layout.slots(column.capacity, needs) for needs, _ in shape.nodes)
            fits = known[key] = any(slots)
        if fits:
            found.append(column)
    return sorted(found, key=lambda column: column.traits.liking(shape)) if shape.prefer else found


def pack(shape: Shape, rooms: Iterable[tuple[Column, Vector]]) -> Places | None:
    """Fill each worker in turn with the largest nodes that fit in what it has free."""
    nodes = largest_first(shape)
    left, unplaced = [count for _, count in nodes], shape.count
    places = []
    for column, free in rooms:
        layout, total = column.layout, None
        spare = free
        for kind, (needs, _) in enumerate(nodes):
            if count := min(left[kind], layout.slots(spare, needs), left[kind] * shape.stacks or 1):
                part = needs if count == 1 else needs * count
                total = part if total is None else total + part
                spare -= layout.claim(spare, part)
                left[kind] -= count
                unplaced -= count
                if not shape.stacks:
                    break
        if total is not None:
            gpus = layout.gpus_in(free)[: total.gpus] if total.gpus else ()
            places.append(Place(column.worker, total, gpus))
            if not unplaced:
                return tuple(places)
    return None


def ranked(
    policy: HostPolicy,
    shape: Shape,
    start: float,
    rooms: Collection[tuple[Column, Vector]],
    preempted: Container[Column] = (),
) -> list[tuple[Column, Vector]]:
    """The rooms by `--prefer`, by the policy, and by priority. Those too small may be left out."""
    if len(rooms) == 1:
        return [*rooms]
    nodes = [needs for needs, _ in largest_first(shape)]
    hosts = []
    for column, free in rooms:
        layout = column.layout
        for needs in nodes:
            if layout.slots(free, needs):
                until = column.timeline.until(start, layout.claim(free, needs))
                share = (free & FIELD) / (column.capacity & FIELD)
                hosts.append((Host(column.name, column in preempted, until, share), column, free))
                break
    hosts.sort(key=lambda x: (x[1].traits.liking(shape), policy(x[0]), -x[1].traits.priority))
    return [entry[1:] for entry in hosts]


def earliest(
    view: View, columns: Sequence[Column], shape: Shape, start: float, span: float
) -> tuple[float, Places]:
    """When and where a request first fits for a whole span. Infinity and nowhere if never."""
    if shape.count == 1:
        return _earliest_node(view, columns, shape.nodes[0][0], start, span)
    # `room` has how many nodes each worker held when it was last looked at. More can fit only after
    # a step of its timeline, which is when it is looked at again; fewer, at any time.
    room: dict[Column, int] = {}
    looks = [(start, number) for number in range(len(columns))]
    total = 0

    def look(column: Column) -> Vector:
        nonlocal total
        free = view(column).least(start, start + span)
        total -= room.pop(column, 0)
        if nodes := most_nodes(shape, column, free):
            room[column], total = nodes, total + nodes
        return free

    for _ in range(MAX_STARTS_TRIED):
        if not looks or (start := looks[0][0]) == inf:
            break
        while looks[0][0] == start:
            column = columns[number := looks[0][1]]
            look(column)
            heapreplace(looks, (view(column).next_change(start), number))
        if total >= shape.count:
            # The last to come free go first, which leaves those that are free sooner to others.
            rooms = [(column, look(column)) for column in [*room]]
            if places := pack(shape, reversed(rooms)):
                return start, places
    return inf, ()


def _earliest_node(
    view: View, columns: Sequence[Column], needs: Needs, start: float, span: float
) -> tuple[float, Places]:
    best, where = inf, None
    for column in columns:
        # No view has more than the floor, and some are costly to work out.
        if (
            view is not as_it_is
            and column.layout.earliest(column.floor, start, span, needs) >= best
        ):
            continue
        if (first := column.layout.earliest(view(column), start, span, needs)) < best:
            best, where = first, column
            if best == start:
                break
    if where is None:
        return inf, ()
    gpus = where.layout.gpus_in(view(where).least(best, best + span)) if needs.gpus else ()
    return best, (Place(where.worker, needs, gpus[: needs.gpus]),)
