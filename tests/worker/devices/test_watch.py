"""The watch, with a real monitor, the real binding and a stand-in for the library."""

import os
import select
import subprocess
import time
from contextlib import ExitStack, closing

import psutil
import pynvml
import pytest

from headway.model.messages import GpuProblems, Grant, Recall, Terms
from headway.model.options import WorkerOptions
from headway.model.resources import Needs, Offer
from headway.worker.devices.grant_gate import PATIENCE_SECONDS, GrantGate
from headway.worker.devices.readings import GpuProcess, GpuReading, Origin
from headway.worker.devices.survey import NO_ANSWER
from headway.worker.devices.watch import POLL_SECONDS, SILENT_SECONDS, GpuWatch
from headway.worker.state.router_events import ConnectionLost, ServerFrame
from tests.end_to_end.driver import until
from tests.stand_ins.nvml import CRASH, EVERY_CALL, HANG, NOT_AVAILABLE, G, Process, build

STRANGER = os.getppid()
M = 1 << 20


class Loop:
    """It drives a watch, whose tasks descend from `roots`, on a clock that skips every wait."""

    def __init__(self, poller, ids, options):
        self.poller = poller
        self.watch = GpuWatch(Offer(1, 1, tuple(ids)), options, poller)
        self.in_use = ()
        self.roots = [os.getpid()]
        self.now = time.monotonic()

    def turn(self):
        ready = [descriptor for descriptor, _ in self.poller.poll(0.01)]
        self.watch.exchange(ready, self.now, self.in_use, self.roots)

    def poll(self, awaited=None):
        """Go on to the next poll, and wait for the answers of these GPUs, or of all."""
        self.now += POLL_SECONDS
        self.turn()
        inquiry = self.watch.inquiry
        until(
            lambda: self.turn() or all(inquiry.owed_since(x) > self.now for x in awaited or [None])
        )
        return self.watch

    def poll_until(self, condition):
        until(lambda: condition(self.poll()))

    def holders(self):
        return {id: holder.text for id, holder in self.poll().holders.items()}


@pytest.fixture
def watching(nvml):
    with ExitStack() as stack:

        def start(ids="01", **options):
            loop = Loop(stack.enter_context(select.epoll()), ids, WorkerOptions(**options))
            stack.enter_context(closing(loop.watch.inquiry))
            return loop

        yield start


@pytest.fixture
def task():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


@pytest.fixture
def container():
    """A process in a pid namespace of its own."""
    command = ["unshare", "--user", "--pid", "--fork", "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("pid namespaces cannot be made here")
        yield psutil.Process(process.pid).children()[0].pid


def named(pid):
    process = psutil.Process(pid)
    return f"process {pid} ({process.name()}) of {process.username()}"


@pytest.mark.parametrize("id", ["1", "GPU-1a", "MIG-7"])
def test_a_process_is_named_with_its_account(nvml, watching, id):
    nvml.gpu(1, STRANGER)
    nvml.gpu(5, STRANGER, uuid="MIG-7", mig=True)

    ((gpu, holder),) = watching(["0", id]).poll().holders.items()

    assert (gpu, holder.text) == (id, named(STRANGER))
    assert holder.accounts == (psutil.Process(STRANGER).username(),)


def test_a_task_counts_only_on_a_gpu_that_was_not_given_out(nvml, watching, task):
    nvml.gpu(0, task)
    nvml.gpu(1, task)
    loop = watching()
    loop.in_use = {"0"}

    assert loop.holders() == {"1": named(task)}
    nvml.gpu(0, task, STRANGER)
    assert loop.holders()["0"] == named(STRANGER)


@pytest.mark.parametrize("pid", [0, 2**22 + 1, 2**32 - 1])
def test_a_process_that_cannot_be_seen_holds_only_a_gpu_that_runs_no_task(nvml, watching, pid):
    for index in range(2):
        nvml.gpu(index, pid)
    loop = watching()
    loop.in_use = {"0"}

    assert loop.holders() == {"1": f"process {pid}"}
    assert loop.watch.take_readings()["0"].processes[0].origin is Origin.UNSEEN


def test_a_graphics_client_holds_a_gpu_only_if_it_computes_and_is_large(nvml, watching):
    nvml.install(3)
    nvml.gpu(
        0, Process(STRANGER, 300 * M, draws=True), Process(1, 4 * G, computes=False, draws=True)
    )
    nvml.gpu(1, Process(STRANGER, 4 * G, draws=True))
    nvml.gpu(2, Process(STRANGER, 300 * M))

    assert sorted(watching("012").holders()) == ["1", "2"]


def test_programs_and_ids_can_be_ignored(nvml, watching, task):
    nvml.gpu(0, task, 0)
    nvml.gpu(1, task, STRANGER)

    assert watching(gpu_ignore=("ca?", "0")).holders() == {"1": named(STRANGER)}


def test_a_container_is_a_tasks_unless_it_was_there_first(nvml, watching, container, task):
    loop = watching()
    loop.roots = [task]
    nvml.gpu(1, container)
    loop.poll()

    loop.in_use = {"0", "1"}
    nvml.gpu(0, container)

    assert loop.holders() == {"1": named(container)}
    origins = {id: x.processes[0].origin for id, x in loop.watch.take_readings().items()}
    assert origins == {"0": Origin.CONTAINER, "1": Origin.HOST}


@pytest.mark.parametrize("flags", [(), ("-DOLD_DRIVER",)])
def test_readings_come_once_for_each_poll(nvml, watching, task, flags, tmp_path, monkeypatch):
    if flags:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(build(tmp_path, *flags)))
    nvml.gpu(0, Process(task, 3 * G, busy=40), Process(STRANGER, NOT_AVAILABLE))
    nvml.gpu(1, Process(task, G, busy=10), fail={"ProcessUtil": pynvml.NVML_ERROR_NOT_SUPPORTED})

    watch = watching().poll()

    assert watch.take_readings() == {
        "0": GpuReading(0.4, 3 * G, (GpuProcess(task, 3 * G, 0.4), GpuProcess(STRANGER, None, 0))),
        "1": GpuReading(0.1, G, (GpuProcess(task, G, None),)),
    }
    assert watch.take_readings() == {}


@pytest.mark.parametrize("call", [EVERY_CALL, "Processes"])
def test_a_lost_gpu_is_withheld_until_it_is_back(nvml, watching, call):
    loop = watching(["GPU-0a", "GPU-1a"])
    loop.poll()

    nvml.gpu(0, fail={call: pynvml.NVML_ERROR_GPU_IS_LOST})
    assert loop.holders() == {"GPU-0a": "a fault: the driver has lost it"}
    assert (list(loop.holders()), loop.watch.problems) == (["GPU-0a"], GpuProblems())

    nvml.gpu(0)
    assert loop.holders() == {}


def test_a_gpu_that_the_driver_no_longer_lists_is_withheld(nvml, watching):
    loop = watching()
    nvml.gpu(1, fail={EVERY_CALL: pynvml.NVML_ERROR_GPU_IS_LOST})
    loop.poll()

    nvml.install(1)

    until(lambda: loop.holders() == {"1": "a fault: the driver no longer lists it"})


def test_a_gpu_that_cannot_be_watched_says_why_and_is_not_withheld(nvml, watching):
    nvml.gpu(0, mig=True, fail={"Processes": pynvml.NVML_ERROR_NO_PERMISSION})
    nvml.gpu(1, fail={"Processes": pynvml.NVML_ERROR_NOT_SUPPORTED})

    watch = watching("012").poll()

    assert watch.holders == {}
    assert watch.problems.unwatched == {
        "0": "it is in MIG mode, in which the driver does not list its processes",
        "1": 'the driver does not list its processes: NVML says "Not Supported"',
        "2": "the driver does not know it",
    }


def test_while_the_driver_cannot_tell_a_gpu_is_withheld_until_its_holder_exits(nvml, watching):
    loop = watching()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        nvml.gpu(0, process.pid)
        held = loop.holders()
        nvml.gpu(0, fail={"Processes": pynvml.NVML_ERROR_UNKNOWN})

        assert loop.holders() == held != {}
    assert loop.holders() == {}


def test_a_gpu_that_hangs_hides_no_other(nvml, watching):
    loop = watching()
    loop.poll()
    nvml.gpu(0, fail={"Processes": HANG})
    nvml.gpu(1, STRANGER)

    for _ in range(int(SILENT_SECONDS / POLL_SECONDS) + 1):
        watch = loop.poll(awaited="1")
    assert (list(watch.holders), list(watch.take_readings())) == (["1"], ["1"])
    assert watch.problems.unwatched == {"0": NO_ANSWER}

    nvml.gpu(0)
    assert loop.poll().problems == GpuProblems()


def test_a_monitor_that_crashes_is_replaced(nvml, watching):
    loop = watching()
    loop.poll()

    nvml.gpu(0, fail={"Processes": CRASH})
    assert "has crashed" in loop.poll().problems.unwatched["1"]

    nvml.gpu(0, STRANGER)
    loop.poll_until(lambda watch: watch.holders and watch.problems == GpuProblems())


def test_gpus_are_found_once_their_faults_are_mended(nvml, watching):
    nvml.driver(fail={"Init": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH})
    loop = watching(ids=())
    (error,) = loop.poll().problems.errors
    assert error.startswith("GPUs cannot be found: NVIDIA's driver and its library have different")

    nvml.gpu(1, fail={"GetHandle": pynvml.NVML_ERROR_NO_PERMISSION})
    nvml.driver()
    loop.poll_until(lambda watch: watch.possible_offer.gpus == ("0",))
    assert loop.watch.problems.errors == (
        "GPU 1 is not offered: the worker's account may not use it",
    )


def test_a_fault_of_a_gpu_that_is_not_the_workers_is_no_problem(nvml, watching):
    nvml.gpu(1, fail={EVERY_CALL: pynvml.NVML_ERROR_GPU_IS_LOST})

    assert watching("0", visible_gpus="0").poll().problems == GpuProblems()
    assert not watching((), gpus=0).watch


def frame_granting(gpu):
    terms = Terms(1, 1, Needs(gpus=1), width=1, gpus=(gpu,), time=None, grace=0)
    return ServerFrame([Grant(terms, ((0, 1),))], server_now=0.0)


def test_a_grant_waits_for_a_fresh_look_and_later_orders_wait_behind_it(nvml, watching):
    loop = watching()
    gate = GrantGate(loop.poll().inquiry)
    frames = [frame_granting("0"), ServerFrame([Recall(1)], server_now=0.0)]
    nvml.gpu(0, STRANGER)

    came = time.monotonic()
    assert gate.let_through(frames, came) == []

    passed = until(lambda: loop.turn() or gate.let_through([], came))
    assert (passed, list(loop.watch.holders)) == (frames, ["0"])


def test_only_the_first_grant_waits_for_a_gpu_that_hangs(nvml, watching):
    gate = GrantGate(watching().poll().inquiry)
    nvml.gpu(0, fail={"Processes": HANG})
    frame = frame_granting("0")
    came = float(int(time.monotonic()) + 1)
    late = came + PATIENCE_SECONDS

    assert (gate.let_through([frame], came), gate.next_wake()) == ([], late)
    assert gate.let_through([frame], late) == [ServerFrame(frame.orders, PATIENCE_SECONDS), frame]


def test_no_order_is_held_beyond_its_session(nvml, watching):
    gate = GrantGate(watching().poll().inquiry)
    events = [frame_granting("0"), ConnectionLost()]

    assert gate.let_through(events, time.monotonic()) == events
