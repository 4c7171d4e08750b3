from math import inf

from hypothesis import given
from hypothesis import strategies as st

from headway.core.planning.timeline import Timeline

CAPACITY = (8, 8)
HORIZON = 30
spans = st.lists(
    st.tuples(
        st.integers(0, 15),
        st.one_of(st.integers(1, 10), st.just(inf)),
        st.tuples(st.integers(0, 3), st.integers(0, 3)),
    ),
    max_size=8,
)


def filled(spans):
    timeline = Timeline(CAPACITY)
    for start, length, amounts in spans:
        timeline.take(start, start + length, amounts)
    return timeline


def naive_least(spans, start, end):
    return tuple(
        min(
            total - sum(amounts[kind] for at, length, amounts in spans if at <= time < at + length)
            for time in range(start, end)
        )
        for kind, total in enumerate(CAPACITY)
    )


@given(spans, st.integers(0, 20), st.integers(1, 10))
def test_least_agrees_with_counting_second_by_second(spans, start, length):
    assert filled(spans).least(start, start + length) == naive_least(spans, start, start + length)


@given(spans, st.integers(1, 10), st.integers(1, 8))
def test_earliest_agrees_with_trying_every_second(spans, length, need):
    fits = (t for t in range(HORIZON) if naive_least(spans, t, t + length)[0] >= need)

    found = filled(spans).earliest(0, length, lambda free: free[0] >= need)

    assert max(found, 0) == next(fits, inf)


@given(spans, st.randoms())
def test_giving_everything_back_leaves_no_trace(spans, random):
    timeline = filled(spans)
    random.shuffle(spans)

    for start, length, amounts in spans:
        timeline.give(start, start + length, amounts)

    assert (timeline.times, timeline.free) == ([-inf], [CAPACITY])
