import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway.model.errors import BadInputError
from headway.model.indexes import Indexes

runs = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20), st.integers(1, 5)), min_size=1)


@given(runs)
def test_ranges_behave_like_the_sorted_set_that_they_name(runs):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in runs)
    expected = sorted({i for a, length, step in runs for i in range(a, a + length + 1, step)})

    indexes = Indexes.parse(text)

    assert list(indexes) == list(Indexes.parse(str(indexes))) == expected
    assert [indexes[indexes.position(index)] for index in expected] == expected
    for index in range(90):
        assert (index in indexes) == (index in expected)
        assert indexes.count_below(index) == sum(other < index for other in expected)


@pytest.mark.parametrize(
    ("text", "count"), [("1-900000:2, 1-900000:3", 600_000), ("1-900000,1-900000", 900_000)]
)
def test_overlapping_ranges_within_the_limit_can_be_stored_and_read_again(text, count):
    assert len(Indexes.parse(Indexes.normalise(text))) == count


def test_an_explicit_list_is_kept_as_ranges():
    assert (
        str(Indexes.of([*range(1_000), *range(2_000, 3_000, 5), 7_777])) == "0-999,2000-2995:5,7777"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5-1", "backwards"),
        ("1-5:0", "step of 0"),
        ("1-100%4", "--max-parallel"),
        ("1,,2", "not an index"),
        ("1-1000001,7", "overlap, which is allowed up to 1,000,000"),
        ("0-10000000", "limit for one job is 10,000,000"),
        ("1-999999999999999", "limit for one job"),
    ],
)
def test_a_bad_array_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadInputError, match=cause):
        Indexes.parse(text)


@given(st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)))
def test_a_union_has_the_indexes_of_both(some, more):
    union = Indexes.of(some).union(more)

    assert [*union] == [x for x in range(41) if x in union] == sorted(some | more)


@given(st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)))
def test_a_difference_has_the_other_indexes(some, dropped, more):
    rest = Indexes.of(some).difference(some & dropped)

    assert [*rest] == [x for x in range(41) if x in rest] == sorted(some - dropped)
    assert [*rest.union(more)] == sorted(some - dropped | more)
