"""The adapters against Slurm's and HTCondor's limits, and against a second cluster or schedd."""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from headway.model.home import Home
from headway.model.sites import Credential, Phase, PilotTerms, Site
from headway.sites import ADAPTERS
from headway.sites.adapter import Report
from headway.sites.errors import SiteError, SiteFullError
from tests import sites as systems
from tests.end_to_end import sites
from tests.end_to_end.driver import UNTIL_RELEASED, until

MIB = 1 << 20
LATER = "--begin=now+1hour"
NODE_MEMORY = 8192 * MIB
POOL = """
one.MAX_JOBS_PER_OWNER = 1
closed.MAX_JOBS_SUBMITTED = 0
SUBMIT_REQUIREMENT_NAMES = Modest
SUBMIT_REQUIREMENT_Modest = RequestMemory <= 3000
DISK = 2000000
SLOT_TYPE_1 = cpus=4, memory=8192, disk=50%, GPUs=2
SLOT_TYPE_2 = cpus=1, memory=2048, disk=25%, GPUs=0
SLOT_TYPE_2_PARTITIONABLE = false
NUM_SLOTS_TYPE_2 = 1
"""


def skip_without_root():
    if reason := systems.lacking():
        (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)(reason)


class Sender:
    """Sends pilots through an adapter, with no server. They run `script` in place of a worker."""

    script = "exec sleep 600"

    def __init__(self, system, folder, kind, **terms):
        self.site = Site(
            **{"name": "campus", "kind": kind, "cpus": 1, "lifetime": 600.0} | terms,
            inherited=system.env,
        )
        self.home = Home(folder)
        self.cluster = secrets.token_hex(4)

    def terms(self, id=0):
        return PilotTerms(id=id, site=self.site, gateway="", credential=Credential(""))

    @property
    def adapter(self):
        return ADAPTERS[self.site.kind](self.terms(), self.cluster, self.home)

    def submit(self, id):
        pilot = self.terms(id)
        files = self.adapter.files(pilot) | {"pilot.sh": f"#!/bin/sh\n{self.script}\n".encode()}
        folder = asyncio.run(self.adapter.write(pilot, files | {"ticket": b""}))
        self.on_written(folder)
        return asyncio.run(self.adapter.submit(pilot, folder))

    def on_written(self, folder):
        pass

    def refusal(self, id):
        with pytest.raises(SiteError) as caught:
            self.submit(id)
        return caught.value

    def listing(self, *ids):
        return {x.pilot: x for x in asyncio.run(self.adapter.list_pilots(list(ids)))}

    def until_in(self, id, phase):
        return until(lambda: (x := self.listing(id).get(id)) and x.phase is phase and x)

    def cancel(self, id, batch_id):
        asyncio.run(self.adapter.cancel(Report(id, batch_id, Phase.NOTED), force=False))


class TwoClusters(sites.Slurm):
    """`a` is the default, and enforces limits. `b` shares its database."""

    def queue(self):
        listed = self.run("squeue", "--clusters=all", "--noheader", "--format=%i")
        return listed.split()

    def manage(self, *words):
        self.run("sacctmgr", "--immediate", "--quiet", *words)

    def new_qos(self, *limits):
        name = f"q{secrets.token_hex(4)}"
        self.manage("add", "qos", name, *limits)
        self.manage("modify", "user", "root", "set", f"qos+={name}")
        until(lambda: name in self.run("scontrol", "show", "assoc_mgr", "flags=qos"))
        return f"--qos={name}"

    def restart_b(self):
        conf = self.b / "slurm.conf"
        subprocess.run(["/usr/sbin/slurmctld", "-f", conf], env={"SLURM_CONF": conf}, check=True)
        until(lambda: self.run_anyway("sinfo", "-Mb", "--noheader", "-pmain", "-o%t") == "idle\n")

    def run_anyway(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, text=True).stdout

    def stop_b(self, how):
        pid = int((self.b / "run/slurmctld.pid").read_text())
        os.kill(pid, how)
        until(lambda: not Path(f"/proc/{pid}/cwd").exists())


@pytest.fixture(scope="module")
def clusters():
    skip_without_root()
    both = {"SITE_NODES": "1", "SITE_EAGER": "1", "SITE_DISK": "1024"}
    settings = (
        "AccountingStorageEnforce=limits,qos\n"
        "PartitionName=small Nodes=ALL MaxMemPerNode=1024 MaxTime=5\n"
        "PartitionName=spare Nodes=ALL MaxMemPerNode=1024"
    )
    first = both | {"SITE_NAME": "a", "SITE_ACCOUNTING": "1", "SITE_SETTINGS": settings}
    with systems.running("slurm", **first) as (a, env):
        second = both | {"SITE_NAME": "b", "SITE_BESIDE": str(a)}
        with systems.running("slurm", **second) as (b, _):
            site = TwoClusters(a, env)
            site.b = b
            yield site


@pytest.fixture
def slurm(clusters, tmp_path):
    """Makes senders. Their jobs are cancelled afterwards."""
    yield lambda *args, **terms: Sender(clusters, tmp_path, "slurm", submit_args=args, **terms)
    clusters.run("scancel", "--clusters=all", "--user=root")
    until(lambda: not clusters.queue())


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("MaxSubmitJobsPerUser", "QOSMaxSubmitJobPerUserLimit"),
        ("MaxSubmitJobsPerAccount", "MaxSubmitJobsPerAccount"),
        ("GrpSubmitJobs", "QOSGrpSubmitJobsLimit"),
    ],
)
def test_a_submit_limit_of_a_qos_is_a_full_site_until_a_job_ends(clusters, slurm, limit, reason):
    sender = slurm(LATER, clusters.new_qos(f"{limit}=1"))
    first = sender.submit(1)

    error = sender.refusal(2)
    sender.cancel(1, first)

    assert isinstance(error, SiteFullError)
    assert reason in str(error)
    assert sender.submit(3)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("MaxSubmitJobs", "AssocMaxSubmitJobLimit"), ("GrpSubmitJobs", "AssocGrpSubmitJobsLimit")],
)
def test_a_submit_limit_of_an_association_is_a_full_site(clusters, slurm, limit, reason):
    account = limit.lower()
    clusters.manage("add", "account", account)
    clusters.manage("add", "user", "root", f"account={account}", f"{limit}=1")
    until(lambda: f"Account={account} UserName=root" in clusters.run("scontrol", "show", "assoc"))
    sender = slurm(LATER, f"--account={account}")
    sender.submit(1)

    error = sender.refusal(2)

    assert isinstance(error, SiteFullError)
    assert reason in str(error)


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        (["MaxSubmitJobsPerUser=0"], "the limit is 0"),
        (["GrpSubmitJobs=0"], "the limit is 0"),
        (["MaxWall=1", "Flags=DenyOnLimit"], "Try a shorter lifetime."),
    ],
)
def test_a_refusal_that_no_ending_job_would_cure_is_a_failure(clusters, slurm, limits, words):
    error = slurm(clusters.new_qos(*limits)).refusal(1)

    assert type(error) is SiteError
    assert error.code == 1
    assert words in str(error)


def test_a_submit_limit_is_known_when_sbatch_chooses_among_clusters(clusters, slurm):
    qos = clusters.new_qos("MaxSubmitJobsPerUser=1")
    sender = slurm(LATER, qos, "-Ma,b", "--partition=small", lifetime=60.0)
    sender.submit(1)

    error = sender.refusal(2)

    assert isinstance(error, SiteFullError), str(error)


def test_a_submit_limit_of_zero_is_a_failure_when_sbatch_chooses_among_clusters(clusters, slurm):
    qos = clusters.new_qos("MaxSubmitJobsPerAccount=0")

    error = slurm(qos, "-Ma,b", "--partition=small", lifetime=60.0).refusal(1)

    assert "the limit is 0" in str(error)


def test_a_full_controller_is_a_full_site_and_sbatch_stops_retrying(tmp_path):
    skip_without_root()
    with systems.running("slurm", SITE_NODES="1", SITE_SETTINGS="MaxJobCount=3") as (folder, env):
        sender = Sender(sites.Slurm(folder, env), tmp_path, "slurm", submit_args=(LATER,))
        sender.submit(1)

        assert isinstance(sender.refusal(2), SiteFullError)
        assert subprocess.run(["pgrep", "-f", f"name={sender.adapter.tag(2)}"]).returncode == 1


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("MinTRESPerJob=cpu=4", "(QOSMinCpuNotSatisfied). Ask for more CPUs"),
        ("MaxTRESPerNode=cpu=1", "(QOSMaxCpuPerNode). Try fewer CPUs"),
        ("MaxTRESPerJob=mem=500", "(QOSMaxMemoryPerJob). Try less memory"),
    ],
)
def test_a_pilot_that_a_limit_will_never_let_start_is_stuck(clusters, slurm, limit, words):
    sender = slurm(clusters.new_qos(limit), "--mem=1G", cpus=2)
    sender.submit(1)

    assert words in sender.until_in(1, Phase.STUCK).detail


def test_a_pilot_behind_a_limit_on_running_jobs_only_waits_and_keeps_its_memory(clusters, slurm):
    sender = slurm(clusters.new_qos("MaxTRESPerUser=mem=4200"), memory=2048 * MIB)
    sender.submit(1)
    id = sender.submit(2)

    until(lambda: "QOSMaxMemoryPerUser" in sender.listing(2)[2].detail)

    assert sender.listing(2)[2].phase is Phase.QUEUED
    assert clusters.run("squeue", "-h", "--noconvert", f"-j{id}", "-o%m") == "2304M\n"


@pytest.mark.parametrize(
    ("argument", "memory", "granted"),
    [
        ("--partition=main", 1024 * MIB, "1280M"),
        ("--partition=main", NODE_MEMORY, "8192M"),
        ("--partition=small", 1024 * MIB, "1024M"),
        ("--partition=small,spare", 1024 * MIB, "1024M"),
        ("MaxTRESPerUser=mem=1024", 1024 * MIB, "1024M"),
        ("GrpTRES=mem=1100", 1024 * MIB, "1024M"),
        ("MaxTRESPerJob=mem=1024", 1024 * MIB, "1024M"),
        ("MaxTRESPerJob=mem=1024 Flags=DenyOnLimit", 1024 * MIB, "1024M"),
        ("--mem-per-cpu=700", 1024 * MIB, "700M"),
    ],
)
def test_the_workers_memory_is_asked_for_on_top_where_it_can_be_had(
    clusters, slurm, argument, memory, granted
):
    if not argument.startswith("--"):
        argument = clusters.new_qos(*argument.split())
    sender = slurm(argument, memory=memory, lifetime=120.0)
    id = sender.submit(1)

    phases = set()
    until(lambda: phases.add(sender.listing(1)[1].phase) or Phase.RUNNING in phases)

    assert Phase.STUCK not in phases
    assert clusters.run("squeue", "-h", "--noconvert", f"-j{id}", "-o%m").strip() == granted


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["-M", "b"], {}),
        (["-vMb"], {"SLURM_CLUSTERS": "a"}),
        (["--clusters=a", "--cluster", "b"], {}),
        ([], {"SBATCH_CLUSTERS": "b"}),
        ([], {"SLURM_CLUSTERS": "b"}),
    ],
)
def test_a_pilot_is_listed_and_cancelled_on_the_cluster_that_took_it(slurm, arguments, env):
    sender = slurm(LATER, *arguments, env=env)
    id = sender.submit(1)
    assert id.endswith("@b")
    assert sender.listing(1)[1][1:3] == (id, Phase.QUEUED)

    sender.cancel(1, id)

    assert sender.listing(1)[1].phase is Phase.GONE


def test_disk_is_asked_of_slurm_and_a_refused_request_is_not_listed(clusters, slurm):
    sender = slurm(LATER, disk=1024 * MIB)
    greedy = slurm(disk=1025 * MIB)

    id = sender.submit(1)
    error = greedy.refusal(1)

    assert clusters.run("squeue", "-h", "--noconvert", f"-j{id}", "-o%d") == "1024M\n"
    assert f"--cache-size={512 * MIB}B" in sender.adapter.files(sender.terms())["pilot.sh"].decode()
    assert "Drop the site's disk" in str(error)
    assert greedy.listing(1) == {}


def test_arguments_that_rename_a_job_or_lack_their_value_do_not_hide_it(slurm):
    sender = slurm(LATER, "-J", "mine", "--comment")

    id = sender.submit(1)

    assert sender.listing(1)[1].batch_id == id


def test_a_job_with_a_pilots_number_on_another_cluster_is_left_alone(clusters, slurm):
    def submit(cluster):
        said = clusters.run("sbatch", "--parsable", "-M", cluster, LATER, "--wrap=true")
        return int(said.partition(";")[0])

    sender = slurm(LATER, "-Ma,b")
    last = {cluster: submit(cluster) for cluster in "ab"}
    while last["a"] != last["b"]:
        behind = min(last, key=last.get)
        last[behind] = submit(behind)
    id = sender.submit(1)
    number, _, cluster = id.partition("@")
    other = "a" if cluster == "b" else "b"
    assert submit(other) == int(number)

    sender.cancel(1, id)

    assert sender.listing(1)[1].phase is Phase.GONE
    assert clusters.run("squeue", "-h", "-M", other, "-j", number, "-o%T") == "PENDING\n"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_cluster_that_is_down_is_not_an_empty_queue(clusters, slurm, how):
    names = "all" if how == signal.SIGTERM else "a,b"
    on_a = slurm(f"-M{names}", "--partition=small", lifetime=120.0)
    on_a.submit(1)
    # Only `a` has that partition, and only `b` takes a QOS that the user was not given.
    clusters.manage("add", "qos", f"only{how}")
    on_b = slurm(f"-M{names}", f"--qos=only{how}", LATER)
    assert on_b.submit(1).endswith("@b")

    clusters.stop_b(how)
    try:
        assert on_a.listing(1)[1].batch_id.endswith("@a")
        with pytest.raises(SiteError, match="The cluster b does not answer"):
            on_b.listing(1)
    finally:
        clusters.restart_b()


def test_pilots_on_another_cluster_keep_to_max_pilots_through_a_crash_and_are_removed(clusters):
    with clusters.borrower() as lab:
        (stand_in := lab.folder / "bin/sbatch").parent.mkdir()
        crash = f"kill -9 $(cat {lab.folder}/server); : > {lab.folder}/server"
        stand_in.write_text(f'#!/bin/sh\n/usr/bin/sbatch "$@" > /dev/null; {crash}\n')
        stand_in.chmod(0o755)
        lab.env["PATH"] = f"{stand_in.parent}:{lab.env['PATH']}"
        lab.open()
        lab.apply(submit_args=["-M", "b", "--export=NONE"], max_pilots=1, memory="1G")
        (lab.folder / "server").write_text(str(lab.server_pid))

        script = f"echo $$ >> pids; {UNTIL_RELEASED}"
        lab("submit", "--memory", "1G", "--", "sh", "-c", script, code=None)
        until(lambda: not (lab.folder / "server").read_text())
        lab("site", "list")
        lab.pids(1)

        (pilot,) = until(lambda: [x for x in lab.pilots() if x["batch_id"]])
        assert pilot["batch_id"] == f"{clusters.queue()[0]}@b"
        assert lab.workers[pilot["worker"]]["memory"] == 1024 * MIB
        lab("site", "remove", "campus")
        until(lambda: not clusters.queue())


def test_a_task_that_needs_all_of_a_node_brings_one_pilot_and_is_told_why_it_waits(clusters):
    with clusters.borrower() as lab:
        lab.open()
        refused = lab.apply(submit_args=["--arr=1-4"], code=2).stderr
        lab.apply(memory="8G")

        job = lab.shell("true", "--memory", "8G")
        until(lambda: lab.pilots("running", "ended"))
        lab.until_all_have_left()

        assert "sites.campus.submit_args: --array would make many jobs" in refused
        assert "7.8G" in lab.json("why", job)["reason"]
        assert len(lab.pilots()) == 1


def test_a_pilot_that_a_sibling_in_a_federation_runs_is_not_gone(clusters, slurm):
    clusters.manage("add", "federation", "both", "clusters=a,b")
    try:
        until(lambda: clusters.run("scontrol", "show", "federation").count("Yes/Yes") == 1)
        clusters.run("scontrol", "update", "partition=main", "state=down")
        sender = slurm()
        id = sender.submit(1)
        until(lambda: "REVOKED" in clusters.run("squeue", "--local", "--all", "-tall", "-o%T"))

        assert sender.listing(1)[1].phase is Phase.RUNNING
        sender.cancel(1, id)
        sender.until_in(1, Phase.GONE)
    finally:
        clusters.run("scontrol", "update", "partition=main", "state=up")
        clusters.manage("delete", "federation", "both")


class PoolSender(Sender):
    """HTCondor's commands run as the pool's account, which must read the pilot's files."""

    def on_written(self, folder):
        account = self.site.inherited["SITE_CONDOR_USER"]
        for path in (self.home.pilots, folder, *Path(folder).iterdir()):
            shutil.chown(path, account)


@pytest.fixture(scope="module")
def pool():
    skip_without_root()
    with systems.running("htcondor", SITE_SCHEDDS="far one closed", SITE_SETTINGS=POOL) as found:
        yield sites.Site(*found)


@pytest.fixture
def htcondor(pool):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield lambda *args, **terms: PoolSender(pool, folder, "htcondor", submit_args=args, **terms)


@pytest.mark.parametrize(
    "form", ["-name far@localhost", "--remote far@localhost -po {pool}", "-ad {address}"]
)
def test_a_pilot_is_listed_and_removed_at_the_schedd_that_took_it(pool, htcondor, form):
    known = pool.run("condor_status", "-schedd", "far@localhost", "-af", "MyAddress").strip()
    collector = pool.run("condor_config_val", "COLLECTOR_HOST").strip()
    sender = htcondor(*form.format(pool=collector, address=known).split())
    id = sender.submit(1)
    assert sender.listing(1)[1].batch_id == id
    assert pool.run("condor_q", "-name", "far@localhost", "-af", "ClusterId").split() == [id]

    sender.cancel(1, id)

    until(lambda: not sender.listing(1))


def test_the_log_of_a_pilot_is_fetched_from_the_schedd_that_took_it(htcondor):
    sender = htcondor("-remote", "far@localhost")
    sender.script = "echo last words"
    sender.submit(1)

    report = sender.until_in(1, Phase.GONE)

    assert asyncio.run(sender.adapter.clear(1, report)) == "last words."
    until(lambda: not sender.listing(1))


def test_a_schedd_that_cannot_be_listed_is_not_an_empty_queue_and_gets_no_pilot(pool, htcondor):
    known = pool.run("condor_status", "-schedd", "far@localhost", "-af", "MyAddress").strip()
    with pytest.raises(SiteError, match="no record of schedd"):
        htcondor("-name", "none@localhost").listing(1)

    error = htcondor("-addr", known.replace("&noUDP", "")).refusal(1)

    assert "no record of schedd" in str(error)
    assert pool.run("condor_q", "-name", "far@localhost", "-af", "ClusterId") == ""


def test_a_schedds_limit_is_a_full_site_unless_it_is_zero(htcondor):
    sender = htcondor("-name", "one@localhost", "requirements=false")
    sender.submit(1)

    full = sender.refusal(2)
    closed = htcondor("-name", "closed@localhost").refusal(1)

    assert isinstance(full, SiteFullError)
    assert "MAX_JOBS_PER_OWNER" in str(full)
    assert type(closed) is SiteError
    assert "MAX_JOBS_SUBMITTED is 0" in str(closed)


@pytest.mark.parametrize(
    ("arguments", "terms", "memory", "disk"),
    [
        ([], {"memory": 1024 * MIB}, 1280, 4096),
        ([], {"memory": 3000 * MIB, "disk": 100 * MIB}, 3000, 100),
        ([], {"memory": 1024 * MIB, "cache_size": 3000 * MIB}, 1280, 6000),
        (["request_memory=700", "-a", "request_disk = 9M"], {"memory": 1024 * MIB}, 700, 9),
    ],
)
def test_htcondor_is_asked_for_the_workers_memory_and_for_disk(
    pool, htcondor, arguments, terms, memory, disk
):
    sender = htcondor("requirements=false", *arguments, **terms)
    id = sender.submit(1)

    asked = pool.run("condor_q", id, "-af", "RequestMemory", "RequestDisk")
    sender.cancel(1, id)

    assert asked.split() == [str(memory), str(disk * 1024)]


def test_pilots_start_in_slots_that_lack_the_workers_memory_or_the_default_disk(pool, htcondor):
    fixed = htcondor("requirements=SlotID == 2", memory=2048 * MIB)
    shared = htcondor("requirements=SlotID == 1", memory=1024 * MIB, cpus=2)
    ids = [fixed.submit(1), shared.submit(1), shared.submit(2)]

    def granted():
        rows = pool.run("condor_q", *ids, "-af", "MemoryProvisioned", "DiskProvisioned")
        return "undefined" not in rows and [row.split() for row in rows.splitlines()]

    memory, disk = zip(*until(granted), strict=True)
    pool.run("condor_rm", *ids)

    assert memory == ("2048", "1280", "1280")
    assert min(map(float, disk)) > 400_000
