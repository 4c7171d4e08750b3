"""What the adapters of batch systems make of `submit_args`, of Slurm's reasons, and of a grant."""

import pytest

from headway.model.errors import BadInputError
from headway.model.options import PilotIdentity, WorkerOptions
from headway.model.sites import Site
from headway.sites import ADAPTERS, htcondor_options, slurm_options, slurm_reasons
from headway.worker.devices.allocation import granted

MIB = 1 << 20


def site(kind, line="", **terms):
    return Site(name="campus", kind=kind, submit_args=tuple(line.split()), **terms)


@pytest.mark.parametrize(
    ("line", "clusters"),
    [
        ("-M b", "b"),
        ("-Ma,b", "a,b"),
        ("-vOM b", "b"),
        ("--clusters all", "all"),
        ("--clusters=a --cluster=b", "b"),
        ("--exclusive -M b", "b"),
        ("--plugins-flag -M b", "b"),
        ("-pMain", ""),
        ("-J -Mb", ""),
        ("--cluster-constraint=b", ""),
    ],
)
def test_the_clusters_are_found_in_each_spelling(line, clusters):
    assert slurm_options.clusters(site("slurm", line)) == clusters


def test_a_sites_own_variable_beats_that_of_the_shell_that_applied_it():
    both = site("slurm", env={"SBATCH_CLUSTERS": "b"}, inherited={"SLURM_CLUSTERS": "a"})

    assert slurm_options.clusters(both) == "b"


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("-n s", "-name s"),
        ("--remote s -po p", "-pool p -name s"),
        ("-name s -r t", "-name t"),
        ("-name s -ad <127.0.0.1:1>", "-addr <127.0.0.1:1>"),
        ("-pool p", ""),
        ("-batch-name -name -a x=1", ""),
    ],
)
def test_the_schedd_is_found_in_each_spelling(line, options):
    assert htcondor_options.schedd(site("htcondor", line)).options == options.split()


@pytest.mark.parametrize(
    ("kind", "line", "words"),
    [
        ("slurm", "--array=1-4", "--array would make many jobs"),
        ("slurm", "-va 1-4", "--array"),
        ("slurm", "-p main -W", "--wait"),
        ("slurm", "--wr true", "--wrap"),
        ("slurm", "--test", "--test-only"),
        ("slurm", "--uid=7", "--uid"),
        ("slurm", "-H", "--hold"),
        ("slurm", "-Q", "--quiet"),
        ("slurm", "--exclusive user", "'user' for its script"),
        ("slurm", "-c1 : -c2", "':' for its script"),
        ("slurm", "--", "'--' for its script"),
        ("htcondor", "-q 4", "-queue"),
        ("htcondor", "-a queue", "a queue statement"),
        ("htcondor", "-dry:ad out", "-dry-run"),
        ("htcondor", "-i", "-interactive"),
        ("htcondor", "mine.sub", "'mine.sub' for a submit file"),
        ("htcondor", "-name", "-name has no value"),
    ],
)
def test_arguments_that_would_lose_a_pilot_are_refused(kind, line, words):
    with pytest.raises(BadInputError, match=f"^submit_args: .*{words}"):
        ADAPTERS[kind].check(site(kind, line))


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("slurm", "--partition main --qos high -A a1 --wait-all-nodes=1 --hint nomultithread"),
        ("slurm", "--job-name=mine --export=NONE --time 5 --tmp=1G --account=a -k --use-min-nodes"),
        ("htcondor", "-d -debug -verbose -a queued=1 +Project=7 -batch-name mine -maxjobs 1"),
    ],
)
def test_other_arguments_are_taken(kind, line):
    assert ADAPTERS[kind].check(site(kind, line)) is None


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"env": {"SBATCH_ARRAY_INX": "1-4"}}, "env: SBATCH_ARRAY_INX"),
        ({"pass_env": ("SLURM_CLUSTERS",)}, "pass_env: .* Give its value in `env`"),
        ({"disk": 10 * MIB, "cache_size": 6 * MIB}, "cache_size: it is over half of `disk`"),
    ],
)
def test_other_terms_that_pilots_cannot_keep_are_refused(terms, words):
    with pytest.raises(BadInputError, match=words):
        ADAPTERS["slurm"].check(site("slurm", **terms))


@pytest.mark.parametrize(
    "reason",
    [
        "QOSMinGRES",
        "QOSMinCpuNotSatisfied",
        "AssocMaxMemPerNode",
        "QOSMaxGRESPerNode",
        "MaxMemPerLimit",
        "QOSMaxWallDurationPerJobLimit",
        "AssocMaxCpuMinutesPerJobLimit",
        "JobHoldMaxRequeue",
        "ReservationDeleted",
        "DeadLine",
        "InvalidQOS",
        "Job's QOS not permitted to use this partition (main allows high not normal)",
        "Reservation course was deleted",
        "launch failure limit exceeded requeued held",
    ],
)
def test_reasons_that_waiting_does_not_cure(reason):
    assert slurm_reasons.never_starts(reason, "main")


@pytest.mark.parametrize(
    "reason",
    [
        "None",
        "Priority",
        "Resources",
        "Reservation",
        "PartitionDown",
        "JobHeldUser",
        "QOSGrpCpuLimit",
        "QOSMaxNodePerUserLimit",
        "QOSMaxJobsPerUserLimit",
        "AssocMaxJobsLimit",
        "Constraints",
        "MaxNodePerAccount",
        "MaxCpuRunMinsPerUser",
        "AssocGrpCPUMinutesLimit",
        "SomethingNew",
        "ReqNodeNotAvail, Reserved for maintenance",
    ],
)
def test_reasons_that_only_mean_waiting(reason):
    assert not slurm_reasons.never_starts(reason, "main")


def test_a_job_that_one_of_its_partitions_cannot_take_may_start_in_another():
    assert not slurm_reasons.never_starts("PartitionTimeLimit", "short,long")


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("AssocGrpBillingMinutes", "budget"),
        ("AssocGrpCPURunMinutesLimit", "shorter lifetime"),
        ("ReqNodeNotAvail, Reserved for maintenance", "shorter lifetime"),
        ("QOSMaxMemoryPerUser", "If no other job counts"),
    ],
)
def test_a_hint_says_what_to_change(reason, words):
    assert words in slurm_reasons.with_hint(reason)


@pytest.mark.parametrize(
    ("cpus", "grant", "stated", "offer"),
    [
        (1, 1280, 1024, 1024),
        (1, 1024, 1024, 768),
        (1, 100, None, 1),
        (64, 1472, None, 1024),
        (64, 1280, 1024, 1024),
    ],
)
def test_a_pilot_offers_its_memory_less_the_workers_own(cpus, grant, stated, offer):
    environment = {
        "SLURM_CPUS_ON_NODE": str(cpus),
        "SLURM_MEM_PER_NODE": str(grant),
        "SLURM_JOB_END_TIME": "0",
    }

    asked = WorkerOptions(pilot=PilotIdentity("slurm", 1), memory=stated and stated * MIB)

    options = granted(asked, environment)

    assert options.memory == offer * MIB


@pytest.mark.parametrize(
    ("stated", "cache_size"),
    [
        ({}, 500 * MIB),
        ({"cache_size": 0}, 0),
        ({"cache_size": 900 * MIB}, 500 * MIB),
        ({"workdir": "/scratch"}, None),
    ],
)
def test_a_pilots_cache_keeps_to_half_of_its_disk(tmp_path, stated, cache_size):
    (ad := tmp_path / "ad").write_text(f"Cpus = 1\nMemory = 2048\nDisk = {1000 * 1024}\n")
    environment = {"_CONDOR_MACHINE_AD": str(ad), "_CONDOR_JOB_AD": str(ad)}

    options = granted(WorkerOptions(pilot=PilotIdentity("htcondor", 1), **stated), environment)

    assert options.cache_size == cache_size
