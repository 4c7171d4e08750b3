import pytest
from pynvml import NVML_ERROR_GPU_IS_LOST, NVML_ERROR_LIB_RM_VERSION_MISMATCH

from headway.model.errors import BadInputError
from headway.model.gpus import GpuSpec
from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.worker.devices import choice, detect
from headway.worker.devices.detect import detect_resources
from headway.worker.devices.monitor import NO_LIBRARY, take_survey
from headway.worker.devices.survey import NO_ANSWER, Device, Driver, Survey
from tests.stand_ins.nvml import CRASH, EVERY_CALL, HANG, G

T4 = GpuSpec("T4", 16 * G)


def machine(states):
    """A letter for each GPU: it works (.), is lost (L) or is forbidden (F). None has no driver."""
    if states is None:
        return Survey(Driver(error=NO_LIBRARY))
    devices = [
        Device(str(index), uuid=f"GPU-{index}ab", spec=T4)
        if state == "."
        else Device(str(index), fault="a fault", is_forbidden=state == "F")
        for index, state in enumerate(states)
    ]
    return Survey(Driver(tuple(device.key for device in devices)), *devices)


@pytest.mark.parametrize(
    ("stated", "visible", "states", "expected"),
    [
        (None, None, None, ""),
        (None, None, "....", "0 1 2 3"),
        (None, "2,3", "....", "2 3"),
        (None, "2,3", None, "2 3"),
        (None, "1,7,2", "....", "1"),
        (None, "GPU-2a", "....", "GPU-2a"),
        (None, "GPU-none,1", "....", ""),
        (None, "", "....", ""),
        (None, "-1", "....", ""),
        (None, "NoDevFiles", None, ""),
        (None, "10000", None, ""),
        (1, "2,3", "....", "2"),
        (2, None, None, "0 1"),
        (0, None, "....", ""),
        (None, None, "..L", "0 1"),
        (None, None, ".L.", "GPU-0ab GPU-2ab"),
        (None, None, "F..", "GPU-1ab GPU-2ab"),
        (2, None, "L..", "GPU-1ab"),
        (None, "1,2", ".L.", "GPU-2ab"),
        (None, "0,1", "FF..", "GPU-2ab GPU-3ab"),
        (None, "GPU-0ab,GPU-1ab", "L.", "GPU-1ab"),
    ],
)
def test_which_gpus_are_offered(stated, visible, states, expected):
    options = WorkerOptions(gpus=stated, visible_gpus=visible)

    assert list(choice.choose_gpus(options, machine(states))) == expected.split()


@pytest.mark.parametrize(
    ("visible", "before", "after", "expected"),
    [
        (None, None, "..", "0 1"),
        (None, ".L", "..", "0 1"),
        (None, "..", ".L", "0 1"),
        (None, ".F.", "...", "GPU-0ab GPU-2ab GPU-1ab"),
        (None, ".LL", ".L.", "0"),
        ("1", "..", "..", "1"),
        ("0", "F.", "..", "GPU-1ab"),
        ("GPU-0a,GPU-1a", "L.", "..", "GPU-1a GPU-0a"),
    ],
)
def test_an_offer_only_ever_gains_gpus_that_it_may_have(visible, before, after, expected):
    options = WorkerOptions(visible_gpus=visible)
    offer = choice.with_gpus(Offer(1, 1), choice.choose_gpus(options, machine(before)))

    larger = choice.enlarge(offer, options, machine(after))

    assert list(larger.gpus) == expected.split()
    assert choice.enlarge(larger, options, machine(after)) == larger


def test_what_is_stated_goes_before_what_is_detected_then_or_later():
    options = WorkerOptions(gpus=3, gpu_memory=(1 * G, 2 * G, 3 * G))
    offer = choice.with_gpus(Offer(1, 1), choice.choose_gpus(options, machine(None)))
    specs = [GpuSpec("T4", size * G) for size in (1, 2, 3)]

    assert list(choice.enlarge(offer, options, machine("...")).gpu_specs.values()) == specs
    assert list(choice.choose_gpus(options, machine(".L.")).values()) == [specs[0], specs[2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (WorkerOptions(gpus=3, visible_gpus="2,3"), "CUDA_VISIBLE_DEVICES=2,3"),
        (WorkerOptions(gpus=3, visible_amd_gpus="2,3"), "ROCR_VISIBLE_DEVICES=2,3"),
        (WorkerOptions(gpus=3, gpu_model=("a", "b")), "2 values for 3 GPUs"),
        (WorkerOptions(gpu_memory=(G,)), "there are none. Add --gpus"),
    ],
)
def test_options_that_name_too_many_gpus_are_refused(monkeypatch, options, message):
    monkeypatch.setattr(detect, "has_library", lambda: False)
    monkeypatch.setattr(detect, "take_survey", lambda _: machine(None))

    with pytest.raises(BadInputError, match=message):
        detect_resources(options)


def test_each_gpu_has_its_own_model_and_memory_and_a_lost_one_hides_no_other(nvml):
    nvml.install(3)
    nvml.gpu(1, name="T4", memory=16 * G)
    nvml.gpu(2, fail={EVERY_CALL: NVML_ERROR_GPU_IS_LOST})

    offer = detect_resources(WorkerOptions(gpu_memory=(39 * G, 15 * G, G))).offer

    assert offer.gpu_specs == {
        "0": GpuSpec("NVIDIA A100-SXM4-40GB", 39 * G),
        "1": GpuSpec("T4", 15 * G),
    }


@pytest.mark.parametrize("code", [NVML_ERROR_LIB_RM_VERSION_MISMATCH, CRASH])
def test_a_bad_driver_refuses_no_options(nvml, code):
    nvml.driver(fail={"Init": code})

    assert detect_resources(WorkerOptions(gpu_model=("a", "b"))).offer.gpus == ()


def test_a_gpu_whose_list_of_processes_hangs_is_offered(nvml):
    nvml.gpu(0, fail={"Processes": HANG})

    assert detect_resources(WorkerOptions()).offer.gpus == ("0", "1")


def test_a_start_does_not_wait_for_a_driver_that_hangs(nvml):
    nvml.driver(fail={"Init": HANG})

    assert take_survey((), patience=0.3).error == NO_ANSWER


@pytest.mark.parametrize(
    ("has_nvidia", "env", "gpus", "rocm"),
    [
        (False, {"ROCR": "2,3"}, ("2", "3"), True),
        (False, {"ROCR": "2,3", "CUDA": "2,3"}, ("2", "3"), True),
        (False, {"ROCR": "2,3", "HIP": "1"}, ("3",), True),
        (False, {"ROCR": "2,3", "CUDA": "0"}, ("2",), True),
        (False, {"HIP": "1"}, ("1",), True),
        (False, {"ROCR": ""}, (), True),
        (True, {"ROCR": "1", "CUDA": "1"}, ("1",), False),
        (True, {"ROCR": ""}, ("0", "1"), False),
    ],
)
def test_rocms_variables_are_read(monkeypatch, has_nvidia, env, gpus, rocm):
    monkeypatch.setattr(detect, "has_library", lambda: has_nvidia)
    monkeypatch.setattr(detect, "take_survey", lambda _: machine(".."))
    for vendor, ids in env.items():
        monkeypatch.setenv(f"{vendor}_VISIBLE_DEVICES", ids)

    offer = detect_resources(WorkerOptions()).offer

    assert (offer.gpus, offer.rocm) == (gpus, rocm)
