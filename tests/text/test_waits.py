"""The sentences that say why a job waits."""

from math import inf

import pytest

from headway import text
from headway.core.reasons import base, fit, sites, waits
from headway.model.jobs import Preempt
from headway.model.sites import PilotState
from headway.model.workers import WorkerState
from headway.text.sites import describe_prospect
from tests.core.expected import B1, excluded, none_free

STRANGER = base.GpuHolder("0", "process 7 of stranger")


@pytest.mark.parametrize(
    ("cause", "sentence"),
    [
        (
            none_free("gpus", "gpu1", jobs=[1]),
            "It needs 1 GPU, and gpu1 has 0 GPUs free; the rest is held by job 1.",
        ),
        (
            none_free("gpus", "w1", booking=1, jobs=[2]),
            "It needs 1 GPU, and b1 has 0 GPUs free; the rest is held by job 2.",
        ),
        (
            none_free("gpus", "a", foreign_holders=[STRANGER], jobs=[1]),
            "It needs 1 GPU, and a has 0 GPUs free; the rest is held by process 7 of stranger on "
            "GPU 0 and job 1.",
        ),
        (
            waits.KeptForAnother(2),
            "What is free is being kept for job 2. With a --time short enough not to delay that "
            "job, this one would start now.",
        ),
        (waits.AwaitsWorker(), "There is no worker. It waits for one to join."),
        (
            waits.TooLarge(fit.NoneHasEnough("cpus", 9, 4, "w1", fit.Providers())),
            "It needs 9 CPUs, and the most that any worker offers is 4 CPUs (w1).",
        ),
        (waits.AwaitsJobs([1], must_succeed=True), "It waits for job 1 to succeed."),
        (waits.AwaitsJobs([1], must_succeed=False), "It waits for job 1 to end."),
        (waits.AwaitsPartner(2, 1, 2), "Task 2 waits for task 2 of job 1 to succeed."),
        (
            waits.WorkerAway("w1"),
            "It is on w1, which is out of contact. Unless that worker returns soon, its tasks are "
            "given up.",
        ),
        (
            waits.AwaitsSilentWorker("w1", no_rerun=True),
            "It is on w1, which has fallen silent and may still be running it. It has --no-rerun, "
            "so it waits for w1 to return. If that is gone for good, cancel it, or use "
            "`headway worker remove w1` once it is listed as lost.",
        ),
        (waits.PausedByUser(1), "It is paused. `headway resume 1` lets it go on."),
        (waits.AwaitsBooking(1), "It waits for b1 to begin."),
        (waits.Staging("a"), "Its files are being made ready on a."),
        (waits.Uploading(), "It has exited, and its files are on their way back."),
        (
            waits.AwaitsNearerWorker("a", "b", 10),
            "It waits for room on a, which is nearer to its inputs. Moving them to b would take "
            "about 10s.",
        ),
        (
            waits.AwaitsCpus("w1", base.Displacer("booking", 1), [], None),
            "It is paused for b1, and goes on when enough CPUs are free on w1.",
        ),
        (
            waits.RunningUntilPreempted(
                waits.Preemption(Preempt.RESTART, 100),
                base.Displacer("lifetime", worker="short"),
                False,
            ),
            "It is running. If it still is at 1970-01-01T00:01:40Z, it is restarted as the "
            "lifetime of short ends.",
        ),
        (
            waits.PromisedTooSoon(1, B1, 100, 101, 101),
            "What is free is promised to b1 from 1970-01-01T00:01:40Z. It may take 1m41s with its "
            "grace, and could not be suspended for that. A shorter --time might fit.",
        ),
        (
            waits.PromisedTooSoon(1, B1, 100, inf, inf),
            "What is free is promised to b1 from 1970-01-01T00:01:40Z. It has no --time, and "
            "could neither be restarted nor pause for that: `headway update 1 --time DURATION` "
            "would help.",
        ),
        (base.BookedWorkerGone("a", has_left=False), "a is out of contact."),
        (base.BookedGpusTaken("a", (STRANGER,)), "On a, GPU 0 is held by process 7 of stranger."),
        (
            excluded(fit.TakesNoWork(WorkerState.AWAY), "a"),
            "No worker can take it: a is out of contact.",
        ),
        (
            excluded(fit.TakesNoWork(WorkerState.SET_ASIDE), "a"),
            "No worker can take it: a is set aside for failing tasks.",
        ),
        (
            excluded(fit.FolderUnprobed(), "a", "b"),
            "No worker can take it: a and b are being asked about its folder.",
        ),
        (
            excluded(fit.TakesNoGuests(), "a"),
            "No worker can take it: a would run it under another person's account (the "
            "administrator can allow that with `shared_account = true` for the site).",
        ),
        (
            excluded(fit.AccountUnusable("there is no account alice"), "a"),
            "No worker can take it: a cannot run it (there is no account alice).",
        ),
        (
            excluded(fit.LacksFolder(b"data:set"), "a"),
            "No worker can take it: a does not have data:set.",
        ),
        (
            excluded(fit.GpusUsedByHand((STRANGER,)), "a"),
            "No worker can take it: a has GPUs that are withheld (GPU 0 is held by process 7 of "
            "stranger).",
        ),
        (
            excluded(fit.LifetimeTooShort(has_time_limit=True), "a"),
            "No worker can take it: a has a --lifetime that ends too soon.",
        ),
        (
            excluded(fit.LifetimeTooShort(has_time_limit=False), "a"),
            "No worker can take it: a has a --lifetime and it has no --time.",
        ),
    ],
)
def test_the_cause_of_a_wait(cause, sentence):
    assert text.explain(waits.Explanation(cause)) == sentence


@pytest.mark.parametrize(
    ("why", "sentence"),
    [
        (
            waits.Explanation(waits.AtMaxParallel(1), running=1, waiting=1),
            "1 running and 1 waiting. It is at its --max-parallel of 1.",
        ),
        (
            waits.Explanation(waits.NoBackfilling(), jobs_ahead=[2]),
            "The queue policy lets no job start ahead of another. Ahead of it in the queue: job 2.",
        ),
        (
            waits.Explanation(
                waits.AboutToStart(),
                exclusions=fit.Exclusions({fit.LacksFolder(b"/u"): ["a"]}, False),
            ),
            "It is about to start. Of the other workers, a does not share /u.",
        ),
    ],
)
def test_what_else_bears_on_a_wait(why, sentence):
    assert text.explain(why) == sentence


@pytest.mark.parametrize(
    ("prospect", "sentence"),
    [
        (
            sites.PilotsUnfit("campus", sites.PilotsTooBrief(1800, 1740, 3600, True), False),
            "No pilot is asked for at campus: its pilots last 30m, which leaves 29m for tasks, "
            "and it needs 1h with its grace.",
        ),
        (
            sites.PilotsUnfit("campus", sites.PilotsTooBrief(1800, 1740, None, False), False),
            "No pilot is asked for at campus: its pilots last 30m, and it has no --time and may "
            "not be restarted.",
        ),
        (
            sites.PilotsUnfit("campus", sites.PilotsOutlasted(300), False),
            "No pilot is asked for at campus: its pilots last 5m, and one of its tasks has "
            "outlasted one. Give --time, or checkpoint.",
        ),
        (
            sites.PilotsUnfit("campus", fit.LacksFolder(b"/home/u"), True),
            "No pilot is asked for at campus: its pilots do not share /home/u. With --sandbox or "
            "--output it needs no shared folder.",
        ),
        (
            sites.SiteInTrouble(
                "campus", sites.SiteHealth("suspended", base.Quoted("sbatch failed: no."))
            ),
            "campus is suspended. sbatch failed: no.",
        ),
        (
            sites.SiteInTrouble(
                "campus", sites.SiteHealth("suspended", sites.PolicyFailed("own", "ValueError"))
            ),
            "campus is suspended. Its policy own fails (ValueError).",
        ),
        (
            sites.SiteInTrouble(
                "campus",
                sites.SiteHealth(
                    "no_credential", sites.NoValidCredential((sites.CredentialExpires("a", True),))
                ),
            ),
            "campus has no valid credential. The credential a is skipped: it has expired.",
        ),
        (
            sites.PilotsComing(
                "slow", 1, PilotState.QUEUED, base.Quoted("Slurm says PENDING (Priority).")
            ),
            "slow has 1 pilot queued. Slurm says PENDING (Priority).",
        ),
        (
            sites.AwaitsCredential("campus", "cy", ["ann", "bob"]),
            "cy waits for a free credential at campus: they are in use by ann, bob.",
        ),
    ],
)
def test_what_a_site_is_doing_for_a_job(prospect, sentence):
    assert describe_prospect(prospect) == sentence
