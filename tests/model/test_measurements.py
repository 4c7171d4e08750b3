from math import inf, nan

import pytest
from msgspec import ValidationError, msgpack

from headway.model.measurements import UNKNOWN, Figures, Measurements, average, total


@pytest.mark.parametrize("value", [nan, inf, -1])
def test_a_figure_that_would_spoil_a_sum_is_neither_sent_nor_taken(value):
    assert Figures.rounded(value, value, value, value) == UNKNOWN
    with pytest.raises(ValidationError):
        msgpack.decode(msgpack.encode(Figures(gpus=value)), type=Figures)


def test_each_figure_is_combined_over_those_that_know_it():
    short, long = Figures(cpus=4, gpus=1), Figures(cpus=0, memory=10)

    use = average([(Measurements(short, short, short), 1), (Measurements(long, long, long), 3)])

    assert use.mean == Figures(cpus=1, memory=10, gpus=1)
    assert use.peak == total([short, long]) == Figures(cpus=4, memory=10, gpus=1)
    assert use.now == Figures(cpus=2, memory=10, gpus=1)
    assert total([]) == average([]).mean == UNKNOWN
