"""The sentences of refusals, and the errors that carry them."""

from math import inf

import pytest

from headway import text
from headway.core.reasons import base, fit, obstacles, refusals
from headway.core.reasons.obstacles import Holding, Victim
from headway.model.errors import BadInputError, NotFoundError, RefusedError
from headway.model.jobs import Amendment
from headway.model.workers import WorkerState
from tests.cluster import GB
from tests.core.expected import B1, B2, JOB_1, excluded, held

STRANGER = base.GpuHolder("0", "process 7 of stranger")
ENDING = obstacles.LifetimeEnds("a", 30)


@pytest.mark.parametrize(
    ("refusal", "sentence"),
    [
        (refusals.NoSuchTask(1, 2, "1-1"), "Job 1 has no task 2. Its indexes are 1-1."),
        (
            refusals.WorkerNotLost("a", WorkerState.READY),
            "a is not lost. To make it exit, use `headway worker stop a`.",
        ),
        (
            refusals.WorkerNotLost("a", WorkerState.AWAY),
            "a is out of contact, but has not been given up yet. "
            "Remove it once `headway worker list` shows it as lost.",
        ),
        (refusals.NoSuchWorker("z"), "There is no worker z. `headway worker list` shows them."),
        (
            refusals.NoPartner(1, 4),
            "--after-each pairs tasks by index, and job 1 has no task 4. To wait for the whole "
            "job, use --after.",
        ),
        (refusals.TimeHasPassed("start", 1), "The start, 1970-01-01T00:00:01Z, has passed."),
        (
            refusals.NoFailedTasks(1, has_cancelled=True, has_skipped=False),
            "Job 1 has no failed tasks. To run its cancelled tasks, add --cancelled.",
        ),
        (refusals.AnotherUsersBooking(1, "u"), "b1 is u's, and only their jobs run in it."),
        (
            refusals.TooLargeForBooking(
                fit.NoneHasEnough("cpus", 4, 2, "w1", fit.Providers(booking=1))
            ),
            "A task needs 4 CPUs, and the most that any node of b1 offers is 2 CPUs (w1). Ask for "
            "less, or book more.",
        ),
        (
            refusals.NoWorkerForAccount("alice", "a", "there is no account alice"),
            "No worker can run commands for alice. On a, there is no account alice.",
        ),
        (refusals.PauseRisksDeadline(1), "Pausing it could break the deadline of job 1."),
        (
            refusals.PauseKeepsTooMuch(1),
            "While paused, job 1 would keep GPUs or memory that are promised to another later on. "
            "`headway plan` shows to whom.",
        ),
        (
            refusals.PauseOutlastsWorker(2, "short"),
            "While paused, job 2 would be lost at the end of the lifetime of short.",
        ),
        (
            refusals.NoRoomToGrow(1, Amendment(memory=8 * GB)),
            "That much is not free where job 1 runs, and it has nothing waiting. If it fails, use "
            "`headway retry 1 --memory 8G`.",
        ),
        (
            refusals.ChangeBreaksDeadline(1, 300),
            "With these terms, job 1 could not keep its deadline of 1970-01-01T00:05:00Z.",
        ),
        (
            refusals.ChangeBreaksDeadline(2, 300, obstacles.NeedsForce([Victim(1, None, "u", 60)])),
            "With these terms, job 2 needs more room for its deadline of 1970-01-01T00:05:00Z. "
            "It would restart job 1 of u (running for 1m). To do that, add --force.",
        ),
        (
            refusals.TooFarAhead("u", 86400, 86400),
            "u may book 1d ahead: until 1970-01-02T00:00:00Z.",
        ),
        (
            refusals.OverAllowance("u", "gpus", 36000, 28800, 10800),
            "u may have 10 GPU hours booked at a time, has 8, and this would add 3.",
        ),
        (
            refusals.DependencyUnplannable(1, "no_time_limit"),
            "It waits for job 1, which has no --time. Give it one with `headway update 1 --time "
            "DURATION`.",
        ),
        (
            refusals.NoWorkerToPromise(
                "booking", excluded(fit.TakesNoWork(WorkerState.DRAINING), "a")
            ),
            "A booking is promised only on workers that are present. No worker can take it: a is "
            "draining.",
        ),
        (
            refusals.CannotBook(
                held(
                    "gpus", Holding(B1, 3, 9000, user="u"), start=7200, end=14400, needed=2, free=1
                ),
                9000,
            ),
            "It needs 2 GPUs, and from 1970-01-01T02:00:00Z to 1970-01-01T04:00:00Z w1 has only 1 "
            "GPU free (b1 of u holds 3 GPUs until 1970-01-01T02:30:00Z).\n"
            "The earliest start is 1970-01-01T02:30:00Z: use --from 1970-01-01T02:30:00Z, or "
            "--from earliest.",
        ),
        (
            refusals.CannotMeetDeadline(109, obstacles.TakesTooLong(1, 110, 0), 180),
            "It cannot be sure to end by 1970-01-01T00:01:49Z. It may take 1m50s, at the full "
            "--time and --grace.\n"
            "The earliest deadline is 1970-01-01T00:03:00Z: use --deadline 1970-01-01T00:03:00Z.",
        ),
        (
            refusals.CannotStartNow(
                held("cpus", Holding(B1, 1, 200, user="u"), start=0, end=60), 200
            ),
            "It needs 1 CPU, and from 1970-01-01T00:00:00Z to 1970-01-01T00:01:00Z w1 has 0 CPUs "
            "free (b1 of u holds 1 CPU until 1970-01-01T00:03:20Z).\n"
            "There is room from 1970-01-01T00:03:20Z. Without --now, it waits its turn.",
        ),
        (
            refusals.TasksStillRunning(1),
            "1 task still running or paused. Wait, or use --force: what is stopped then runs "
            "again at the next start.",
        ),
    ],
)
def test_a_refusal_gives_the_cause_and_the_remedy(refusal, sentence):
    assert text.describe_refusal(refusal) == sentence


@pytest.mark.parametrize(
    ("shortfall", "sentence"),
    [
        (
            fit.NoneHasEnough("cpus", 5, 4, "big", fit.Providers()),
            "A task needs 5 CPUs, and the most that any worker offers is 4 CPUs (big).",
        ),
        (
            fit.NoneHasEnough("cpus", 9, 8, "campus", fit.Providers(sites_too=True)),
            "A task needs 9 CPUs, and the most that any worker or site offers is 8 CPUs (campus).",
        ),
        (
            fit.NoneHasAll({"cpus": 2, "gpus": 1}, fit.Providers()),
            "A task needs 2 CPUs, 1 GPU, and no one worker offers all of that.",
        ),
        (
            fit.TooFewNodes(3, {"cpus": 4}, 2),
            "A task needs 3 nodes with 4 CPUs each, and there are only 2.",
        ),
        (
            fit.UnknownTarget(("c",), fit.KnownNames(["a", "b"], ["campus"], [])),
            "A task needs to be on c, and the workers are a and b and the sites are campus.",
        ),
    ],
)
def test_a_task_that_is_too_large_is_told_what_there_is(shortfall, sentence):
    assert text.describe_refusal(refusals.TooLarge(shortfall, is_booking=False)) == sentence


@pytest.mark.parametrize(
    ("obstacle", "sentence"),
    [
        (
            obstacles.NeedsForce([Victim(1, None, "other", 60)]),
            "It would restart job 1 of other (running for 1m). To do that, add --force.",
        ),
        (obstacles.LifetimeEnds("a", 1100), "The lifetime of a ends at 1970-01-01T00:18:20Z."),
        (
            obstacles.PromisedAfterBooking(1, "w1", B2, "u", 160, 60),
            "What b1 has on w1 is promised to b2 of u from 1970-01-01T00:02:40Z. "
            "It can be extended by 1m at most.",
        ),
        (
            obstacles.GpusHeld("a", ["0", "2"], 0, 60, (STRANGER,), [Holding(B1, 1, inf, "v")]),
            "GPUs 0,2 of a are not free from 1970-01-01T00:00:00Z to 1970-01-01T00:01:00Z "
            "(GPU 0 is held by process 7 of stranger; b1 of v holds 1 GPU).",
        ),
        (
            obstacles.TakesTooLong(200, 500, 0),
            "Its 200 tasks may take 8m20s, at the full --time and --grace.",
        ),
        (
            obstacles.TakesTooLong(1, 30, 20),
            "It may take 30s, at the full --time and --grace, and 20s to fetch inputs.",
        ),
        (
            obstacles.DependenciesEndLate([3], 200),
            "It waits for job 3, which may not end until 1970-01-01T00:03:20Z.",
        ),
        (
            held(
                "cpus",
                Holding(base.Occupant("reservation", 1), 1, 300, user="u"),
                start=200,
                end=210,
            ),
            "It needs 1 CPU, and from 1970-01-01T00:03:20Z to 1970-01-01T00:03:30Z w1 has 0 CPUs "
            "free (the plan for job 1 of u holds 1 CPU until 1970-01-01T00:05:00Z).",
        ),
        (
            held("gpus", Holding(JOB_1, 1, inf, user="u"), start=100, end=200),
            "It needs 1 GPU, and from 1970-01-01T00:01:40Z to 1970-01-01T00:03:20Z w1 has 0 GPUs "
            "free (job 1 of u holds 1 GPU with no time limit).",
        ),
        (
            held("gpus", Holding(JOB_1, 1, inf, user="u", notice=30), start=10, end=110),
            "It needs 1 GPU, and from 1970-01-01T00:00:10Z to 1970-01-01T00:01:50Z w1 has 0 GPUs "
            "free (job 1 of u holds 1 GPU and needs 30s of notice).",
        ),
        (
            obstacles.Held("gpus", 1, 0, "a", 100, 200, (STRANGER,), []),
            "It needs 1 GPU, and from 1970-01-01T00:01:40Z to 1970-01-01T00:03:20Z a has 0 GPUs "
            "free (GPU 0 is held by process 7 of stranger).",
        ),
    ],
)
def test_an_obstacle_names_what_is_in_the_way(obstacle, sentence):
    assert text.describe_refusal(refusals.CannotExtend(obstacle)) == sentence


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [
        (refusals.NoSuchWorker("z"), NotFoundError),
        (refusals.NoSuchTask(1, 2, "1"), NotFoundError),
        (refusals.TimeHasPassed("start", 1), BadInputError),
        (refusals.NoPartner(1, 4), BadInputError),
        (refusals.PauseRisksDeadline(1), RefusedError),
        (refusals.TasksStillRunning(1), RefusedError),
    ],
)
def test_an_error_has_the_kind_the_code_and_the_sentence_of_its_refusal(refusal, kind):
    error = text.error_for(refusal)

    assert (type(error), error.code) == (kind, refusal.code)
    assert str(error) == text.describe_refusal(refusal)


def test_an_error_has_the_earliest_time_that_would_work():
    obstacle = obstacles.LifetimeEnds("a", 1100)

    assert text.error_for(refusals.CannotBook(obstacle, 180)).earliest.timestamp() == 180
    assert text.error_for(refusals.CannotStartNow(obstacle, 180)).earliest.timestamp() == 180
    assert text.error_for(refusals.CannotMeetDeadline(9, obstacle, 180)).earliest.timestamp() == 180
    assert text.error_for(refusals.CannotBook(obstacle, None)).earliest is None


@pytest.mark.parametrize(
    ("refusal", "remedy"),
    [
        (
            refusals.CannotBook(ENDING, None, vacancy=obstacles.Vacancy(["b", "c"])),
            "b and c have room then: use --on b --on c.",
        ),
        (
            refusals.CannotBook(ENDING, None, vacancy=obstacles.Vacancy(["b"], ("0", "1"))),
            "b has GPUs 0,1 free then: use --on b --gpu-ids 0,1.",
        ),
        (
            refusals.CannotExtend(ENDING, refusals.OtherPlace(["b"], 0, 60, rebooks=3)),
            "b has room for all of it: use `headway rebook b3 --on b "
            "--until 1970-01-01T00:01:00Z`.",
        ),
        (
            refusals.CannotExtend(ENDING, refusals.OtherPlace(["b"], 0, 60)),
            "b has room for a second booking then: give `headway book` --on b "
            "--from 1970-01-01T00:00:00Z --until 1970-01-01T00:01:00Z.",
        ),
    ],
)
def test_a_refused_booking_is_told_of_a_free_worker(refusal, remedy):
    assert text.describe_refusal(refusal).splitlines()[1] == remedy
