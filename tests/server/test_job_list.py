"""Searching the stored jobs, a page at a time."""

import asyncio
import shlex
from itertools import islice

import pytest

from headway.model.commands import Command, Definition
from headway.model.jobs import State
from headway.model.limits import MAX_NUMBER
from headway.server.views import job_list
from headway.store import job_search
from headway.store.job_search import JobSearch
from tests import cluster as clusters


def find(cluster, before=None, after=None, **search):
    listings = cluster.reader.listings
    return asyncio.run(job_list.find_jobs(listings, JobSearch(**search), before, after))


def ids(found):
    return [job.id for job in found.jobs]


def test_pages_cover_every_match_once_in_both_directions(cluster, monkeypatch):
    monkeypatch.setattr(job_list, "PAGE_JOBS", 2)
    monkeypatch.setattr(job_search, "STEP_JOBS", 3)
    for user in "uvuuvvvvuuv":
        cluster.submit(user=user)

    cursors = [{}, {"before": 9}, {"before": 3}, {"after": 1}, {"after": 4}, {"before": 1}]
    pages = [find(cluster, user="u", **cursor) for cursor in cursors]

    assert [(page.has_newer, ids(page), page.has_older) for page in pages] == [
        (False, [10, 9], True),
        (True, [4, 3], True),
        (True, [1], False),
        (True, [4, 3], True),
        (False, [10, 9], True),
        (True, [], False),
    ]


def test_jobs_are_found_by_state_and_by_when_they_were_submitted(cluster):
    cluster.add_worker()
    cluster.submit(at=10, run=1, code=1)
    cluster.submit(at=20)
    cluster.submit(at=30)

    assert ids(find(cluster, state=State.FAILED)) == [1]
    assert ids(find(cluster, unfinished=True)) == [3, 2]
    assert ids(find(cluster, since=20, until=30)) == [2]


@pytest.mark.parametrize(
    ("text", "is_found"),
    [("ann TRAIN last=it's", True), ("1", True), ("last=%", False), ("private", False)],
)
def test_the_whole_command_is_searched_and_never_its_environment(
    cluster, monkeypatch, text, is_found
):
    words = ["train", "x" * 400, "last=it's"]
    command = Command(tuple(map(str.encode, words)), b"/", env={b"KEY": b"private"})
    summary = shlex.join(words)[:297] + "..."
    monkeypatch.setattr(clusters, "DEFINITION", Definition(command, summary))
    cluster.submit(user="ann")

    assert ids(find(cluster, text=text)) == ([1] if is_found else [])


def test_a_search_that_finds_nothing_can_pause_after_each_step(cluster, monkeypatch):
    monkeypatch.setattr(job_search, "STEP_JOBS", 2)
    for _ in range(6):
        cluster.submit()

    steps = cluster.reader.listings.searcher.matches(JobSearch(user="nobody"), "older", MAX_NUMBER)

    assert [*islice(steps, 10)] == [None] * 3
