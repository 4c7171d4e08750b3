"""submitit, and Hydra through it. They choose Slurm because they find `srun`."""

import json

import pytest

from tests.end_to_end.driver import until
from tests.end_to_end.front import SECONDS

pytestmark = pytest.mark.timeout(900)

COUNTER = """
import json, os, pathlib, time
import submitit

class Counter(submitit.helpers.Checkpointable):
    def __init__(self):
        self.total, self.done, self.attempts = 0, 0, []

    def __call__(self, last):
        self.attempts.append((os.environ.get("SLURM_RESTART_COUNT"), self.done))
        while self.done < last:
            self.done += 1
            self.total += self.done
            if self.done == 40:
                pathlib.Path("halfway").write_text(submitit.JobEnvironment().job_id)
                time.sleep(900)
        return self.total, self.attempts

executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=30, mem_gb=1, slurm_partition="main")
job = executor.submit(Counter(), 100)
print(json.dumps([executor.cluster, job.job_id, job.result()]))
"""

MAP = """
import json, os
import submitit

def place():
    env = submitit.JobEnvironment()
    print("task", env.global_rank)
    worker = os.environ["HEADWAY_WORKER"]
    return env.global_rank, env.local_rank, env.node, len(env.hostnames), worker

executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=30, slurm_array_parallelism=2)
quotients = executor.map_array(lambda x: 12 // x, [3, 0, 4])
executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=1)
wide = executor.submit(place)
errors = [job.exception() for job in quotients]
print(json.dumps({
    "ids": [job.job_id for job in quotients],
    "quotients": [str(error) if error else job.result() for job, error in zip(quotients, errors)],
    "places": wide.results(),
    "log": wide.task(3).stdout(),
}))
"""

SWEEP = """
import os, pathlib
import hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base=None)
def main(config):
    folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
    (folder / "result").write_text(f"{config.x * config.y} {os.environ['SLURM_ARRAY_TASK_ID']}")

if __name__ == "__main__":
    main()
"""


def test_a_function_is_checkpointed_and_requeued_and_goes_on(front):
    front.write("counter.py", COUNTER)
    driver = front.background("exec python counter.py")
    (job,) = until(lambda: front.lines("halfway"), SECONDS)
    front.sh(f"scancel {job} --signal USR2")
    out, err = driver.communicate(timeout=SECONDS)
    assert driver.returncode == 0, err
    assert json.loads(out) == ["slurm", job, [5050, [[None, 0], ["1", 40]]]]
    assert front.ended(front.client.job(job)) == "succeeded"
    assert front.read(f"logs/{job}_0_log.out").count("Starting with JobEnvironment") == 2
    assert "Traceback" not in front.read(f"logs/{job}_0_log.err")


def test_a_map_with_a_failure_and_a_function_on_two_nodes(front):
    front.write("map.py", MAP)
    result = json.loads(front.sh("python map.py").stdout)
    assert [id.partition("_")[2] for id in result["ids"]] == ["0", "1", "2"]
    first, error, last = result["quotients"]
    assert (first, last) == (4, 3)
    assert "ZeroDivisionError" in error
    assert [place[:4] for place in result["places"]] == [[x, x % 2, x // 2, 2] for x in range(4)]
    assert sorted(place[4] for place in result["places"]) == ["far", "far", "head", "head"]
    assert "task 3\n" in result["log"]


def test_hydras_multirun(front):
    front.write("sweep.py", SWEEP)
    front.sh("python sweep.py -m hydra/launcher=submitit_slurm hydra.sweep.dir=runs +x=2,3 +y=5,7")
    results = [front.read(f"runs/{index}/result") for index in range(4)]
    assert results == ["10 0", "14 1", "15 2", "21 3"]
    assert front.ended(front.client.job("last")) == "succeeded"
