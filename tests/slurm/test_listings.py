"""What squeue and sacct make of a listing, where the answer depends on the age of its jobs."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from headway import Client, Failure, QueueAttempt, QueueJob, QueueTask, State, TaskRange
from headway_slurm import sacct, squeue
from headway_slurm.entries import format_elements
from headway_slurm.errors import SlurmError
from headway_slurm.ids import parse_indexes


def ago(minutes):
    return datetime.now(UTC) - timedelta(minutes=minutes)


def job(id, *, indexes="1", started=(), unstarted=(), **terms):
    blank = dict.fromkeys(("started", "memory", "not_before", "deadline", "booking", "jobs_ahead"))
    usual = {"name": "job", "user": "ann", "account": "", "own": True, "command": "true"}
    usual |= {"cwd": "/", "cpus": 1, "gpus": 0, "nodes": 1, "resources": {}, "annotations": {}}
    usual |= {"on": (), "not_on": (), "exclusive": False, "paused": False, "awaits": []}
    return QueueJob(
        id=id,
        state=State.RUNNING,
        tasks=sum(map(len, parse_indexes(indexes))),
        counts={},
        indexes=indexes,
        numbered=indexes != "1",
        submitted=ago(600),
        ended=None,
        started_tasks=list(started),
        unstarted_tasks=list(unstarted),
        **blank | usual | terms,
    )


def run(start, end=None, **outcome):
    started = ago(start)
    times = {"started": started, "ended": end and started + timedelta(minutes=start - end)}
    return QueueAttempt(attempt=1, workers=("n1",), cpus=1, **times, **outcome)


def single(id, state, *runs):
    task = QueueTask(index=1, number=id, state=state, attempts=list(runs))
    return replace(job(id, started=[task]), ended=runs[-1].ended if state.finished else None)


def waiting(indexes, reason_code="resources"):
    count = sum(map(len, parse_indexes(indexes)))
    return TaskRange(indexes=indexes, count=count, state=State.WAITING, reason_code=reason_code)


@pytest.fixture
def printed(monkeypatch, capsys, tmp_path):
    """Runs a command against a server that has these jobs, and returns its words."""
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path))

    def printed(jobs, command, line):
        def queue(_, ids=None, **__):
            numbers = [int(str(each).partition(".")[0]) for each in ids or ()]
            return [x for x in jobs if not ids or any(0 <= n - x.id < x.tasks for n in numbers)]

        monkeypatch.setattr(Client, "queue", queue)
        assert command.main(line.split()) == 0
        return capsys.readouterr().out.split()

    return printed


def test_squeue_forgets_a_job_five_minutes_after_its_end(printed):
    jobs = [single(1, State.SUCCEEDED, run(9, 6)), single(2, State.SUCCEEDED, run(9, 4))]

    assert printed(jobs, squeue, "-h -t all -o %i") == ["2"]
    assert printed(jobs, squeue, "-h -j 2") == []
    with pytest.raises(SlurmError, match="Invalid job id specified"):
        printed(jobs, squeue, "-h -j 1")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-S now-5hours", "1 2 3 4"),
        ("-S now-150minutes", "2 3 4"),
        ("-S now-5hours -E now-200minutes", "1 2 3 4"),
        ("-S now-20hours -E now-11hours", ""),
        ("-s R", "3"),
        ("-s R -S now-100minutes", "2"),
        ("-s F", ""),
        ("-s F -S now-5hours -E now", "2"),
        ("-s PD", "4"),
        ("-s CD -j 1,2", "1"),
        ("-j 1,5", "1 5"),
    ],
)
def test_sacct_has_the_periods_of_slurms_manual(printed, options, expected):
    jobs = [
        single(1, State.SUCCEEDED, run(240, 180)),
        single(2, State.FAILED, run(120, 60, exit_code=1, failure=Failure.EXIT)),
        single(3, State.RUNNING, run(30)),
        job(4, unstarted=[waiting("1")]),
        job(5, unstarted=[waiting("1", "paused_by_user")]),
    ]

    assert printed(jobs, sacct, f"-nXP -o JobID {options}") == expected.split()


def test_a_task_that_will_run_again_is_pending_and_its_earlier_runs_are_duplicates(printed):
    runs = run(30, 20, failure=Failure.LOST, interrupted=True), run(15, 10, interrupted=True)
    jobs = [single(1, State.WAITING, *runs)]

    assert printed(jobs, squeue, "-h -O State:|,NodeList:|,RestartCnt:") == ["PENDING||2"]
    assert printed(jobs, sacct, "-nXPD -j 1 -o State,Elapsed") == [
        "NODE_FAIL|00:10:00",
        "REQUEUED|00:05:00",
        "PENDING|00:00:00",
    ]


def test_waiting_elements_share_a_line_and_can_be_named_by_their_own_numbers(printed):
    parts = [waiting("0-1", "next_on_worker"), waiting("2-9999999", "max_parallel")]
    huge = [job(7, indexes="0-9999999", unstarted=parts, max_parallel=2)]
    small = [job(7, indexes="0-30:10", unstarted=[waiting("0-30:10")])]

    assert printed(huge, squeue, "-h -o %i|%r") == ["7_[0-9999999%2]|JobArrayTaskLimit"]
    assert printed(huge, squeue, "-h -o %i -j 7_[1-3,9000]") == ["7_[1-3,9000]"]
    assert printed(small, squeue, "-h -o %i|%A -j 9") == ["7_10|9"]
    assert printed(small, squeue, "-hr -o %A") == ["8", "9", "10", "7"]


@pytest.mark.parametrize(
    ("indexes", "expected"),
    [
        ("0-4,5-9", "0-9"),
        ("1-7:3,8", "1,4,7-8"),
        ("0-10:2", "0,2,4,6,8,10"),
        ("0-6:2,8-12:2", "0-12:2"),
        ("0-8:2,11,12", "0,2,4,6,8,11-12"),
    ],
)
def test_elements_are_written_with_a_step_only_where_slurm_does(indexes, expected):
    assert format_elements(parse_indexes(indexes)) == expected
