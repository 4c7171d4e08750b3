from itertools import combinations

from headway.web import charts


def test_bars_cover_their_cpus_and_never_overlap():
    items = [[(0, 1, 0, 10)], [(0, 1, 0, 99)], [(0, 2, 0, 10)], [(0, 3, 10, 20), (1, 2, 10, 20)]]

    bars = charts.lay_out([4, 2], items)

    assert [sum(bar[4] for bar in bars if bar[0] == item) for item in range(4)] == [1, 1, 2, 5]
    for a, b in combinations(bars, 2):
        assert a[2] <= b[1] or b[2] <= a[1] or a[3] + a[4] <= b[3] or b[3] + b[4] <= a[3]


def test_use_is_averaged_over_each_span_of_time():
    assert charts.busy([(0, 5, 30, 0, 2), (1, 0, 40, 2, 1)], 0, 40, 4) == [2, 3, 3, 1]


def test_shares_count_an_edge_with_what_is_above_it():
    assert charts.shares([0, 1, 59, 60], [1, 60]) == [0.25, 0.5, 0.25]
