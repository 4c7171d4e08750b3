"""The sentences of the stories of jobs, attempts, pilots and workers."""

import pytest

from headway import text
from headway.core.reasons import base, sites, story
from headway.model.jobs import Amendment
from tests.cluster import MB

FOR_B1 = base.Displacer("booking", 1)


@pytest.mark.parametrize(
    ("event", "sentence"),
    [
        (story.Evicted(checkpointed=True, displacer=FOR_B1), "Checkpointed for b1"),
        (story.Evicted(checkpointed=False, displacer=FOR_B1), "Restarted for b1"),
        (story.Updated(Amendment(time=7200, priority=0)), "Updated: time limit 2h, priority 0"),
        (story.Retrying(2, Amendment(memory=2**30)), "Retrying 2 tasks with memory 1G"),
        (story.Retrying(1, Amendment()), "Retrying 1 task"),
        (story.TasksStolen("b", "a", 4), "b stole 4 queued tasks from a"),
        (story.StagingExtended(5), "Its files came late: 5s is now allowed for them"),
        (
            story.WorkerQuarantined("bad", 60, 7),
            "bad is set aside for 1m: it failed 7 tasks in a row, of work that goes well elsewhere",
        ),
    ],
)
def test_an_event_of_a_job(event, sentence):
    assert text.describe_event(event) == sentence


@pytest.mark.parametrize(
    ("placement", "sentence"),
    [
        (
            story.ChosenByPolicy("b", "could finish it first", 5 * MB, 505 * MB),
            "b could finish it first, with 4.8M of its 481.6M of inputs to fetch.",
        ),
        (story.SharesInputs("b"), "b shares the folder with its inputs."),
        (story.Stolen((("b", "a"),)), "b stole it from the queue on a."),
    ],
)
def test_why_an_attempt_ran_where_it_did(placement, sentence):
    assert text.describe_placement(placement) == sentence


@pytest.mark.parametrize(
    ("remark", "sentence"),
    [
        (story.WasPreempted(FOR_B1), "It was preempted for b1."),
        (
            story.KillsItsWorkers("a"),
            "One worker after another was lost while it ran, a last. It may be what kills them.",
        ),
    ],
)
def test_a_remark_on_how_an_attempt_ended(remark, sentence):
    assert text.describe_ending(None, [remark]) == sentence


@pytest.mark.parametrize(
    ("reason", "sentence"),
    [
        (
            sites.NameTaken("a", "lab", 7),
            "The name a is taken by process 7 on lab. Give this worker another --name.",
        ),
        (
            sites.NameTaken("home"),
            "The name home is taken by the server's own worker. Give this worker another --name.",
        ),
        (sites.LifetimeOver(), "Its lifetime is over."),
        (sites.IdleTooLong(30), "It was idle for 30s."),
        (sites.PilotUnwanted(9), "Pilot 9 is no longer wanted."),
        (sites.MadeWay(), "It made way for a pilot that is needed."),
        (sites.JobWaits(1, deadline_at_risk=True), "Job 1 waits, and its deadline is at risk."),
        (
            sites.Joined("campus-1", "n1", {"cpus": 1}, 1800),
            "It has joined as campus-1 on n1, with 1 CPU. Its lifetime is 30m.",
        ),
    ],
)
def test_why_a_worker_or_a_pilot_comes_or_goes(reason, sentence):
    assert text.describe_transition(reason) == sentence
