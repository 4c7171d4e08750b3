"""How srun lays out a step within a job. Counts and refusals are as seen on Slurm 22.05."""

import os
import re
import shlex
import subprocess
import threading
from pathlib import Path

import pytest

from headway_slurm.errors import SlurmError
from headway_slurm.getopt import parse
from headway_slurm.options import SHARED
from headway_slurm.srun import events, layout, multi_prog, pmi, shape
from headway_slurm.srun.allocation import Allocation, Node, Task
from headway_slurm.srun.options import SRUN, inherited
from headway_slurm.srun.output import Sink, Writer
from headway_slurm.srun.programs import ledger
from headway_slurm.srun.supervisor import exit_code

TWO_BY_TWO = {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "2", "SLURM_JOB_NUM_NODES": "2"}


def job(nodes=3, cpus=4, gpus=0, megabytes=0):
    nodes = [Node(f"10.0.0.{x}", f"n{x}", cpus, gpus) for x in range(1, nodes + 1)]
    return Allocation(Task(None, 1, 1, 7), nodes, bool(gpus), megabytes, {})


def values(line, allocation, env=None):
    env = {"SLURM_JOB_NUM_NODES": str(len(allocation.nodes))} | (env or {})
    return shape.step_values(inherited(env), parse(shlex.split(line), SRUN).last())


def shares(line, allocation, env=None, taken=()):
    wanted = shape.of(values(line, allocation, env), allocation)
    return layout.place(wanted, layout.rooms(allocation, taken), allocation.gpus)


def tasks(line, allocation, env=None):
    found = shares(line, allocation, env)
    return found and {share.node: share.tasks for share in found}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {0: 1, 1: 1, 2: 1}),
        ("-n2", {0: 1, 1: 1}),
        ("-n5", {0: 2, 1: 2, 2: 1}),
        ("-N2 -n3", {0: 2, 1: 1}),
        ("-n13", None),
        ("-n13 -O", {0: 5, 1: 4, 2: 4}),
        ("-c2", {0: 2, 1: 2, 2: 2}),
        ("-c9 -n1", None),
        ("--ntasks-per-node=2 -N1", {0: 2}),
        ("-w n2", {0: 1, 1: 1, 2: 1}),
        ("-w n2 -n1", {1: 1}),
        ("-w n3,10.0.0.2 -n2", {1: 1, 2: 1}),
        ("-x n1,other -N1 -n1", {1: 1}),
        ("-r1 -N2", {1: 1, 2: 1}),
    ],
)
def test_a_step_in_a_job_of_three_whole_nodes(line, expected):
    assert tasks(line, job()) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {0: 2, 1: 2}),
        ("-n1", {0: 1}),
        ("-N1", {0: 4}),
        ("-n5", {0: 3, 1: 2}),
        ("--ntasks-per-node=1", {0: 2, 1: 2}),
    ],
)
def test_a_step_inherits_the_tasks_of_its_job(line, expected):
    assert tasks(line, job(2), TWO_BY_TWO) == expected


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("-N4", "Only allocated 3 nodes asked for 4"),
        ("-x n1", "Only allocated 2 nodes asked for 3"),
        ("-w zz", "zz is not one of the job's nodes"),
        ("-w n1 -x n1", "Are required nodes explicitly excluded"),
        ("-w n[1-2] -N1", "more nodes than permitted"),
        ("-r5 -N1", "Invalid --relative"),
        ("-r1 -w n1", "not allowed with -w"),
        ("--gpus-per-task=1", "job doesn't have GRES"),
        ("-m plane=2", "--distribution=plane=2 is not supported"),
        ("--bcast", "--bcast is not supported"),
    ],
)
def test_what_a_job_cannot_give_is_refused(line, complaint):
    with pytest.raises(SlurmError, match=complaint):
        shares(line, job())


@pytest.mark.parametrize(
    ("line", "nodes"),
    [
        ("-n1", [0, 1]),
        ("-n1 --exact --gres=none", [0, 0, 0, 0, 1, 1, 1, 1]),
        ("-n1 --exclusive", [0, 1]),
        ("-n1 -c3 --gres=none", [0, 1]),
        ("-n1 --exact --gpus=1", [0, 0, 1, 1]),
        ("-n1 --exact --gres=none --mem=300", [0, 0, 0, 1, 1, 1]),
        ("-n1 --exact --gpus=1 -w n2", [1, 1]),
    ],
)
def test_how_many_equal_steps_run_at_once_and_where(line, nodes):
    allocation, taken = job(2, gpus=2, megabytes=1000), []
    while found := shares(line, allocation, {"SLURM_MEM_PER_NODE": "1000"}, taken):
        taken += found
    assert [share.node for share in taken] == nodes
    gpus = [(share.node, gpu) for share in taken for gpu in share.gpus]
    assert len(gpus) == len(set(gpus))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-n2", [[0, 1, 2, 3]] * 2),
        ("-n2 --gres=gpu:2", [[0, 1]] * 2),
        ("-n2 --gres=none", [[], []]),
        ("-n2 --gpus-per-task=2", [[0, 1], [2, 3]]),
        ("-n2 --gpus-per-task=1 --gpu-bind=none", [[0, 1]] * 2),
        ("--gpus=2 --ntasks-per-gpu=2", [[0], [0], [1], [1]]),
        ("-n4 --gpu-bind=verbose,map_gpu:3*2,1", [[3], [3], [1], [3]]),
        ("-n2 --gpu-bind=mask_gpu:0x3,c", [[0, 1], [2, 3]]),
    ],
)
def test_the_gpus_that_each_task_sees(line, expected):
    allocation = job(1, gpus=4)
    given = values(line, allocation)
    each = shape.of(given, allocation).gpus_per_task
    seats = layout.seats(shares(line, allocation), cyclic=False)
    assert [layout.visible_gpus(seat, given, each) for seat in seats] == expected


@pytest.mark.parametrize(
    ("cyclic", "expected"),
    [(False, "(vector,(0,2,2),(2,1,1))"), (True, "(vector,(0,3,1),(0,2,1))")],
)
def test_mpi_is_told_which_ranks_share_a_node(cyclic, expected):
    assert pmi.process_mapping(layout.seats(shares("-n5", job()), cyclic)) == expected


@pytest.mark.parametrize(
    ("codes", "expected"), [([], 0), ([1, 3, 2], 3), ([200, -15], 143), ([-9, -11], 139)]
)
def test_a_signal_outranks_an_exit_code(codes, expected):
    assert exit_code(codes) == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("0 a\n", "no record for task id 1"), ("0-2 a\n", "Line 1"), ("0-1 a\n1 b\n", "Line 2")],
)
def test_each_task_needs_exactly_one_program(tmp_path, text, complaint):
    (tmp_path / "conf").write_text(text)
    with pytest.raises(SlurmError, match=complaint):
        multi_prog.commands(tmp_path / "conf", [], 2)


@pytest.mark.parametrize(
    ("buffered", "expected"),
    [(True, b"0: a\n1: x\n0: bc\n0: \n0: d\n"), (False, b"0: a\n0: b1: x\nc\n0: \n0: d\n")],
)
def test_labels_begin_each_line(buffered, expected):
    reading, writing = os.pipe()
    sink = Sink(writing, threading.Lock())
    first, second = Writer(sink, b"0: ", buffered), Writer(sink, b"1: ", buffered)
    first.write(b"a\nb")
    second.write(b"x\n")
    first.write(b"c\n\nd")
    first.finish()
    second.finish()
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert pipe.read() == expected


def test_the_ledgers_of_attempts_that_are_over_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "_PARENTS", [str(tmp_path)])
    folder = tmp_path / f"headway-srun-{os.geteuid()}"
    folder.mkdir(0o700)
    for attempt in range(100):
        (folder / f"old_{attempt}").touch()
    monkeypatch.setenv("HEADWAY_MARK", "new/1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/bin/sh"], env={"HEADWAY_MARK": "old/7"}, **pipes) as shell:
        shell.stdin.write(b"echo started\n")
        shell.stdin.flush()
        shell.stdout.readline()
        assert ledger.Ledger().look() == (0, {})
    assert sorted(path.name for path in folder.iterdir()) == ["new_1", "old_7"]


@pytest.mark.parametrize(
    ("title", "belongs"),
    [
        ("Honoured", lambda option: not (option.label or option.refusal)),
        ("Only labels", lambda option: option.label),
        ("Refused", lambda option: option.refusal),
    ],
)
def test_the_page_lists_every_option_of_its_own(title, belongs):
    page = (Path(__file__).parents[2] / "docs/slurm.md").read_text().partition("## srun")[2]
    row = re.search(rf"(?m)^\| {title} \|(.*)", page)[1]
    own = sorted(option.name for option in SRUN if option not in SHARED and belongs(option))
    assert re.findall(r"--([a-z0-9-]+)", row) == own


def test_headways_sigterm_is_known_even_if_it_ends_the_script_during_the_search(monkeypatch):
    with subprocess.Popen(["true"]) as script:
        pass
    parents = iter([script.pid, os.getpid()])
    monkeypatch.setattr(os, "getppid", lambda: next(parents))
    monkeypatch.setenv("HEADWAY_MARK", "of the job")
    assert events._is_above_job(os.getpid())
