"""Parts of GPUs whose models and memory are stated, with real processes."""

from headway import Client
from tests.end_to_end.driver import UNTIL_RELEASED

LIMITS = 'echo "$XLA_PYTHON_CLIENT_MEM_FRACTION,$TF_FORCE_GPU_ALLOW_GROWTH"'


def test_each_task_of_a_sweep_tells_jax_its_part_of_the_gpu_that_it_got(fresh):
    fresh("server", "start", "--cpus", 4, "--gpus", 2, "--gpu-memory", "10G,20G")

    script = f"{LIMITS}; echo $$ > pid$HEADWAY_TASK_INDEX; {UNTIL_RELEASED}"
    job = fresh.shell(script, "--gpu-memory", "6G", "--array", "1-4")
    for index in range(1, 5):
        fresh.pids(1, f"pid{index}")
    fresh.release()
    fresh("wait", job)

    told = zip(fresh.tasks(job), fresh("logs", job).stdout.split(), strict=True)
    assert sorted((*task["gpus"], limits) for task, limits in told) == [
        ("0", "0.5,true"),
        *[("1", "0.25,true")] * 3,
    ]


def test_jax_and_tensorflow_are_left_alone_on_a_whole_gpu_or_if_the_user_has_chosen(fresh):
    fresh("server", "start", "--cpus", 1, "--gpus", 1)

    def told(*options):
        return fresh("run", *options, "--", "sh", "-c", LIMITS).stdout.strip()

    assert told("--gpus", 1) == ","
    assert told("--gpus", 0.5) == "0.375,true"
    assert told("--gpus", 0.5, "--env", "XLA_PYTHON_CLIENT_MEM_FRACTION=.9") == ".9,true"
    assert told("--gpus", 0.5, "--env", "XLA_CLIENT_MEM_FRACTION=.9") == ",true"
    assert told("--gpus", 0.5, "--env", "TF_FORCE_GPU_ALLOW_GROWTH=false") == "0.375,false"


def test_the_plan_adds_up_the_parts_of_a_sweep_from_python(fresh):
    fresh("server", "start", "--cpus", 4, "--gpus", 2)

    job = Client(home=fresh.home).submit(["sleep", "60"], gpus="1/3", array="1-4")

    assert "1.332 of GPU 0,1" in fresh("plan").stdout
    job.cancel()
