from itertools import combinations

from headway.server.views.calendar_chart import CPU_PIXELS, GPU_PIXELS, calendar_chart


def drawn(cluster):
    shown = calendar_chart(cluster.queries)
    items = [shown.items[bar.item] for bar in shown.bars]
    return [
        (item.id, item.kind, bar.start, bar.end, bar.top, bar.height)
        for item, bar in zip(items, shown.bars, strict=True)
    ]


def test_the_tasks_of_a_sweep_share_a_bar(cluster):
    cluster.add_worker(cpus=64)
    cluster.submit(at=10, tasks=1000, time=3600)

    assert drawn(cluster) == [("1", "running", 10, 3610, 1, CPU_PIXELS - 2)]


def test_a_pause_for_a_booking_is_drawn_and_no_two_bars_overlap(cluster):
    cluster.add_worker(cpus=2, gpus=2)
    cluster.submit(at=10, cpus=2, gpus=1)
    cluster.book(cpus=1, gpus=1, start=100, end=200)

    bars = drawn(cluster)

    on_gpus = sorted(bar[:4] for bar in bars if bar[4] >= CPU_PIXELS)
    assert on_gpus == [
        ("1", "paused", 100, 200),
        ("1", "planned", 200, None),
        ("1", "running", 10, 100),
        ("b1", "booked", 100, 200),
    ]
    for a, b in combinations(bars, 2):
        in_time = a[2] < (b[3] or 1e9) and b[2] < (a[3] or 1e9)
        assert not (in_time and a[4] < b[4] + b[5] and b[4] < a[4] + a[5])


def test_work_in_a_booking_is_drawn_on_top_of_it(cluster):
    cluster.add_worker(cpus=4)
    cluster.submit(at=1, cpus=2, time=500)
    booking = cluster.book(at=5, cpus=2, start=5, end=200)
    cluster.submit(in_=booking, time=50)

    _, seat, inner = sorted(drawn(cluster), key=lambda bar: (bar[4], -bar[5]))

    assert (seat[0], inner[0], inner[4], inner[5]) == ("b1", "2", seat[4], seat[5] / 2)
    assert drawn(cluster)[-1] == inner


def test_parts_of_a_gpu_are_stacked_in_its_row(cluster):
    cluster.add_worker(cpus=4, gpus=1)
    cluster.submit(at=1, gpus=0.25, tasks=2)
    cluster.submit(at=2, gpus=0.5)

    on_gpu = [(bar[0], *bar[4:]) for bar in drawn(cluster) if bar[4] >= CPU_PIXELS]

    half = GPU_PIXELS / 2
    assert on_gpu == [("1", CPU_PIXELS, half), ("2", CPU_PIXELS + half, half)]
    assert [bar.part for bar in calendar_chart(cluster.queries).bars] == [None, None, 0.5, 0.5]
