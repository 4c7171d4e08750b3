"""From sbatch's options to the terms of a job, on a roster that is made up."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path
from resource import RLIM_INFINITY, RLIMIT_NOFILE, RLIMIT_STACK
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway import HeadwayWarning
from headway_slurm import limits, prologue, script
from headway_slurm.errors import SlurmError, UsageError
from headway_slurm.getopt import flag, parse
from headway_slurm.options import SBATCH, describe
from headway_slurm.request import build
from headway_slurm.streams import Streams
from headway_slurm.values import merge
from tests.test_parsers import mutations

DOCS = Path(__file__).parents[2] / "docs" / "slurm.md"


def worker(name, *labels, cpus=4):
    return SimpleNamespace(
        name=name,
        host=f"host-{name}.lab",
        rack=None,
        labels=labels,
        cpus=cpus,
        memory=8 << 30,
        gpus=["0"],
        resources={"matlab": 2},
    )


WORKERS = [worker("n1", "gpu", "ssd"), worker("n2", "gpu"), worker("n3"), worker("n4", cpus=1)]


def values(line):
    return parse(shlex.split(line), SBATCH).last()


def client(workers=WORKERS, sites=()):
    return SimpleNamespace(
        workers=SimpleNamespace(list=lambda: SimpleNamespace(workers=workers)),
        sites=SimpleNamespace(list=lambda: sites),
        jobs=lambda **_: [],
        queue=lambda *_, **__: [],
        bookings=lambda **_: [],
    )


def request(line, *machines):
    return build(client(*machines), values(line), name="job")


@pytest.mark.parametrize(
    ("types", "notify", "occasions"),
    [
        ("END", True, []),
        ("fail,Time_Limit,unknown", False, ["failure", "time_limit"]),
        ("ALL", True, ["start", "failure", "skip", "requeue"]),
        ("BEGIN END", True, ["start"]),
        ("ALL NONE", None, None),
        ("END,NONE FAIL", False, ["failure"]),
    ],
)
def test_mail_types_add_up_to_the_occasions_for_a_message(types, notify, occasions):
    given = merge(("mail-type", each) for each in types.split())

    options = build(client(), given, name="job").options

    assert (options.get("notify"), options.get("notify_on")) == (notify, occasions)


@pytest.mark.parametrize("name", ["ARRAY_TASKS", "TIME_LIMIT_80"])
def test_a_mail_type_that_has_no_effect_is_warned_of(name):
    with pytest.warns(HeadwayWarning, match=f"{name} has no effect"):
        assert request(f"--mail-type END,{name}").options["notify"]


@pytest.mark.parametrize(
    ("line", "tasks", "cpus", "gpus", "megabytes"),
    [
        ("", [1], 1, 0, 0),
        ("-n 4 --mem-per-cpu 100", [4], 4, 0, 400),
        ("-n 6", [3, 3], 3, 0, 0),
        ("-n 12", [4, 4, 4], 4, 0, 0),
        ("-n 3 -c 3 --mem 1G", [1, 1, 1], 3, 0, 1024),
        ("-n 4 --mem-per-cpu 4G", [2, 2], 2, 0, 8192),
        ("-n 3 -N 2", [2, 1], 2, 0, 0),
        ("-N 2 -c 2", [1, 1], 2, 0, 0),
        ("-N 2-3", [1, 1], 1, 0, 0),
        ("-N 1-3 -n 5", [3, 2], 3, 0, 0),
        ("-N 2 --ntasks-per-node 2", [2, 2], 2, 0, 0),
        ("-n 5 --ntasks-per-node 2", [2, 2, 1], 2, 0, 0),
        ("-O -n 10 -N 2 -c 2", [5, 5], 2, 0, 0),
        ("--mincpus 3", [1], 3, 0, 0),
        ("--gres gpu", [1], 1, 1, 0),
        ("--gres gpu:0", [1], 1, 0, 0),
        ("--gpus 2", [1, 1], 1, 1, 0),
        ("--gpus-per-node 1 -N 2 --cpus-per-gpu 2 --mem-per-gpu 1G", [1, 1], 2, 1, 1024),
        ("--gpus-per-task 1 -n 2", [1, 1], 1, 1, 0),
        ("--gpus-per-task 1 --gpus 2", [1, 1], 1, 1, 0),
        ("--gpus 1 --ntasks-per-gpu 2", [2], 2, 1, 0),
        ("-n 4 --ntasks-per-gpu 2", [2, 2], 2, 1, 0),
        ("--tres-per-task cpu=2,gres/gpu=1", [1], 2, 1, 0),
        ("--exclusive --mem-per-cpu 10", [1], 1, 0, 0),
        ("-w n[2-3]", [1, 1], 1, 0, 0),
        ("-w n[1-3] -N 1", [1], 1, 0, 0),
    ],
)
def test_a_job_gets_the_fewest_nodes_that_hold_it(line, tasks, cpus, gpus, megabytes):
    assert request(line).layout == (tasks, cpus, gpus, megabytes)


def test_a_sites_pilots_count_as_nodes():
    site = SimpleNamespace(name="campus", cpus=8, memory=None, gpus=0, max_pilots=5)

    assert request("-n 32", [], [site]).layout.tasks == [8, 8, 8, 8]


def test_more_nodes_than_tasks_are_cut_with_a_warning():
    with pytest.warns(HeadwayWarning, match="can't run 2 processes on 3 nodes"):
        assert request("-N 3 -n 2").layout.tasks == [1, 1]


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("-p gpu,long", {"on": ["gpu"]}),
        ("-p long", {"on": []}),
        ("-p gpu,main", {"on": []}),
        ("-p gpu -C 'ssd|nvme'", {"on": ["gpu+ssd"]}),
        ("-w host-n2 -x n[3-9] --prefer 'x|ssd'", {"on": ["n2"], "not_on": ["n3", "n4"]}),
        ("-C 'cpu&gpu' -G 1", {"on": ["gpu"]}),
        ("--prefer 'x|ssd'", {"on": [], "prefer": ["ssd"]}),
        ("--constraint= --chdir= --dependency= --gres=", {"on": [], "cwd": None, "gpus": None}),
        ("--gres gpu:a100:2,fpga", {"gpus": 2, "gpu_model": "a100", "resource": {"fpga": 1}}),
        ("--gres gpu:2080ti", {"gpus": 1, "gpu_model": "2080ti"}),
        ("-L matlab@db:2,SCRATCH", {"resource": {"matlab": 2}}),
        ("--mem 0", {"exclusive": True, "memory": None}),
        ("--exclusive=user", {"exclusive": False}),
        ("--signal B:USR2@30", {"warning": (12, 30, "command")}),
        ("--signal sigusr1", {"warning": (10, 60, "steps")}),
        ("--nice --no-requeue -H", {"priority": -100, "no_rerun": True, "held": True}),
        ("--qos no-quick-start", {"no_quick_start": True}),
        ("--begin 2001-01-01 -t 0", {"not_before": None, "time": None}),
        ("-a 1-9 -d singleton", {"singleton": True, "max_parallel": 1}),
        ("-t 9999-0", {"time": None}),
        ("-a 1-9:2%3", {"array": "1-9:2", "max_parallel": 3, "numbered": True}),
    ],
)
def test_options_become_headways_terms(line, options):
    found = request(line).options

    assert {name: found[name] for name in options} == options


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-n 50", "from 1 to 4.*each would need cpu=13"),
        ("-n 12 -x n3", "no number of nodes"),
        ("-n 5 -N 2 --ntasks-per-node 2", "needs 3 nodes, and may have only 2"),
        ("--gpus 1 -N 2", "at least one GPU each"),
        ("-n 0", 'Invalid numeric value "0" for --ntasks'),
        ("-N x", '"x" is not a valid node count'),
        ("-t ''", "Invalid --time specification"),
        ("--array=", "Invalid job array specification"),
        ("--signal FOO", "Invalid --signal specification"),
        ("--mail-type FOO", "Invalid --mail-type specification"),
        ("--gres gpu:-1", "Invalid --gres specification"),
        ("-C haswell", "no worker has that label"),
        ("-w n9", "No worker is called n9"),
        ("-d afterok:", "'' is not a job id"),
        ("-d before:1", "'before' is not one of"),
        ("-w n1 -N 2", "--nodelist with fewer nodes"),
        ("-C 'gpu*1' -N 2", r"--constraint=gpu\*1 is not supported"),
        ("-d 'afterok:1?afterok:2'", "--dependency with `.` is not supported"),
        ("-d after:1+5", "--dependency with a delay is not supported"),
        ("--gpus a:1,b:1", "--gpus with several types of GPU is not supported"),
        ("--propagate=stack,as", "--propagate=AS is not supported"),
        ("-N 2 -k", "--no-kill with several nodes is not supported"),
        ("-m plane=2", "--distribution=plane is not supported"),
    ],
)
def test_what_cannot_be_had_is_refused_with_its_cause(line, message):
    with pytest.raises(SlurmError, match=message):
        request(line)


def test_help_has_no_heading_for_a_kind_of_option_that_a_command_lacks():
    assert describe("x", [flag("all")]).endswith("\n\nAs in Slurm:\n  --all")


def test_a_job_that_asks_for_gpus_needs_no_label_to_meet_the_constraint_gpu():
    unlabelled = [worker("n1")]

    assert request("-C gpu --gpus-per-node 1", unlabelled).options["on"] == []
    with pytest.raises(SlurmError, match="no worker has that label"):
        request("-C gpu", unlabelled)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_limit_is_passed_on_as_far_as_the_workers_hard_limit(shell):
    code = limits.prologue({RLIMIT_STACK: RLIM_INFINITY, RLIMIT_NOFILE: 100})
    line = f"ulimit -s 4096; ulimit -Ss 1024; {code} ulimit -s; ulimit -n"

    assert subprocess.check_output([shell, "-c", line], text=True).split() == ["4096", "100"]


@pytest.mark.parametrize(
    ("line", "added"),
    [
        ("-N 2", {}),
        ("--mem 0 --exclusive", {}),
        ("-c 2 --mem 1G", {"CPUS_PER_TASK": "2", "MEM_PER_NODE": "1024"}),
        ("--ntasks-per-node 2 -N 2", {"NTASKS": "4", "NPROCS": "4", "NTASKS_PER_NODE": "2"}),
        ("-n 1 --mem-per-cpu 9", {"NTASKS": "1", "NPROCS": "1", "MEM_PER_CPU": "9"}),
        ("-G 1 -A x --open-mode append", {"GPUS": "1", "JOB_ACCOUNT": "x", "OPEN_MODE": "a"}),
    ],
)
def test_some_variables_are_set_only_if_they_were_asked_for(line, added):
    always = request("").variables

    found = {x[6:]: value for x, value in request(line).variables.items() if x not in always}

    assert found == added


@pytest.mark.filterwarnings("ignore::headway.HeadwayWarning")
@settings(max_examples=200)
@given(st.data())
def test_any_directive_gives_a_job_or_a_clear_error(data):
    samples = [
        "-N 1-3 -n 4 -c1 --ntasks-per-node 2 --mem-per-cpu=1G -t 1-2:03 -J 'a b' -o %x-%3a",
        "--gres gpu:a100:1,x --gpus 2 --gpus-per-task=1 -a 1-9:2,20%3 --signal B:USR1@30",
        "-p gpu,b -C '(gpu|x)&ssd' -w n[1-2] -x n3 -L matlab:2 --export ALL,A=b --nice=3",
        "-b 2027-01-02T03:04 --deadline now+1hour --priority 5 -d afterok:1_2:3+0,singleton",
    ]
    text = data.draw(mutations(samples)).replace("\0", "")

    with suppress(SlurmError, UsageError):
        found = dict(script.directives(os.fsencode(f"#SBATCH {text}")))
        assert build(client(), found, name="job").layout.cpus >= 1
        Streams.of(found, "job", 2).keywords()


def test_export_takes_names_and_values(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"A": "1", "B": "2", "SLURM_MPI_TYPE": "pmi2"})
    (tmp_path / "file").write_bytes(b"F=x\ny\0")

    def exported(line):
        found = request(line)
        stated = {x: v for x, v in found.options["env"].items() if x not in found.variables}
        assert stated.pop("SLURM_MPI_TYPE") == "pmi2"
        return not found.options["clean_env"], stated

    assert exported("") == (True, {})
    assert exported("--export NONE") == (False, {})
    assert exported("""--export 'A,C,Q="a,b"'""") == (False, {"A": "1", "Q": '"a,b"'})
    assert exported("--export B=3,all") == (True, {"B": "3"})
    assert exported(f"--export-file {tmp_path}/file") == (False, {"F": "x\ny"})


@pytest.mark.parametrize(
    ("line", "elements", "stdout", "stderr", "append"),
    [
        ("", 0, "slurm-{number}.out", "slurm-{number}.out", False),
        ("-e %x.%3a", 2, "slurm-{job}_{index}.out", "{{a}}%j.{index:03}", False),
        ("-o %a_%s_%2t_%N -e none", 0, "4294967294_batch_00_{worker}", "/dev/null", False),
        ("-o %A", 2, "{job}", "{job}", True),
        ("-o x --open-mode append", 0, "x", "x", True),
    ],
)
def test_patterns_become_headways(line, elements, stdout, stderr, append):
    found = Streams.of(values(line), "{a}%j", elements).keywords()

    assert found == {"stdout": stdout, "stderr": stderr, "append": append}


def test_a_node_keeps_its_name_only_if_that_leads_to_it(tmp_path):
    getent = tmp_path / "getent"
    getent.write_text("#!/bin/sh\ncase $2 in a) echo 192.0.2.1 a;; b) echo 192.0.2.22 b;; esac\n")
    getent.chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.defpath}",
        "HEADWAY_NODES": "a,b,c,d",
        "HEADWAY_NODE_ADDRESSES": "192.0.2.1,192.0.2.2,192.0.2.3,127.0.0.1",
    }
    code = f'{prologue._SEVERAL_NODES}{prologue._NODE_NAMES}echo "$SLURM_JOB_NODELIST"'

    output = subprocess.check_output(["/bin/sh", "-c", code], env=env, text=True)

    assert output == "a,192.0.2.2,192.0.2.3,127.0.0.4\n"


@pytest.mark.parametrize(
    ("title", "belongs"),
    [
        ("Honoured", lambda option: not (option.label or option.refusal)),
        ("Only labels", lambda option: option.label),
        ("Refused", lambda option: option.refusal),
    ],
)
def test_the_docs_list_each_option_under_what_is_done_with_it(title, belongs):
    (row,) = re.findall(rf"(?m)^\| {title} \|(.*)", DOCS.read_text().partition("## srun")[0])

    assert re.findall(r"--([a-z-]+)", row) == sorted(x.name for x in SBATCH if belongs(x))
