"""dask-jobqueue, Parsl and Snakemake's Slurm plug-in. Of Nextflow, only its commands are run."""

import json
import re

import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, until
from tests.end_to_end.front import SECONDS

pytestmark = pytest.mark.timeout(900)

DASK = """
import json, os
from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    cluster = SLURMCluster(
        cores=1, memory="1GB", log_directory="logs", nanny=False, death_timeout=600,
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host 127.0.0.1", "--no-dashboard", "--dashboard-address 127.0.0.1:0"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        total = client.submit(sum, client.map(lambda x: x * x, range(100))).result()
        jobs = client.run(lambda: int(os.environ["SLURM_JOB_ID"]))
        print(json.dumps([total, sorted(jobs.values())]))
"""

PARSL = """
import json
import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider

@parsl.python_app
def square(x):
    import os, pathlib, time
    pathlib.Path(f"on-{os.environ['HEADWAY_WORKER']}").touch()
    while len([*pathlib.Path().glob("on-*")]) < 2:
        time.sleep(0.05)
    return x * x, os.environ["HEADWAY_WORKER"]

provider = SlurmProvider(nodes_per_block=2, launcher=SrunLauncher(), cmd_timeout=120)
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
    squares, workers = zip(*[future.result() for future in [*map(square, range(10))]])
    states = [status.state.name for status in provider.status(list(provider.resources))]
    print(json.dumps([sum(squares), sorted(set(workers)), states]))
"""

SNAKEFILE = """
rule all:
    input: "total", "never"

rule part:
    output: "part{n}"
    threads: 2
    resources: mem_mb=1000, runtime=30
    shell: "echo $(({wildcards.n} * SLURM_CPUS_PER_TASK)) $SLURM_STEP_ID > {output}"

rule total:
    input: "part3"
    output: "total"
    localrule: True
    shell: "awk '{{ print $1 + 1 }}' {input} > {output}"

rule broken:
    output: "never"
    resources: slurm_account="lab"
    shell: "exit 3"
"""

# The directives are Nextflow's. Like its wrapper, this one leaves its exit code in a file.
NEXTFLOW_TASK = """\
#!/bin/bash
#SBATCH -J nf-step_({name})
#SBATCH -o {folder}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 2
#SBATCH -t 00:30:00
#SBATCH --mem 1024M
#SBATCH -p main
{more}
trap 'echo $? > .exitcode' EXIT
trap 'kill $pid' TERM INT USR2
({command}) &
pid=$!
echo started
wait $pid
"""


def test_dask_jobqueue_starts_workers_computes_and_cancels_them(front):
    front.write("cluster.py", DASK)
    total, jobs = json.loads(front.sh("python cluster.py").stdout)
    assert (total, len(set(jobs))) == (328350, 2)
    assert {front.ended(front.client.job(job)) for job in jobs} <= {"cancelled", "succeeded"}


def test_parsl_fills_a_block_of_two_whole_nodes_through_srun(front):
    front.write("flow.py", PARSL)
    result = json.loads(front.sh("python flow.py").stdout)
    assert result == [285, ["far", "head"], ["RUNNING"]]
    assert front.ended(front.client.job("last")) == "cancelled"


def test_snakemake_runs_rules_as_jobs_and_notices_one_that_fails(front):
    front.write("Snakefile", SNAKEFILE)
    before = len(front.client.jobs())
    often = "--seconds-between-status-checks 1 --slurm-init-seconds-before-status-checks 1"
    said = front.sh(f"snakemake --executor slurm --jobs 2 --keep-going {often}", code=1).stderr
    assert (front.lines("part3"), front.lines("total")) == (["6 0"], ["7"])
    jobs = {job.state: job.id for job in front.client.jobs()[before:]}
    assert sorted(jobs) == ["failed", "succeeded"]
    assert f"SLURM-job '{jobs['failed']}' failed, SLURM status is: 'FAILED'" in said


def test_a_replay_of_nextflows_commands(front):
    def submit(name, command, more=""):
        folder = front.folder / name
        folder.mkdir()
        text = NEXTFLOW_TASK.format(name=name, folder=folder, command=command, more=more)
        (folder / ".command.run").write_text(text)
        said = front.sh(f"cd {name}; sbatch .command.run").stdout
        return re.fullmatch(r"Submitted batch job (\d+)\n", said)[1]

    def states(*ids, options="-p main -u $(id -un)"):
        rows = front.sh(f"squeue --noheader -o '%i %t' -t all {options}").stdout.splitlines()
        found = dict(re.split(r"\s+", row) for row in rows)
        return [found.get(id) for id in ids]

    good, bad = submit("good", "echo $SLURM_CPUS_PER_TASK"), submit("bad", "exit 3")
    array = submit("array", "touch ran$SLURM_ARRAY_TASK_ID", "#SBATCH --array 0-1")
    slow, warned = submit("slow", UNTIL_RELEASED), submit("warned", UNTIL_RELEASED)
    ids = (good, bad, f"{array}_0", f"{array}_1", slow, warned)
    until(lambda: states(*ids) == ["CD", "F", "CD", "CD", "R", "R"], SECONDS)
    until(lambda: front.lines("slow/.command.log") and front.lines("warned/.command.log"))

    front.sh(f"scancel {slow} {good}")
    front.sh(f"scancel --batch --signal USR2 {warned}")
    until(lambda: states(good, slow, warned, options="--only-job-state") == ["CD", "CA", "F"])
    codes = [front.lines(f"{name}/.exitcode") for name in ("good", "bad", "slow", "warned")]
    assert codes == [["0"], ["3"], ["143"], ["140"]]
    assert sorted(front.lines("good/.command.log")) == ["2", "started"]
    assert sorted(path.name for path in front.folder.glob("array/ran*")) == ["ran0", "ran1"]
