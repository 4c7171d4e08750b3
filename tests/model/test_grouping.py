import pytest

from headway.model.grouping import Axis, Grouping

# Of a grid of 2 by 3 by 4 settings.
GROUPINGS = [
    Grouping(),
    Grouping((Axis(12, 2),), (0, 1)),
    Grouping((Axis(4, 3),), (0, 1, 0)),
    Grouping((Axis(1, 4),), (0, 1, 2, 3)),
    Grouping((Axis(12, 2), Axis(1, 4)), (0, 0, 1, 2, 3, 1, 4, 0)),
    Grouping((Axis(4, 3), Axis(4, 1), Axis(1, 4)), tuple(range(12))),
    Grouping((Axis(1, 24), Axis(1, 1)), tuple(range(24))),
]


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_all_ways_to_read_a_grouping_agree(grouping):
    numbers = range(max(grouping.table) + 1)
    one_by_one = [grouping.group_at(position) for position in range(24)]

    assert grouping.spread([*grouping.table], 24) == one_by_one
    assert [*map(grouping.first_position, numbers)] == [*map(one_by_one.index, numbers)]


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_no_task_changes_group_along_a_free_axis(grouping):
    axis = grouping.longest_free_axis(24)
    for position in range(24):
        first = position - position // axis.stride % axis.size * axis.stride
        assert grouping.group_at(position) == grouping.group_at(first)
