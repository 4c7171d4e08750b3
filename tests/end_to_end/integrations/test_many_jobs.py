"""Submitting many jobs at once, long chains of files, and waiting for many jobs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from headway import (
    BadInputError,
    BatchError,
    HeadwayWarning,
    NewJob,
    NotFoundError,
    RefusedError,
    WaitTimeoutError,
)
from headway.client import batches
from headway.client.transport import Transport
from headway.client.waiting import watch
from headway.model.batches import BatchResult
from headway.model.home import Home
from tests.end_to_end.driver import until


def held(client, count):
    return client.submit_many(NewJob(["true"], held=True) for _ in range(count))


def post(server, *entries):
    return Transport(Home(server.home)).call(
        "POST", "/jobs/batch", list[BatchResult], {"jobs": entries}
    )


def entry(key=None, **earlier):
    return {"job": {"argv": ["true"], "cwd": "/", "held": True, "key": key}, "earlier": earlier}


@pytest.mark.parametrize("per_request", [2, 1000])
def test_jobs_depend_on_earlier_ones_of_the_same_call(client, monkeypatch, per_request):
    monkeypatch.setattr(batches, "MAX_BATCH_JOBS", per_request)
    before = client.submit(["true"])
    make = NewJob("echo $WORD > a", shell=True, output="a", env={"WORD": "made"})
    sweep = NewJob(["true"], array="1-3")
    paired = NewJob(["true"], array="1-3", after_each=sweep)
    bare = NewJob("echo ${WORD-none} ${PYTEST_VERSION-none}", shell=True, clean_env=True)
    read = NewJob(["cat", "a"], input="a", after=[make, paired, before], after_any=bare)

    jobs = client.submit_many([make, sweep, paired, bare, read])

    assert [job.id for job in jobs] == [*range(before.id + 1, before.id + 6)]
    assert jobs[4].wait().state == "succeeded"
    assert (jobs[3].logs(), jobs[4].logs()) == (b"none none\n", b"made\n")
    assert [*jobs[4].show().after] == [before.id, jobs[0].id, jobs[2].id]


@pytest.mark.parametrize("per_request", [1, 1000])
def test_a_refusal_takes_only_the_jobs_that_depend_on_it(client, monkeypatch, per_request):
    monkeypatch.setattr(batches, "MAX_BATCH_JOBS", per_request)
    huge = NewJob(["true"], cpus=1000)
    new = [NewJob(["true"]), huge, NewJob(["true"], after_any=huge), NewJob(["true"], after=10**9)]

    with pytest.raises(BatchError, match=r"3 of 5 jobs.*position 1") as raised:
        client.submit_many([*new, NewJob(["true"])])

    first, *refused, last = raised.value.jobs
    assert refused == [None] * 3
    assert (first.wait().state, last.wait().state) == ("succeeded", "succeeded")
    kinds = {position: type(error) for position, error in raised.value.errors.items()}
    assert kinds == {1: RefusedError, 2: RefusedError, 3: NotFoundError}


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (NewJob([]), "position 1: There is no command"),
        (NewJob(["true"], after=NewJob(["true"])), "does not come earlier"),
        (NewJob(["true"], after="last"), "position 1: .*`last`"),
        (NewJob(["true"], cpus=0), "position 1: .*cpus"),
        (NewJob(["true"], name="\udc80"), "position 1: .*not valid text"),
        (NewJob(["job"], script="#!/bin/sh\n" + "#" * 3_000_000), "by itself"),
        (["true"], "not a NewJob"),
    ],
)
def test_a_malformed_call_submits_nothing(client, monkeypatch, bad, told):
    monkeypatch.setattr(batches, "MAX_BATCH_JOBS", 1)

    with pytest.raises(BadInputError, match=told):
        client.submit_many([NewJob(["true"], held=True), bad])

    assert client.jobs(finished=0) == []


def test_a_new_job_that_is_given_twice_is_awaited_twice(client):
    twice = NewJob(["true"], held=True)

    first, second, last = client.submit_many([twice, twice, NewJob(["true"], after=twice)])

    assert [*last.show().after] == [first.id, second.id]


def test_a_new_job_keeps_the_arguments_that_it_was_made_with(client):
    command, env, grid, new = ["sh", "-c", ""], {}, {"size": [0]}, []
    for number in range(2):
        command[2] = f"echo {number} $SEED {{size}}"
        env["SEED"] = grid["size"][0] = str(number)
        new.append(NewJob(command, env=env, grid=grid, after=new))

    first, second = client.submit_many(new)

    assert second.wait().state == "succeeded"
    assert (first.logs(), second.logs()) == (b"0 0 0\n", b"1 1 1\n")


def test_no_job_overtakes_one_whose_many_dependencies_are_slow_to_read(server, client):
    finished = [job.id for job in held(client, 600)]
    client.cancel(mine=True)
    entries = [entry(), entry(), entry(), entry()]
    for each in entries[::2]:
        each["job"]["after_any"] = finished

    ids = [each.receipt.id for each in post(server, *entries)]

    assert ids == sorted(ids)


def test_jobs_that_are_slow_to_accept_go_in_small_requests(client, monkeypatch):
    sizes, send = [], batches.send_submissions
    monkeypatch.setattr(batches, "send_submissions", lambda *x: sizes.append(len(x[3])) or send(*x))

    client.submit_many(NewJob(["true"], array="1-2", held=True) for _ in range(25))

    assert sizes == [10, 10, 5]


def test_sweeps_whose_requests_are_repeated_at_once_are_made_once(server, client):
    sweeps = [entry(f"sweep{n}") for n in range(20)]
    for each in sweeps:
        each["job"]["array"] = "1-2"

    with ThreadPoolExecutor(4) as pool:
        answers = [*pool.map(lambda _: post(server, *sweeps), range(4))]

    assert answers == answers[:1] * 4
    assert len(client.jobs(finished=0)) == 20


def test_a_repeated_batch_makes_each_job_once(server, client):
    entries = [*(entry(f"key{n}") for n in range(150)), entry("end", after=[0, 149])]
    begun = post(server, *entries[:10])

    with ThreadPoolExecutor(3) as pool:
        answers = [*pool.map(lambda _: post(server, *entries), range(3))]

    assert answers[0] == answers[1] == answers[2]
    assert answers[0][:10] == begun
    assert len(client.jobs(finished=0)) == 151


@pytest.mark.parametrize(
    ("entries", "told"),
    [
        ([entry("same"), entry(), entry("same")], "positions 0 and 2 have the same key"),
        ([entry(), entry(after=[1])], "position 1"),
        ([entry()] * 1001, "1000"),
    ],
)
def test_a_malformed_batch_is_refused_whole(server, client, entries, told):
    with pytest.raises(BadInputError, match=told):
        post(server, *entries)

    assert client.jobs(finished=0) == []


@pytest.mark.parametrize(
    ("env", "told"),
    [({"": "x"}, "cannot name"), ({"A=B": "x"}, "cannot name"), ({"A": "\0"}, "variable A has")],
)
def test_a_bad_variable_refuses_only_its_job(server, client, env, told):
    bad = {"job": {"argv": ["true"], "cwd": "/", "env": {"GOOD": "a=b", **env}}}

    refused, accepted = post(server, bad, entry())

    assert told in refused.problem.message
    assert accepted.receipt.tasks == 1


def test_an_input_may_be_made_anywhere_up_a_chain(client):
    def link(after, output, input=()):
        return client.submit(["true"], after=after, input=input, output=output, held=True)

    last = link(None, "first/")
    for number in range(30):
        last = link(last, f"deep/{number}", input="first/file")
    link(last, "end", input=["deep/3", "deep"])

    with pytest.raises(BadInputError, match="first/file does not exist"):
        link(link(None, "other"), "end", input="first/file")
    with pytest.warns(HeadwayWarning, match="never does not exist yet"):
        link(link(last, ()), "end", input="never")


def test_the_end_of_a_long_chain_of_snapshots_reads_what_its_beginning_wrote(client, tmp_path):
    for name in ("written", "declared"):
        (tmp_path / name).write_text("old\n")
    first = client.submit("echo new > written", shell=True, snapshot=True, held=True)
    last = client.submit("echo new > declared", shell=True, output="declared", after=first)
    for _ in range(20):
        last = client.submit(["true"], snapshot=True, after=last)
    last = client.submit(["cat", "written", "declared"], snapshot=True, after=last)

    first.resume()

    assert (last.wait().state, last.logs()) == ("succeeded", b"new\nnew\n")


def test_a_long_chain_of_snapshots_freezes_what_links_that_have_succeeded_wrote(client, tmp_path):
    first = client.submit("touch a b", shell=True, output="b", snapshot=True, held=True)
    gate = last = client.submit(["true"], after=first, snapshot=True, held=True)
    for _ in range(17):
        last = client.submit(["true"], snapshot=True, after=last)
    first.resume()
    first.wait()
    for name in "ab":
        (tmp_path / name).write_text("submitted\n")
    last = client.submit(["cat", "a", "b"], snapshot=True, after=last)
    for name in "ab":
        (tmp_path / name).write_text("edited\n")

    gate.resume()

    assert (last.wait().state, last.logs()) == ("succeeded", b"submitted\nsubmitted\n")


def test_a_watcher_misses_no_job_that_is_added_again_while_it_asks(client):
    (job,) = held(client, 1)
    job.cancel()
    watcher = client.end_watcher()
    watcher.add(job)
    transport = watcher._transport = copy(watcher._transport)

    def call(method, path, *arguments, **query):
        if path == "/endings":
            watcher.discard(job)
        else:
            watcher.add(job)
        return Transport.call(transport, method, path, *arguments, **query)

    watcher.add(held(client, 1)[0])
    transport.call = call
    assert watcher.take(timeout=0) == []
    del transport.call

    assert watcher.take(timeout=0) == [job.id]


def test_a_watcher_refuses_a_bad_number_and_goes_on(client):
    watcher, job = client.end_watcher(), client.submit(["true"])
    watcher.add(job)

    with pytest.raises(BadInputError):
        watcher.add(-1)

    assert watcher.take() == [job.id]


def test_a_watcher_gives_each_ending_once_and_across_a_restart(server, client):
    early, later, latest, unwatched = held(client, 4)
    early.cancel()
    watcher = client.end_watcher()
    for job in (early, later, latest):
        watcher.add(job)

    assert watcher.take() == [early.id]
    unwatched.cancel()
    assert watcher.take(timeout=0) == []
    later.resume()
    assert watcher.take() == [later.id]
    latest.cancel()
    server("server", "restart")
    assert watcher.take() == [latest.id]
    assert watcher.take() == []


def test_waiting_for_many_jobs_asks_only_about_those_that_end(server, client):
    jobs = held(client, 200)
    transport, listed = Transport(Home(server.home)), []

    def call(*arguments, **query):
        answer = Transport.call(transport, *arguments, **query)
        listed.extend(answer if isinstance(answer, list) else ())
        return answer

    transport.call = call
    updates = watch(transport, [job.id for job in jobs], timeout=None)
    next(updates)
    for job in jobs[:-4:-1]:
        job.cancel()
        assert next(updates)[jobs.index(job)].state == "cancelled"

    assert len(listed) < 2.5 * len(jobs)
    with pytest.raises(WaitTimeoutError, match=f"Job {jobs[0].id} is still paused"):
        [*watch(transport, [job.id for job in jobs], timeout=0.1)]
    client.cancel(mine=True)
    *_, final = updates
    assert {info.state for info in final} == {"cancelled"}


def test_each_of_many_callbacks_is_called_once(client):
    jobs, called, lock = held(client, 30), [], threading.Lock()

    def record(job):
        with lock:
            called.append(job.id)

    for job in jobs:
        job.add_done_callback(record)
    client.cancel(mine=True)

    until(lambda: sorted(called) == [job.id for job in jobs])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_calls_its_own_callbacks_and_not_its_parents(client):
    (job,), called = held(client, 1), []
    job.add_done_callback(lambda _: called.append("parent"))

    if (child := os.fork()) == 0:
        try:
            job.add_done_callback(lambda _: called.append("child"))
            job.cancel()
            until(lambda: called)
        finally:
            os._exit(0 if called == ["child"] else 1)

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    until(lambda: called == ["parent"])
