import pytest

from headway.worker.devices.readings import GpuProcess, GpuReading, Origin
from headway.worker.processes.gpu_use import attribute

OWN = GpuProcess(10, memory=3, busy=0.25)
CHILD = GpuProcess(11, memory=1, busy=0.25)
NEIGHBOUR = GpuProcess(20, memory=50, busy=0.125)
CONTAINER = GpuProcess(30, memory=7, origin=Origin.CONTAINER)
OF_THE_HOST = GpuProcess(40, memory=9, origin=Origin.UNSEEN)
NAMELESS = GpuProcess(0, memory=9, origin=Origin.UNSEEN)


@pytest.mark.parametrize(
    ("processes", "alone", "shared"),
    [
        ((OWN, CHILD, NEIGHBOUR), (0.75, 4, 4), (0.5, 4, 4)),
        ((OWN, OWN), (0.75, 3, 3), (0.25, 3, 3)),
        ((NEIGHBOUR,), (0, 0, 0), (0, 0, 0)),
        ((CONTAINER,), (0.75, 7, 0), (None, None, 0)),
        ((OWN, NAMELESS), (0.75, 12, 3), (0.25, 3, 3)),
        ((OF_THE_HOST,), (0.75, 9, 0), (None, None, 0)),
        ((OWN, OF_THE_HOST), (0.75, 12, 0), (None, None, 0)),  # Its id may match by chance.
        ((OWN, NEIGHBOUR, OF_THE_HOST), (0.75, 12, 3), (0.25, 3, 3)),
        ((GpuProcess(10),), (0.75, 100, 0), (None, None, 0)),
        ((), (0.75, 100, 0), (None, None, 0)),
    ],
)
def test_a_task_is_given_what_is_its_own_and_the_rest_only_if_it_is_alone(processes, alone, shared):
    reading = GpuReading(busy=0.75, memory=100, processes=processes)

    assert attribute(reading, {10, 11}, is_alone=True) == alone
    assert attribute(reading, {10, 11}, is_alone=False) == shared


def test_an_idle_gpu_is_used_by_nobody_and_one_without_a_reading_is_unknown():
    assert attribute(GpuReading(0.0, 100, ()), {10}, is_alone=True) == (0, 0, 0)
    assert attribute(GpuReading(), {10}, is_alone=True) == (None, None, 0)
