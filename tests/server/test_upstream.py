"""What a link must know of the jobs before it takes as few steps in a long chain as in a short."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from headway.core import events
from headway.core.scheduler import Scheduler
from headway.files import operations
from headway.model.commands import Command, Definition
from headway.model.files import Input
from headway.model.jobs import JobSpec
from headway.server.submission.ancestry import Ancestries
from headway.server.submission.inputs import InputChecker
from headway.server.submission.lineage import Lineage
from headway.server.submission.upstream import Unpromised, Upstream, ancestors

LINKS = 300


class Graph:
    """A scheduler without workers, with as much of a driver as the searches use."""

    def __init__(self):
        self.scheduler = Scheduler(events.Snapshot(), 0.0)
        self.queries, self.reader, self.after_commit = self.scheduler.queries, self, []
        self.job = self.queries.jobs.__getitem__
        self.commands, self.reads = {}, 0

    def command(self, id):
        self.reads += 1
        return self.commands[id]

    def add(self, *after, outputs=()):
        id = len(self.commands) + 1
        self.commands[id] = Command((b"true",), b"/work", {}, outputs=tuple(map(path, outputs)))
        self.scheduler.handle([events.Submit(waiting_for(*after))], 0.0)
        return id


def waiting_for(*after):
    return JobSpec(user="u", name="job", after=after)


def path(name):
    return str(name).encode()


async def unpromised(upstream, after, *names):
    inputs = {b"/work/" + path(name): Input.parse(path(name)) for name in names}
    return await upstream.first_unpromised(waiting_for(*after), inputs.copy, len(inputs))


@pytest.mark.parametrize("source", [lambda link: 0, lambda link: link // 2, lambda link: link - 50])
@pytest.mark.parametrize("from_the_side", [False, True])
def test_a_link_finds_the_maker_of_an_input_however_far_up_it_is(source, from_the_side):
    async def submit_chain():
        graph = Graph()
        upstream, last = Upstream(graph), graph.add(outputs=["link0", "side0/"])
        for link in range(1, LINKS):
            after = last, graph.add(outputs=[f"side{link}/"])
            number = max(source(link), 0)
            wanted = f"side{number}/file" if from_the_side else f"link{number}"
            assert await unpromised(upstream, after, wanted, f"link{link - 1}") is None
            last = graph.add(*after, outputs=[f"link{link}"])
        return graph.reads

    assert asyncio.run(submit_chain()) <= 5 * LINKS


def test_the_search_for_an_input_that_nobody_declares_ends_soon():
    async def submit_chain():
        graph = Graph()
        upstream, last = Upstream(graph), graph.add()
        for _ in range(LINKS):
            assert await unpromised(upstream, [last], "x") == Unpromised(Input.parse(b"x"), True)
            last = graph.add(last)
        return graph.reads

    assert asyncio.run(submit_chain()) <= 16 * LINKS


def test_a_known_maker_does_not_count_for_a_job_that_does_not_wait_for_it():
    graph = Graph()
    upstream = Upstream(graph)
    maker, stranger = graph.add(outputs=["deep/a"]), graph.add(outputs=["b"])

    def ask(after, name):
        return asyncio.run(unpromised(upstream, [after], name))

    assert ask(maker, "deep/a") is ask(maker, "deep") is None
    assert ask(stranger, "deep/a") == Unpromised(Input.parse(b"deep/a"), False)
    assert ask(maker, "deep/b") == Unpromised(Input.parse(b"deep/b"), False)


def random_graph(seed):
    """Yields the graph, and the dependencies of the job that is added next."""
    graph, dice = Graph(), random.Random(seed)
    graph.add(outputs=[1])
    for id in range(2, 150):
        near = range(max(id - dice.choice([1, 1, 3, 40]), 1), id)
        after = tuple(sorted(set(dice.choices(near, k=dice.choice([1, 1, 2])))))
        yield graph, after
        graph.add(*after, outputs=[id])


@pytest.mark.parametrize("seed", range(3))
def test_only_ancestors_are_shown_to_be_awaited(seed):
    lineage = Lineage()
    for graph, after in random_graph(seed):
        walked = {job.id for job in ancestors(graph.job, waiting_for(*after))}

        assert (
            {*after} <= lineage.surely_awaited(graph.queries.jobs, after, graph.commands) <= walked
        )


@pytest.mark.parametrize("seed", range(3))
def test_what_is_taken_over_from_earlier_links_is_what_a_walk_finds(seed):
    async def submit_all():
        ancestries = None
        for graph, after in random_graph(seed):
            ancestries = ancestries or Ancestries(graph)
            found = await ancestries.of(waiting_for(*after))
            walked = sorted(job.id for job in ancestors(graph.job, waiting_for(*after)))
            assert [*found.jobs] == walked
            assert {*found.outputs} == {b"/work/%d" % id for id in walked}

    asyncio.run(submit_all())


def test_two_chains_of_snapshots_that_take_turns_read_and_store_little():
    async def submit_chains():
        graph = Graph()
        ancestries, ends = Ancestries(graph), [graph.add(), graph.add()]
        for _ in range(LINKS):
            for place, last in enumerate(ends):
                found = await ancestries.of(waiting_for(last))
                ends[place] = graph.add(last, outputs=["model"])
        return found, graph.reads

    found, reads = asyncio.run(submit_chains())

    assert found == (found.jobs, [b"/work/model"], 2)
    assert found.jobs.runs == (range(2, 2 * LINKS + 1, 2),)
    assert reads <= 2 * 2 * LINKS


def driver_of(cluster):
    """As much of a driver as the searches use. `lookups` counts the jobs that it is asked for."""
    driver = SimpleNamespace(
        queries=cluster.queries, reader=cluster.reader, after_commit=[], report_hooks=[], lookups=0
    )

    def job(id):
        driver.lookups += 1
        return cluster.queries.jobs.get(id) or cluster.reader.job(id)

    driver.job, on_commit = job, cluster.on_commit
    cluster.on_commit = lambda changes: [x(changes) for x in (on_commit, *driver.after_commit)]
    return driver


def ancestors_after(ancestries, *jobs):
    return [*asyncio.run(ancestries.of(waiting_for(*(job.id for job in jobs)))).jobs]


def test_a_chain_that_runs_while_it_grows_drops_each_link_that_succeeds(cluster):
    cluster.add_worker()
    driver = driver_of(cluster)
    ancestries, links = Ancestries(driver), [cluster.submit(run=3)]
    lookups = 0
    for _ in range(100):
        cluster.run_for(1)
        walked = sorted(job.id for job in ancestors(driver.job, waiting_for(links[-1].id)))
        driver.lookups = 0
        assert ancestors_after(ancestries, links[-1]) == walked
        lookups += driver.lookups
        links.append(cluster.submit(run=3, after=[links[-1]]))

    assert 50 < len(walked) < 80
    assert lookups < 500


def test_a_link_that_succeeds_hides_those_before_it_that_have_not(cluster):
    cluster.add_worker(cpus=2)
    ancestries = Ancestries(driver_of(cluster))
    service = cluster.submit(run=1000)
    links = [cluster.submit(run=10, after_start=[service])]
    for _ in range(20):
        assert service.id in ancestors_after(ancestries, links[-1])
        links.append(cluster.submit(run=1000, after=[links[-1]]))

    cluster.run_for(20)

    assert ancestors_after(ancestries, links[-1]) == [link.id for link in links[1:]]


def test_a_job_that_is_requeued_after_it_succeeded_is_an_ancestor_again(cluster):
    cluster.add_worker()
    ancestries = Ancestries(driver_of(cluster))
    first = last = cluster.submit(run=1)
    for _ in range(20):
        last = cluster.submit(after=[last])
    cluster.run_for(5)
    assert first.id not in ancestors_after(ancestries, last)

    first.requeue()

    assert first.id in ancestors_after(ancestries, last)


def test_an_input_whose_maker_succeeds_while_it_is_looked_for_is_accepted(cluster, tmp_path):
    cluster.add_worker()
    maker = cluster.submit(run=1)

    async def run_async(account, operation):
        result = operations.run(operation)
        (tmp_path / "model").touch()
        cluster.run_for(5)
        return result

    checker = InputChecker(driver_of(cluster), SimpleNamespace(run_async=run_async))
    command = Command((b"true",), bytes(tmp_path), inputs=(Input.parse(b"model"),))

    _, warnings = asyncio.run(checker.inspect(waiting_for(maker.id), Definition(command, "true")))

    assert warnings == []
