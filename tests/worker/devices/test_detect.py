import os
import subprocess

import pytest

from headway.worker.devices.detect import detect_cpus, detect_memory
from headway.worker.processes import trees


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root / "proc"


def test_a_version_2_limit_above_the_process_counts(tmp_path):
    proc = lay_out(
        tmp_path,
        {
            "proc/cgroup": "0::/user.slice/job\n",
            "proc/mountinfo": f"30 20 0:26 / {tmp_path}/cg rw shared:4 - cgroup2 cgroup2 rw\n",
            "cg/user.slice/job/cpu.max": "max 100000\n",
            "cg/user.slice/job/memory.max": "max\n",
            "cg/user.slice/cpu.max": "150000 100000\n",
            "cg/user.slice/memory.max": "1048576\n",
        },
    )

    assert (detect_cpus(proc), detect_memory(proc)) == (1, 1 << 20)


def test_version_1_limits_are_found_inside_a_container(tmp_path):
    proc = lay_out(
        tmp_path,
        {
            "proc/cgroup": "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n",
            "proc/mountinfo": f"1 0 0:1 /docker/x {tmp_path}/m ro - cgroup cgroup rw,memory\n"
            f"2 0 0:2 /docker/x {tmp_path}/c ro - cgroup cgroup rw,cpu,cpuacct\n",
            "m/memory.limit_in_bytes": "2097152\n",
            "c/cpu.cfs_quota_us": "50000\n",
            "c/cpu.cfs_period_us": "100000\n",
        },
    )

    assert (detect_cpus(proc), detect_memory(proc)) == (1, 2 << 20)


def test_without_cgroups_the_affinity_counts(tmp_path):
    assert detect_cpus(tmp_path) == len(os.sched_getaffinity(0))


@pytest.mark.parametrize("listed", {False, trees._KERNEL_LISTS_CHILDREN})
def test_descendants_are_found_whether_or_not_the_kernel_lists_children(monkeypatch, listed):
    monkeypatch.setattr(trees, "_KERNEL_LISTS_CHILDREN", listed)
    script = "(echo ready; read _; :); :"
    with subprocess.Popen(
        script, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as shell:
        shell.stdout.readline()

        assert len(trees.with_descendants([shell.pid], trees.child_lister())) == 2
