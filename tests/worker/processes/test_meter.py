from headway.model.measurements import UNKNOWN, Figures
from headway.worker.processes.meter import STALE_SECONDS, Meter


def test_a_mean_weighs_each_sample_by_the_time_that_it_stands_for():
    meter = Meter(100)
    for now, cpu_seconds, memory, busy in [(101, 2, 400, 1.0), (104, 2, 100, 0.0)]:
        meter.add_cpu_time(cpu_seconds, now)
        meter.add_memory(memory, now)
        meter.add_gpus(busy, 2 * memory, now)

    use = meter.so_far(104)

    assert use.now == Figures(0, 100, 0, 200)
    assert use.mean == Figures(0.5, 175, 0.25, 350)
    assert use.peak == Figures(2, 400, 1, 800)


def test_a_pause_lowers_no_mean_and_shows_as_no_cpu_use():
    meter = Meter(0)
    meter.add_cpu_time(10, 10)
    meter.add_gpus(1.0, 5, 10)
    meter.pause(10)
    meter.add_gpus(0.0, 5, 500)

    assert not meter.wants_cpu_time(500)
    assert meter.so_far(500).now == Figures(cpus=0, gpus=0, gpu_memory=5)

    meter.resume(500)
    meter.add_reaped(20)
    assert meter.at_end(510).mean == Figures(cpus=1, gpus=1, gpu_memory=5)


def test_of_a_task_too_short_to_be_sampled_only_the_mean_cpu_use_is_known():
    meter = Meter(0)
    meter.add_reaped(0.01)

    use = meter.at_end(0.02)

    assert (use.mean, use.peak, use.now) == (Figures(cpus=0.5), UNKNOWN, UNKNOWN)


def test_a_process_that_one_sample_misses_makes_no_peak():
    meter = Meter(0)
    for now, cpu_seconds in [(100, 100), (101, 0), (102, 102), (103, 103)]:
        meter.add_cpu_time(cpu_seconds, now)

    use = meter.so_far(103)

    assert (use.now.cpus, use.mean.cpus, use.peak.cpus) == (1, 1, 1)


def test_what_is_not_known_for_a_while_counts_as_nothing_and_never_as_zero():
    meter = Meter(0)
    meter.add_gpus(0.8, 7, 2)
    assert meter.so_far(2 + STALE_SECONDS).now == UNKNOWN

    meter.add_gpus(None, None, 50)

    assert (meter.so_far(50).now, meter.so_far(50).mean) == (UNKNOWN, Figures(None, None, 0.8, 7))
