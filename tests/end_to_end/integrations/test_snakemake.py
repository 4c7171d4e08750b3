"""Real Snakemake, with the executor that is installed beside Headway."""

import ast
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.end_to_end.driver import COMMAND, alive

PROJECT = Path(__file__).parents[3]
SNAKEMAKE = [Path(COMMAND).with_name("snakemake"), "--executor", "headway", "--jobs", "9"]
FAILING = """
rule all:
    input: "broken", "huge"
rule broken:
    output: "broken"
    shell: "echo no such gen''ome >&2; exit 3"
rule huge:
    output: "huge"
    resources: gpu=64
    shell: "touch {output}"
"""
MEMORY = """
rule plain:
    input: "each"
    output: touch("plain")
    shell: "true"
rule each:
    output: touch("each")
    threads: 2
    resources: mem_mb_per_cpu=700, mem_mb=100
    shell: "true"
"""
PARTS = """
rule rounded:
    input: "quarter"
    output: touch("rounded")
    resources: gpu=0.25, gpu_model="a100"
    shell: "true"
rule quarter:
    output: "quarter"
    resources: gpu="0.25"
    shell: "echo $CUDA_VISIBLE_DEVICES > {output}"
"""
SLOW_TO_START = """
import threading
from snakemake_executor_plugin_headway import Executor

checked, check, finish = threading.Event(), Executor.check_active_jobs, Executor.__post_init__

async def check_and_tell(self, jobs):
    try:
        async for job in check(self, jobs):
            yield job
    finally:
        checked.set()

Executor.check_active_jobs = check_and_tell
Executor.__post_init__ = lambda self: checked.wait() and finish(self)

rule one:
    output: "one"
    shell: "touch {output}"
"""
ENDLESS = """
rule all:
    input: expand("out/{n}", n=range(3))
rule wait:
    output: "out/{n}"
    threads: 2
    shell: "echo $$ >> pids; sleep 600"
"""


@pytest.fixture
def snakemake(headway):
    started = []

    def start(snakefile, *options):
        (headway.folder / "Snakefile").write_text(snakefile)
        env = headway.env | {"XDG_CACHE_HOME": str(headway.folder), "SECRET": "hunter2"}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen([*SNAKEMAKE, *options], cwd=headway.folder, env=env, **output)
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
            print(process.communicate()[0])


def test_a_workflow_fans_out_and_in_with_its_needs(headway, snakemake):
    process = snakemake(
        (PROJECT / "examples/Snakefile").read_text(), "--config", "gpus=1", "--envvars", "SECRET"
    )
    said = process.communicate()[0]

    assert process.returncode == 0, said
    assert headway.lines("results/all.txt") == [f"seed {n} had 2 CPUs and GPU 0" for n in (1, 2)]
    *fits, summary = jobs = [headway.json("show", x["id"]) for x in headway.json("jobs")[-3:]]
    assert sorted(job["name"] for job in jobs) == ["fit seed=1", "fit seed=2", "summary"]
    assert {(x["cpus"], x["memory"], x["gpus"], x["time"]) for x in fits} == {(2, 1 << 30, 1, 600)}
    assert (summary["cpus"], summary["gpus"], summary["time"]) == (1, 0, None)
    assert "hunter2" not in headway("show", f"{summary['id']}.1", "--json").stdout


def test_the_first_check_of_jobs_may_come_before_the_executor_is_set_up(headway, snakemake):
    process = snakemake(SLOW_TO_START)
    said = process.communicate()[0]

    assert process.returncode == 0, said
    assert (headway.folder / "one").exists()


def test_a_part_of_a_gpu_is_written_in_quotes(headway, snakemake):
    process = snakemake(PARTS)
    said = process.communicate()[0]

    assert process.returncode == 0, said
    jobs = [headway.json("show", x["id"]) for x in headway.json("jobs")[-2:]]
    assert {job["name"]: job["gpus"] for job in jobs} == {"quarter": 0.25, "rounded": 0}
    assert headway.lines("quarter") == ["0"]
    assert "rounded gets no GPU" in said


def test_memory_may_be_given_for_each_cpu_and_has_no_default(headway, snakemake):
    process = snakemake(MEMORY)
    said = process.communicate()[0]

    assert process.returncode == 0, said
    jobs = [headway.json("show", x["id"]) for x in headway.json("jobs")[-2:]]
    assert {job["name"]: job["memory"] for job in jobs} == {"each": 1_400_000_000, "plain": None}


def test_a_failure_comes_with_its_log_and_a_refusal_with_its_cause(headway, snakemake):
    process = snakemake(FAILING, "--keep-going", "--show-failed-logs")
    said = process.communicate()[0]

    job = headway.json("show", "last")["id"]
    assert process.returncode == 1
    assert f"Headway's job {job} failed on bench1" in said
    assert "no such genome" in said
    assert "Headway refused it: A task needs 64 GPUs" in said


def test_ctrl_c_cancels_running_and_waiting_jobs(headway, snakemake):
    process = snakemake(ENDLESS)
    (pid,) = headway.pids(1)

    for _ in range(20):
        process.send_signal(signal.SIGINT)
        time.sleep(0.002)
    process.communicate()
    jobs = [job["id"] for job in headway.json("jobs")[-3:]]
    headway("wait", *jobs, code=1)

    assert [headway.state(job) for job in jobs] == ["cancelled"] * 3
    assert not alive(pid)


def test_it_imports_nothing_of_headway_but_its_public_names():
    import headway

    source = (PROJECT / "src/snakemake_executor_plugin_headway/__init__.py").read_text()
    nodes = [*ast.walk(ast.parse(source))]

    used = {
        x.attr for x in nodes if isinstance(x, ast.Attribute) and ast.unparse(x.value) == "headway"
    }
    assert "Client" in used <= set(headway.__all__)
    assert not [
        x for x in nodes if isinstance(x, ast.ImportFrom) and x.module.startswith("headway")
    ]
