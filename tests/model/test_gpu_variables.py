import pytest

from headway.model.environment import part_limits, visible_devices, visible_to_rocm
from headway.model.gpus import GpuNeeds, GpuSpec

G = 1 << 30
JAX = "XLA_PYTHON_CLIENT_MEM_FRACTION"


@pytest.mark.parametrize(
    ("part", "memory", "fraction"),
    [
        (GpuNeeds(share=250), 40 * G, "0.225"),
        (GpuNeeds(share=125, memory=10 * G), 80 * G, "0.1125"),
        (GpuNeeds(share=25), 40 * G, "0.0125"),
        (GpuNeeds(share=500), 0, "0.375"),
    ],
)
def test_jax_takes_its_part_less_room_for_its_context(part, memory, fraction):
    limits = part_limits({}, part, GpuSpec(memory=memory))

    assert limits == {JAX: fraction, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


@pytest.mark.parametrize("name", [JAX, "XLA_CLIENT_MEM_FRACTION"])
def test_a_users_own_fraction_stands_under_either_name(name):
    assert JAX not in part_limits({name: "0.1"}, GpuNeeds(share=250), GpuSpec(memory=G))


def test_a_whole_gpu_has_no_limits():
    assert part_limits({}, GpuNeeds(memory=G), GpuSpec(memory=40 * G)) == {}


@pytest.mark.parametrize("gpus", [(), ("2",), ("1", "0"), ("3", "GPU-deadbeef")])
def test_rocms_variables_together_leave_the_tasks_gpus(gpus):
    assert visible_to_rocm(visible_devices(gpus, rocm=True)) == ",".join(gpus)
