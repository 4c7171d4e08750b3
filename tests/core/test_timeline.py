"""The timeline and packing, against a model that counts second by second."""

from math import inf

from hypothesis import given
from hypothesis import strategies as st

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Place
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.traits import Traits
from headway.model.gpus import ANY_WHOLE_GPU, Allocation
from headway.model.messages import Profile
from headway.model.resources import Needs, Offer, Shape

OFFER = Offer(cpus=4, memory=4, gpus=("0", "1"))
WORKERS = "abc"
HORIZON = 40

needs = st.builds(Needs, st.integers(1, 4), st.integers(0, 4), st.integers(0, 2))
entries = st.lists(
    st.tuples(
        st.sampled_from(WORKERS),
        st.integers(0, 15),
        st.one_of(st.integers(1, 10), st.just(inf)),
        needs,
        st.permutations(OFFER.gpus),
    ),
    max_size=14,
)


class Model:
    """A calendar, and beside it what is free on each worker in each second."""

    def __init__(self, entries):
        self.calendar = Calendar()
        self.seconds = {}
        for worker in WORKERS:
            profile = Profile(worker, worker, worker, 0, OFFER)
            self.calendar.add_worker(profile, Traits(profile))
            self.seconds[worker] = [(4, 4, set(OFFER.gpus))] * HORIZON
        for worker, start, length, wanted, gpus in entries:
            self.add(
                Place(worker, wanted, tuple(map(Allocation, gpus[: wanted.gpus]))),
                start,
                start + length,
            )

    def add(self, place, start, end):
        if self.fits(place, start, end):
            self.calendar.reserve((place,), RunSchedule.continuous(start, end), booking=1)
            for second in range(start, min(end, HORIZON)):
                cpus, memory, gpus = self.seconds[place.worker][second]
                left = (cpus - place.needs.cpus, memory - place.needs.memory)
                self.seconds[place.worker][second] = (*left, gpus - set(place.gpus))

    def least(self, worker, start, end):
        cpus, memory, gpus = zip(*self.seconds[worker][start : min(end, HORIZON)], strict=True)
        return min(cpus), min(memory), set.intersection(*gpus)

    def fits(self, place, start, end):
        cpus, memory, gpus = self.least(place.worker, start, end)
        enough = cpus >= place.needs.cpus and memory >= place.needs.memory
        return enough and len(gpus) >= place.needs.gpus and gpus >= set(place.gpus)

    def lines(self):
        timelines = self.calendar.timelines.values()
        return [(list(timeline.free.times), list(timeline.free.amounts)) for timeline in timelines]


@given(entries, st.integers(0, 20), st.integers(1, 10))
def test_what_is_free_agrees_with_the_model(entries, start, length):
    model = Model(entries)

    for worker, timeline in model.calendar.timelines.items():
        free = timeline.free.least(start, start + length)
        amounts = timeline.layout.amounts(free)
        gpus = {each.device for each in timeline.layout.gpus_with_room(free, ANY_WHOLE_GPU)}
        found = (amounts["cpus"], amounts["memory"], gpus)
        assert found == model.least(worker, start, start + length)


@given(entries, needs, st.integers(1, 3), st.integers(1, 10))
def test_the_earliest_start_agrees_with_trying_every_second(entries, wanted, nodes, length):
    model = Model(entries)
    timelines = list(model.calendar.timelines.values())

    start, places = packing.earliest(
        packing.as_free, timelines, Shape(((wanted, nodes),)), 0, length
    )

    def fitting(time):
        return sum(model.fits(Place(worker, wanted), time, time + length) for worker in WORKERS)

    assert start == next((time for time in range(30) if fitting(time) >= nodes), inf)
    assert len({place.worker for place in places}) == (nodes if start < inf else 0)
    assert all(model.fits(place, int(start), int(start) + length) for place in places)


@given(entries, st.randoms())
def test_giving_everything_back_leaves_no_trace(entries, random):
    model = Model(entries)
    reservations = list(model.calendar.reservations.values())
    random.shuffle(reservations)

    for reservation in reservations:
        model.calendar.release(reservation)

    assert model.lines() == Model([]).lines()


@given(entries)
def test_a_trial_that_is_not_kept_undoes_the_kept_trials_within_it(entries):
    model = Model(entries)
    calendar, before, reservations = (
        model.calendar,
        model.lines(),
        dict(model.calendar.reservations),
    )

    with calendar.trial():
        with calendar.trial() as inner:
            for reservation in reservations.values():
                calendar.release(reservation)
            calendar.reserve((Place("a", Needs(4)),), RunSchedule.continuous(0, 99), booking=2)
            inner.kept = True
        assert len(calendar.reservations) == 1

    assert (model.lines(), calendar.reservations) == (before, reservations)


def test_the_largest_nodes_are_packed_first():
    calendar = Model([]).calendar
    shape = Shape(((Needs(cpus=1), 3), (Needs(cpus=3), 3)), stacks=True)

    places = packing.pack(
        shape, [(timeline, timeline.capacity) for timeline in calendar.timelines.values()]
    )

    assert [place.needs.cpus for place in places] == [4, 4, 4]
