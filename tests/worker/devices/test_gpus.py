import importlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from headway.worker.devices.gpus import GpuWatch

STRANGER = os.getppid()


@pytest.fixture
def on_gpu(tmp_path, monkeypatch):
    importlib.import_module("pynvml")
    monkeypatch.delitem(sys.modules, "pynvml")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "stand_ins")
    monkeypatch.setenv("STAND_IN_NVML", str(tmp_path))
    return lambda gpu, *pids: (tmp_path / str(gpu)).write_text(" ".join(map(str, pids)))


@pytest.fixture
def task():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


@pytest.mark.parametrize("id", ["1", "GPU-1a"])
def test_a_process_is_named_with_its_account(on_gpu, id):
    on_gpu(1, STRANGER)
    process = psutil.Process(STRANGER)

    ((gpu, holder),) = GpuWatch(["0", id]).poll((), [os.getpid()]).items()

    assert (gpu, holder.accounts) == (id, (process.username(),))
    assert holder.text == f"process {STRANGER} ({process.name()}) of {process.username()}"


def test_a_task_counts_only_on_a_gpu_that_was_not_given_out(on_gpu, task):
    on_gpu(0, task)
    on_gpu(1, task)

    assert list(GpuWatch("01").poll({"0"}, [os.getpid()])) == ["1"]


def test_a_stranger_beside_a_task_is_still_found(on_gpu, task):
    on_gpu(0, task, STRANGER)

    assert GpuWatch("0").poll({"0"}, [os.getpid()])["0"].text.startswith(f"process {STRANGER} ")


def test_a_process_that_cannot_be_seen_holds_only_a_gpu_that_runs_no_task(on_gpu):
    on_gpu(0, 2**22 + 1)
    watch = GpuWatch("0")

    assert (watch.poll((), [os.getpid()])["0"].text, watch.poll({"0"}, [os.getpid()])) == (
        f"process {2**22 + 1}",
        {},
    )


def test_a_lost_gpu_is_withheld_and_one_that_cannot_tell_is_not(on_gpu):
    on_gpu(0, -15)
    on_gpu(1, -3)

    assert {id: x.text for id, x in GpuWatch("01").poll((), [os.getpid()]).items()} == {
        "0": "a fault: the driver has lost it"
    }


def test_a_gpu_stays_withheld_while_the_driver_cannot_tell(on_gpu):
    on_gpu(0, STRANGER)
    watch = GpuWatch("0")
    held = watch.poll((), [os.getpid()])
    on_gpu(0, -999)

    assert watch.poll((), [os.getpid()]) == held != {}


def test_gpus_that_the_driver_does_not_know_are_not_watched(on_gpu):
    assert not GpuWatch(["2", "GPU-other"])
