"""Workers under a bad NVIDIA driver, and on AMD's GPUs."""

import os

from pynvml import (
    NVML_ERROR_GPU_IS_LOST,
    NVML_ERROR_LIB_RM_VERSION_MISMATCH,
    NVML_ERROR_NO_PERMISSION,
)

from tests.end_to_end.driver import UNTIL_RELEASED, until
from tests.stand_ins.nvml import EVERY_CALL, HANG, Process


def worker(headway):
    return headway.json("worker", "list")["workers"][0]


def test_gpus_are_offered_as_their_faults_are_mended_and_no_task_is_lost(fresh, nvml):
    fresh.env |= nvml.env
    nvml.driver(fail={"Init": NVML_ERROR_LIB_RM_VERSION_MISMATCH})
    nvml.gpu(0, fail={"GetHandle": NVML_ERROR_NO_PERMISSION})
    script = f"echo $CUDA_VISIBLE_DEVICES >> gpus; echo $$ >> pids; {UNTIL_RELEASED}"
    fresh("server", "start", "--cpus", 4, "--name", "w")
    jobs = [fresh.shell(script)]
    fresh.pids(1)
    until(lambda: "w: GPUs cannot be found: NVIDIA's driver" in fresh("worker", "list").stdout)
    assert "Problem GPUs cannot be found: NVIDIA's driver" in fresh("server", "status").stdout

    nvml.driver()
    error = "GPU 0 is not offered: the worker's account may not use it"
    until(lambda: worker(fresh)["gpu_errors"] == [error] and worker(fresh)["gpus"])
    jobs += [fresh.shell(script, "--gpus", 1) for _ in range(2)]
    fresh.pids(2)

    nvml.gpu(0)
    fresh.pids(3)
    fresh.release()
    fresh("wait", *jobs)
    assert fresh.lines("gpus") == ["", nvml.uuid(1), nvml.uuid(0)]
    assert worker(fresh)["gpu_errors"] == []


def test_the_very_first_request_for_a_gpu_is_told_of_a_bad_driver(fresh, nvml):
    fresh.env |= nvml.env
    nvml.driver(fail={"Init": NVML_ERROR_LIB_RM_VERSION_MISMATCH})

    refusal = fresh("run", "--gpus", 1, "true", code=125).stderr

    assert "GPUs cannot be found: NVIDIA's driver" in refusal


def test_each_gpu_is_judged_alone(fresh, nvml):
    fresh.env |= nvml.env
    nvml.install(5)
    nvml.gpu(0, Process(os.getpid(), 300 << 20, draws=True), os.getppid(), name="RTX 4090")
    fresh("server", "start", "--name", "w", "--gpu-ignore", os.getppid())
    pid = worker(fresh)["pid"]

    nvml.gpu(1, 0)
    nvml.gpu(2, 2**32 - 1)
    nvml.gpu(3, fail={EVERY_CALL: NVML_ERROR_GPU_IS_LOST})
    nvml.gpu(4, mig=True, fail={"Processes": NVML_ERROR_NO_PERMISSION})

    holders = [None, "process 0", "process 4294967295", "a fault: the driver has lost it", None]
    until(lambda: [gpu["holder"] for gpu in worker(fresh)["gpus"]] == holders)
    until(lambda: "GPU 4 is not watched: it is in MIG mode" in fresh("worker", "list").stdout)
    chosen = fresh("run", "--gpus", 1, "--gpu-model", 4090, "printenv", "CUDA_VISIBLE_DEVICES")
    assert (chosen.stdout, worker(fresh)["pid"]) == ("0\n", pid)


def test_tasks_run_and_the_worker_restarts_while_the_driver_hangs(fresh, nvml):
    fresh.env |= nvml.env
    nvml.gpu(0, fail={"Processes": HANG})
    fresh("server", "start", "--name", "w", "--gpu-memory", "20G")

    fresh("worker", "restart", "w")
    variables = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "TF_FORCE_GPU_ALLOW_GROWTH")

    assert fresh("run", "--gpus", 0.25, "printenv", *variables).stdout == "0.2\ntrue\n"
    shell = fresh("shell", "--gpus", 0.5, "--time", "1h", "printenv", *variables)
    assert shell.stdout == "0.45\ntrue\n"


def test_amd_gpus_are_chosen_by_rocrs_variable(fresh):
    fresh("server", "start", "--name", "w", env={"ROCR_VISIBLE_DEVICES": "2"})
    fresh.env["HIP_VISIBLE_DEVICES"] = "5"
    show = ("printenv", *(f"{x}_VISIBLE_DEVICES" for x in ("ROCR", "HIP", "CUDA")))

    assert fresh("run", "--gpus", 1, *show).stdout == "2\n0\n0\n"
    assert fresh("run", *show).stdout == "\n\n\n"
    assert fresh("shell", "--gpus", 1, "--time", "1h", *show).stdout == "2\n0\n0\n"
    overridden = fresh("run", "--gpus", 1, "--env", "ROCR_VISIBLE_DEVICES=0", *show)
    assert overridden.stdout == "2\n0\n0\n"
    assert "Headway sets ROCR_VISIBLE_DEVICES" in overridden.stderr
    assert "w: GPU 2 is not watched" in fresh("worker", "list").stdout
