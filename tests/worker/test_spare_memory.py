from math import inf

from headway.model.messages import SpareMemory
from headway.worker.devices.detect import available_memory
from headway.worker.spare_memory import SpareMemoryWatch

MB = 1 << 20


def cgroup(folder, **files):
    folder.mkdir()
    for name, content in files.items():
        (folder / f"memory.{name}").write_text(content)
    return folder


def test_the_tightest_cgroup_counts_without_the_pages_of_files(tmp_path):
    unlimited = cgroup(tmp_path / "a", max="max\n", stat="anon 5\n")
    second = cgroup(tmp_path / "b", max="1000\n", stat="anon 300\nfile 600\nshmem 100\n")
    first = cgroup(tmp_path / "c", limit_in_bytes="900\n", stat="rss 1\ntotal_rss 800\n")

    assert available_memory([unlimited, second]) == 600
    assert available_memory([unlimited, second, first]) == 100


def test_only_a_marked_change_is_reported_and_a_shortage_again_and_again():
    watch = SpareMemoryWatch(offered=200 * MB)
    held = [(0, 0), (1, 10), (2, 100), (3, 195), (4, 195), (5, 195), (6, 189)]

    reports = [watch.measure(megabytes * MB, now) for now, megabytes in held]

    spare = [190, None, 90, 0, None, 0, 1]
    assert reports == [None if x is None else SpareMemory(x * MB) for x in spare]


def test_a_worker_without_tasks_does_not_wake_to_measure():
    watch = SpareMemoryWatch(offered=MB)

    assert [watch.is_due(now, has_tasks=True) for now in (0, 1)] == [False, True]
    assert (watch.is_due(2, has_tasks=False), watch.next_wake()) == (False, inf)
