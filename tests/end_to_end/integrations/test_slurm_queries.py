"""What squeue, sacct, sinfo, scancel and scontrol do with all that a real Slurm does not have."""

import re
import socket
from contextlib import closing

import pytest

from headway import Client
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, Headway, until
from tests.end_to_end.lab import Lab


@pytest.fixture(scope="module")
def _admin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    with closing(Lab(folder / "home", folder)) as lab:
        lab.env["XDG_DATA_HOME"] = str(folder / "data")
        yield lab.open("--name", "bench1", "--cpus", 8, "--memory", "4G", "--label", "fast")


@pytest.fixture
def admin(_admin, tmp_path):
    _admin.folder = tmp_path
    yield _admin
    _admin.release()
    with Client(_admin.home) as client:
        for job in client.jobs(finished=0):
            client.job(job.id).cancel()
            client.job(job.id).wait()


def slurm(user, *arguments):
    return user("slurm", *arguments).stdout.splitlines()


def sbatch(user, *arguments):
    return slurm(user, "sbatch", "--parsable", *arguments)[0]


def test_native_jobs_are_listed_and_a_sweep_is_an_array(admin):
    single = admin.shell(UNTIL_RELEASED, "--name", "one", "--cpus", 2, "--time", "90s")
    sweep = admin.shell(UNTIL_RELEASED, "--name", "many", "--array", "1-4", "--max-parallel", 1)
    after = admin.submit("--name", "last", "--after", single, "true")
    until(lambda: admin.state(single) == admin.state(sweep) == "running")

    assert slurm(admin, "squeue", "-h", "-o", "%i %j %t %C %l %R %E") == [
        f"{sweep}_[2-4%1] many PD 1 UNLIMITED (JobArrayTaskLimit) (null)",
        f"{after} last PD 1 UNLIMITED (Dependency) afterany:{single}(unfulfilled)",
        f"{single} one R 2 2:00 bench1 (null)",
        f"{sweep}_1 many R 1 UNLIMITED bench1 (null)",
    ]
    # A worker's name need not resolve, and batchspawner connects to this one.
    assert slurm(admin, "squeue", "-h", "-j", single, "-o", "%B") == [socket.gethostname()]
    assert slurm(admin, "squeue", "-h", "-w", socket.gethostname(), "-o", "%j") == ["one", "many"]

    slurm(admin, "scancel", f"{sweep}_[1,3]", single)
    # A task that exits with 0 before the cancellation reaches it has succeeded.
    until(lambda: admin.state(single) == admin.state(f"{sweep}.1") == "cancelled")
    admin.release()
    admin("wait", single, sweep, after, code=1)
    assert slurm(admin, "sacct", "-nXP", "-o", "JobID,State", "-j", f"{sweep},{after}") == [
        f"{sweep}_1|CANCELLED",
        f"{sweep}_2|COMPLETED",
        f"{sweep}_[3%1]|CANCELLED",
        f"{sweep}_4|COMPLETED",
        f"{after}|CANCELLED",
    ]


def test_no_failure_looks_like_a_success_and_memory_is_reported(admin):
    hog = "import time; x = b'x' * (200 << 20); time.sleep(600)"
    jobs = [
        sbatch(admin, "--mem=100", "--wrap", f'exec {PYTHON} -c "{hog}"'),
        admin.submit("--output", "never-written", "true"),
    ]
    admin("wait", *jobs, code=1)
    ids = ",".join(map(str, jobs))

    assert slurm(admin, "sacct", "-nXP", "-j", ids, "-o", "State,ExitCode") == [
        "OUT_OF_MEMORY|0:125",
        "FAILED|1:0",
    ]
    assert slurm(admin, "squeue", "-h", "-t", "all", "-j", ids, "-o", "%t") == ["F", "F"]
    (peak,) = slurm(admin, "sacct", "-nP", "-j", f"{jobs[0]}.batch", "-o", "MaxRSS", "--units=M")
    assert 100 < float(peak.removesuffix("M")) < 250


def test_sacct_never_calls_a_paused_job_suspended(admin):
    job = sbatch(admin, "--wrap", UNTIL_RELEASED)
    until(lambda: admin.state(job) == "running")
    admin("pause", job)
    until(lambda: slurm(admin, "squeue", "-h", "-j", job, "-o", "%T") == ["SUSPENDED"])

    assert slurm(admin, "sacct", "-nXP", "-j", job, "-o", "State") == ["RUNNING"]


def test_snakemake_finds_each_element_and_may_use_any_account(admin):
    job = sbatch(admin, "-J", "run", "-a", "1-2", "--wrap", "exit $((2 - SLURM_ARRAY_TASK_ID))")
    admin("wait", job, code=1)

    asked = ("-X", "--parsable2", "--noheader", "--format=JobIdRaw,State", "--name", "run")
    assert slurm(admin, "sacct", *asked) == [f"{job}_1|FAILED", f"{job}_2|COMPLETED"]
    assert slurm(admin, "sacctmgr", "-n", "-s", "list", "user", "ann", "format=account%256") == []
    assert slurm(admin, "sshare", "-U", "--format", "Account%256", "--noheader") == []


def test_a_login_name_means_the_caller_and_filters_cancel_only_their_jobs(admin):
    ann = admin.user("ann")
    ann.env |= {"USER": "asmith", "XDG_DATA_HOME": admin.env["XDG_DATA_HOME"]}
    hers, his = (sbatch(user, "-H", "-J", "same", "--wrap", "true") for user in (ann, admin))

    for option in ("--me", "--user=asmith", "--user=ann"):
        assert slurm(ann, "squeue", "-h", "-o", "%i %u", option) == [f"{hers} ann"]
    assert f"job id {his}: " in ann("slurm", "scancel", his, code=1).stderr
    slurm(admin, "scancel", "--name", "same")
    assert slurm(admin, "squeue", "-h", "-o", "%i") == [hers]
    slurm(admin, "scancel", "--user", "ann")
    assert slurm(admin, "squeue", "-h") == []


def test_labels_are_partitions_and_bookings_are_reservations(admin):
    with Client(admin.home) as client:
        booking = client.book("+1h", for_="30m", cpus=2, name="demo")
        listed = slurm(admin, "sinfo", "-hT")
        booking.cancel()

    assert slurm(admin, "sinfo", "-h", "-o", "%P %D %c %f %N") == [
        "main* 1 8 fast bench1",
        "fast 1 8 fast bench1",
    ]
    assert re.fullmatch(r"demo +INACTIVE +\S+ +\S+ +00:30:00  bench1", *listed)


def test_a_change_to_one_element_is_refused_and_not_made_to_all(admin):
    job = sbatch(admin, "-H", "-a", "1-3", "-t", "10", "--wrap", "true")

    for command in (["release", f"{job}_2"], ["update", f"JobId={job}_2", "TimeLimit=20"]):
        assert "all of an array" in admin("slurm", "scontrol", *command, code=1).stderr
    assert slurm(admin, "squeue", "-h", "-o", "%i %r %l") == [f"{job}_[1-3] JobHeldUser 10:00"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("squeue --steps", "--steps"),
        ("squeue -o %z", "%z"),
        ("squeue -O BurstBuffer", "BurstBuffer"),
        ("squeue --json", "--json"),
        ("sacct -T", "--truncate"),
        ("sacct -o JobID,AssocID", "AssocID"),
        ("sinfo -o %I", "%I"),
        ("scancel 1.0", "step"),
        ("scontrol update JobId=1 Partition=fast", "Partition"),
        ("scontrol update NodeName=bench1 State=DOWN", "State=DOWN"),
        ("scontrol show topology", "topology"),
        ("scontrol reconfigure", "reconfigure"),
        ("sacctmgr add account lab", "add account"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(admin, command, named):
    result = admin("slurm", *command.split(), code=1)

    assert (result.stdout, named in result.stderr) == ("", True)


def test_an_outage_is_told_in_the_words_that_clients_know(tmp_path):
    (tmp_path / "file").touch()
    stranded = Headway(tmp_path / "file" / "home", tmp_path)

    said = stranded("slurm", "squeue", "-j", "1", code=1).stderr
    assert said.startswith("slurm_load_jobs error: Unable to contact slurm controller")
    assert "is DOWN" in stranded("slurm", "scontrol", "ping", code=1).stdout
