"""Putting a request's nodes on workers, in what is free. Every kind of lease is packed here."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from heapq import heapreplace
from itertools import chain
from math import inf

from headway.core.calendar.availability import Availability, Vector
from headway.core.calendar.gpu_waste import GpuWaste, gpu_waste
from headway.core.calendar.layout import Layout, cpus_in
from headway.core.calendar.leases import Place, Places
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.calendar.vacancies import Vacancies
from headway.core.policies import Host, HostPolicy
from headway.model.resources import Needs, Shape

MAX_STARTS_TRIED = 20_000

View = Callable[[WorkerTimeline], Availability]
"""What is to count as available on a timeline."""


def as_free(timeline: WorkerTimeline) -> Availability:
    return timeline.free


def largest_first(shape: Shape) -> list[tuple[Needs, int]]:
    """A node's size is the sum of its amounts, each as a share of the request's largest."""
    if len(shape.nodes) == 1:
        return list(shape.nodes)
    amounts = [needs.amounts() for needs, _ in shape.nodes]
    most = {kind: max(other.get(kind, 0) for other in amounts) for a in amounts for kind in a}
    return sorted(
        shape.nodes, key=lambda node: -sum(n / most[k] for k, n in node[0].amounts().items())
    )


def most_nodes(shape: Shape, timeline: WorkerTimeline, free: Vector) -> int:
    """A bound on how many of a request's nodes fit here. It is exact if they are all alike."""
    if len(shape.nodes) == 1:
        needs, count = shape.nodes[0]
        return min(timeline.layout.slots(free, needs), count if shape.stacks else 1)
    slots = sum(min(timeline.layout.slots(free, needs), count) for needs, count in shape.nodes)
    return slots if shape.stacks else min(slots, 1)


def usable(timelines: Iterable[WorkerTimeline], shape: Shape) -> list[WorkerTimeline]:
    """The timelines that a request may use, and that would hold one of its nodes when idle."""
    known: dict[tuple[Layout, Vector], bool] = {}
    found = []
    for timeline in timelines:
        if not timeline.takes(shape):
            continue
        if (fits := known.get(key := (timeline.layout, timeline.capacity))) is None:
            slots = (timeline.layout.slots(timeline.capacity, needs) for needs, _ in shape.nodes)
            fits = known[key] = any(slots)
        if fits:
            found.append(timeline)
    if shape.prefer:
        found.sort(key=lambda timeline: timeline.traits.preference(shape))
    return found


def pack(shape: Shape, free_amounts: Iterable[tuple[WorkerTimeline, Vector]]) -> Places | None:
    """Fill each worker in turn with the largest nodes that fit in what it has free."""
    nodes = largest_first(shape)
    left, unplaced = [count for _, count in nodes], shape.count
    places = []
    for timeline, free in free_amounts:
        layout, total = timeline.layout, None
        spare = free
        for kind, (needs, _) in enumerate(nodes):
            most = left[kind] if shape.stacks else min(left[kind], 1)
            if count := min(most, layout.slots(spare, needs)):
                part = layout.sized(needs) if count == 1 else needs * count
                total = part if total is None else total + part
                spare -= layout.claim(spare, part)
                left[kind] -= count
                unplaced -= count
                if not shape.stacks:
                    break
        if total is not None:
            places.append(Place(timeline.worker, total, layout.pick_gpus(free, total)))
            if not unplaced:
                return tuple(places)
    return None


def ranked(
    policy: HostPolicy,
    shape: Shape,
    start: float,
    free_amounts: Collection[tuple[WorkerTimeline, Vector]],
    preempted: Container[WorkerTimeline] = (),
) -> list[tuple[WorkerTimeline, Vector]]:
    """Best first. Those that are too small may be left out.

    After the request's own preference, a part of a GPU goes where it splits no whole one. Then
    the policy decides, then the workers' priority, and last the waste of GPUs.
    """
    if len(free_amounts) == 1:
        return [*free_amounts]
    nodes = [needs for needs, _ in largest_first(shape)]
    hosts = []
    for timeline, free in free_amounts:
        layout = timeline.layout
        for needs in nodes:
            if layout.slots(free, needs):
                until = timeline.free.until(start, layout.claim(free, needs))
                share = cpus_in(free) / cpus_in(timeline.capacity)
                host = Host(timeline.name, timeline in preempted, until, share)
                traits, waste = timeline.traits, gpu_waste(timeline, free, needs)
                key = (
                    traits.preference(shape),
                    waste.splits_a_gpu,
                    policy(host),
                    -traits.priority,
                    waste,
                )
                hosts.append((key, timeline, free))
                break
    hosts.sort(key=lambda entry: entry[0])
    return [entry[1:] for entry in hosts]


def with_room_now(vacancies: Vacancies, shape: Shape) -> list[WorkerTimeline]:
    """The timelines where a node fits now, in the order in which they opened."""
    found: list[WorkerTimeline] = []
    for alike in vacancies.groups():
        first = next(iter(alike))
        if most_nodes(shape, first, first.free_now):
            found += alike
    return vacancies.in_order(found)


def least_wasteful_first(vacancies: Vacancies, needs: Needs) -> list[WorkerTimeline]:
    """The timelines where a task fits now. Of equals, the one that opened first goes first."""
    by_waste: dict[GpuWaste, list[WorkerTimeline]] = {}
    for alike in vacancies.groups():
        first = next(iter(alike))
        if first.layout.slots(first.free_now, needs):
            by_waste.setdefault(gpu_waste(first, first.free_now, needs), []).extend(alike)
    return [*chain.from_iterable(vacancies.in_order(by_waste[x]) for x in sorted(by_waste))]


def earliest(
    view: View, timelines: Sequence[WorkerTimeline], shape: Shape, start: float, span: float
) -> tuple[float, Places]:
    """When and where a request first fits for a whole span. Infinity and nowhere if never."""
    if shape.count == 1:
        return _earliest_node(view, timelines, shape.nodes[0][0], start, span)
    # `room` has how many nodes fitted on each worker when it was last looked at. That can fall at
    # any time, but can rise only at a step of its timeline, which is when it is looked at again.
    room: dict[WorkerTimeline, int] = {}
    looks = [(start, number) for number in range(len(timelines))]
    total = 0

    def look(timeline: WorkerTimeline) -> Vector:
        nonlocal total
        free = view(timeline).least(start, start + span)
        total -= room.pop(timeline, 0)
        if nodes := most_nodes(shape, timeline, free):
            room[timeline], total = nodes, total + nodes
        return free

    for _ in range(MAX_STARTS_TRIED):
        if not looks or (start := looks[0][0]) == inf:
            break
        while looks[0][0] == start:
            timeline = timelines[number := looks[0][1]]
            look(timeline)
            heapreplace(looks, (view(timeline).next_change(start), number))
        if total >= shape.count:
            # The last to come free go first, which leaves those that are free sooner to others.
            free_amounts = [(timeline, look(timeline)) for timeline in [*room]]
            if places := pack(shape, reversed(free_amounts)):
                return start, places
    return inf, ()


def _earliest_node(
    view: View, timelines: Sequence[WorkerTimeline], needs: Needs, start: float, span: float
) -> tuple[float, Places]:
    best, where = inf, None
    for timeline in timelines:
        # No view has more than is reclaimable, and some are costly to work out.
        if (
            view is not as_free
            and timeline.layout.earliest(timeline.reclaimable, start, span, needs) >= best
        ):
            continue
        if (first := timeline.layout.earliest(view(timeline), start, span, needs)) < best:
            best, where = first, timeline
            if best == start:
                break
    if where is None:
        return inf, ()
    needs = where.layout.sized(needs)
    gpus = where.layout.pick_gpus(view(where).least(best, best + span), needs)
    return best, (Place(where.worker, needs, gpus),)
