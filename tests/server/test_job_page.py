"""The table and the plot of a job's tasks on the web page, from a real store."""

import asyncio
import json
import random

import pytest

from headway.cli.task_table import sorting
from headway.cli.task_table.columns import Table
from headway.core.events import Changes, Counters
from headway.core.state.history import AttemptUpdate, History
from headway.core.state.job import Job, Progress
from headway.core.state.tasks import Stage, Tasks
from headway.model.commands import Command, Definition
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, Failure, JobSpec, Outcome, State
from headway.model.measurements import Figures, Measurements
from headway.model.results import parse_result
from headway.model.users import Account, Caller
from headway.server.services import job_page
from headway.server.services.job_page import JobPageService, PlotRequest, Selection
from headway.server.views import task_table
from headway.server.views.job_page import plot, scans, table
from headway.server.views.job_page.columns import TaskSource
from headway.server.views.task_values import TaskValues
from headway.store.database import open_database
from headway.store.reader import Reader
from headway.store.writer import Writer

NAN, INF = float("nan"), float("inf")


class Sweep:
    """A job of ann's with values `lr`, `model` and `secret`. The last is not in its command."""

    def __init__(self, path, rows):
        database = open_database(str(path))
        self.writer, self.reader = Writer(database, str(path)), Reader(database, str(path))
        spec = JobSpec(user="ann", name="train", indexes=f"1-{len(rows)}")
        self.job = Job(1, spec, Progress(submitted=1.0), Tasks(Indexes.parse(spec.indexes)))
        self.job.tasks.move_all([Stage.BLOCKED], Stage.READY)
        command = Command((b"train", b"{lr}", b"{model}"), b"/", columns=("lr", "model", "secret"))
        cells = [[str(lr).encode(), str(model).encode(), b"hush"] for lr, model in rows]
        self._commit([], {1: Definition(command, "train", cells)})
        self.service = JobPageService()
        self.loop = asyncio.new_event_loop()
        self.caller = Caller("ann", Account())

    def finish(self, results, failed=()):
        """End the tasks with these indexes, each with its result. Task N ran for N seconds."""
        updates = []
        for index, number in self.job.tasks.send(len(results), list(results)):
            self.job.tasks.move(index, Stage.FAILED if index in failed else Stage.SUCCEEDED)
            use = Figures(cpus=0.5, memory=index << 30, gpus=0.9, gpu_memory=3 << 20)
            outcome = Outcome(
                started=1.0,
                ended=1.0 + index,
                exit_code=3 if index in failed else 0,
                failure=Failure.EXIT if index in failed else None,
                use=Measurements(mean=use, peak=use),
                result=parse_result(json.dumps(results[index]).encode()),
            )
            attempt = Attempt(
                job=1,
                index=index,
                number=number,
                worker="w",
                needs=self.job.spec.groups[0].needs,
                gpus=(),
                time=None,
                started=1.0,
                outcome=outcome,
            )
            updates.append(AttemptUpdate(attempt=attempt, placement=None))
        self._commit(updates, {})

    def _commit(self, attempts, definitions):
        changes = Changes(
            counters=Counters(job=1),
            jobs={1: self.job},
            pages={1: self.job.tasks.take_changed_pages()},
            respecified=set(definitions),
            history=History(attempts=attempts),
        )
        self.writer.commit(changes, definitions)

    def source(self):
        values = TaskValues(self.reader, self.caller, 1, self.job.spec)
        return TaskSource(self.reader, self.job, None, values, {})

    def table(self, filter="", sort=(), page=1, state=None):
        asking = self.service.table(self.source(), Selection(state, filter), sort, page)
        return self.loop.run_until_complete(asking)

    def indexes(self, *arguments, **options):
        return [row.index for row in self.table(*arguments, **options).table.rows]

    def plot_answer(self, x="values.lr", y="result.loss", filter="", **options):
        request = PlotRequest(x, y, **options)
        asking = self.service.plot(self.source(), Selection(None, filter), request)
        return self.loop.run_until_complete(asking)

    def plot(self, **options):
        return self.plot_answer(**options).plot


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Scans neither rest nor run out of time, unless a test says so."""
    monkeypatch.setattr(scans, "TASKS_PER_SECOND_OF_REST", INF)
    monkeypatch.setattr(job_page, "SCAN_SECONDS", INF)
    monkeypatch.setattr(job_page, "SURVEY_SECONDS", INF)
    made = []

    def sweep(rows, losses=(), failed=()):
        made.append(Sweep(tmp_path / f"{len(made)}.db", rows))
        results = {index: {"loss": loss} for index, loss in enumerate(losses, 1)}
        made[-1].finish(results, failed)
        return made[-1]

    yield sweep
    for each in made:
        each.loop.close()


def count_tasks_read(sweep, monkeypatch):
    read, latest_attempts = [], sweep.reader.results.latest_attempts

    def counting(job, indexes):
        read.extend(indexes)
        return latest_attempts(job, indexes)

    monkeypatch.setattr(sweep.reader.results, "latest_attempts", counting)
    return read


@pytest.mark.parametrize(
    ("typed", "sort"),
    [
        ("loss", ["result.loss"]),
        ("-loss", ["-result.loss"]),
        ("model,-lr,loss", ["values.model", "-values.lr", "result.loss"]),
        ("state,-elapsed", ["task.state", "-task.elapsed"]),
    ],
)
def test_the_pages_together_have_the_order_of_the_command_line(sweep, typed, sort):
    chance = random.Random(1)
    rows = [
        (chance.choice(["1e-3", "0.01", "3e-4"]), chance.choice(["net2", "Net10", ""]))
        for _ in range(260)
    ]
    odd = [NAN, -INF, None, "n/a", [1, 2], 10**400, True]
    losses = [chance.choice([*odd, chance.random(), chance.random()]) for _ in range(240)]
    job = sweep(rows, losses, failed={7, 200})
    source = job.source()
    whole = task_table.table_page(job.reader, job.job, None, source.values, None, range(1000))
    order = sorting.order(sorting.parse_keys([typed], Table.of([whole])), 260)

    shown = [index for page in range(1, 7) for index in job.indexes(sort=sort, page=page)]

    assert shown == [place + 1 for place in order]


def test_without_a_sort_failed_tasks_come_first_and_only_a_page_is_read(sweep, monkeypatch):
    monkeypatch.setattr(table, "_COUNTED_AT_ONCE", 16)
    failed = range(2, 140, 2)
    job = sweep([(1, "a")] * 160, [0.5] * 150, failed)
    expected = [*failed, *(index for index in range(1, 161) if index not in failed)]
    job.table()
    read = count_tasks_read(job, monkeypatch)

    assert [index for page in range(1, 5) for index in job.indexes(page=page)] == expected
    assert len(read) == 160
    assert job.indexes("lr=1", page=2) == expected[50:100]
    assert job.indexes(page=99) == expected[150:]
    assert job.indexes(state=State.WAITING) == [*range(151, 161)]
    assert job.indexes(state=State.CANCELLED) == []


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("lr=0.001", [1, 2]),
        ("LR == 1e-3 model=vit", [2]),
        ("RES", [1, 3]),
        ('model="res net"', [3]),
        ("model~net lr!=1e-3", [3]),
        ("loss<0.3", [1]),
        ("loss>=0.123456789", [1, 4]),
        ("loss=0.123457", [1]),
        ("loss=nan", [2]),
        ("loss=-inf", [3]),
        ('loss=""', [5]),
        ('"exit code 3"', [4]),
        ("state=failed", [4]),
        ("memory>2G elapsed<4s cpu=50%", [3]),
        ("lr=12345678901234567891", []),
        ("result.later>0", []),
    ],
)
def test_a_filter_finds_tasks_by_their_cells(sweep, typed, found):
    rows = [
        ("1e-3", "resnet"),
        ("1e-3", "vit"),
        (1, "res net"),
        (1, "b"),
        (12345678901234567890, ""),
    ]
    job = sweep(rows, [0.123456789, NAN, -INF, 2], failed={4})

    assert job.indexes(typed, sort=["task.index"]) == found


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("rate=1", "There is no column “rate”"),
        ("loss<", "Add a value after “loss<”"),
        ("loss<low", "“low” cannot be compared with loss"),
        ("memory>2", "such as 2G"),
        ('model="a', "not closed"),
        ("a " * 11, "up to 10 terms"),
    ],
)
def test_a_bad_filter_is_explained(sweep, typed, problem):
    job = sweep([(1, "a")], [1])

    assert problem in job.table(typed).problem
    assert problem in job.plot_answer(filter=typed).problem


def test_another_user_can_neither_see_nor_search_what_is_private(sweep):
    job = sweep([(1, "a"), (2, "b")], [0.9, 0.1])
    assert job.indexes("hush") == [1, 2]
    assert job.indexes(sort=["result.loss"]) == [2, 1]
    assert job.plot().drawn == 2

    job.caller = Caller("bob", Account(guest=True))

    own = [x.id for x in job.table().table.headings if x.source != "task"]
    assert own == ["values.lr", "values.model"]
    assert job.indexes("hush") == job.indexes("result.loss<1") == []
    assert job.indexes(sort=["result.loss"]) == [1, 2]
    assert job.table("values.secret=hush").problem
    assert job.plot().drawn == 0


def test_a_result_gets_a_column_though_no_task_of_the_page_has_it(sweep, monkeypatch):
    job = sweep([(1, "a")] * 120)
    job.finish({120: {"lr": 1, "note": "fine", "val": {"acc": 0.123456789}}})

    answer = job.table()

    titles = [x.title for x in answer.table.headings if x.source == "result"]
    assert titles == ["note", "val.acc", "result.lr"]
    assert (answer.default_x, answer.default_y) == ("values.lr", "result.val.acc")
    assert table.Cell("0.123457", "0.123456789") in job.table(page=3).table.rows[-1].cells
    monkeypatch.setattr(table, "COLUMNS_SHOWN", 1)
    assert job.table().table.columns_left_out == 4
    assert job.table("val.acc>0").table.columns_left_out == 3


def test_a_row_has_what_its_task_used(sweep):
    page = sweep([(1, "a")], [1]).table().table

    cells = zip(page.headings, page.rows[0].cells, strict=True)
    assert {heading.title: cell.text for heading, cell in cells if heading.is_amount} == {
        "Elapsed": "1s",
        "CPU": "50%",
        "Memory": "1G",
        "GPU use": "90%",
        "GPU mem": "3M",
    }


def test_a_result_is_on_a_log_axis_if_a_linear_one_would_crowd_it(sweep):
    rows = [(1, "a")] * 200

    assert sweep(rows, [0.1] * 199 + [1e30]).plot().y.scale == "log"
    assert sweep(rows, range(1, 201)).plot().y.scale == "linear"


def test_a_refresh_reads_its_page_and_the_blocks_that_have_changed(sweep, monkeypatch):
    job = sweep([(1, "a")] * 900, range(1, 900))
    job.table(sort=["result.loss"])
    version = job.plot_answer().version
    read = count_tasks_read(job, monkeypatch)

    assert job.indexes(sort=["result.loss"], page=2)[0] == 51
    assert job.indexes(sort=["-result.loss"])[0] == 899
    assert job.plot_answer(known_version=version).plot is None
    assert len(read) == 2 * table.PAGE_ROWS

    read.clear()
    job.finish({900: {"loss": 0}})
    assert job.indexes(sort=["result.loss"])[0] == 900
    assert job.plot(known_version=version).drawn == 900
    assert len(read) == table.PAGE_ROWS + 3 * scans.BLOCK_TASKS


def test_a_task_that_fails_again_has_its_new_result(sweep):
    job = sweep([(1, "a")] * 2, [1, 2], failed={1})
    assert job.indexes(sort=["result.loss"]) == [1, 2]

    job.job.tasks.move(1, Stage.BLOCKED)
    job.job.tasks.move(1, Stage.READY)
    job.finish({1: {"loss": 3}}, failed={1})

    assert job.indexes(sort=["result.loss"]) == [2, 1]


def test_a_large_job_rests_between_passes_and_says_so_until_it_ends(sweep, monkeypatch):
    monkeypatch.setattr(scans, "TASKS_PER_SECOND_OF_REST", 1e-6)
    job = sweep([(1, "a")] * 2, [5])
    job.table(sort=["result.loss"])
    job.finish({2: {"loss": 1}})

    assert job.table(sort=["result.loss"]).as_of
    assert job.indexes(sort=["result.loss"]) == [1, 2]
    job.job.progress.ended = 3.0
    assert job.indexes(sort=["result.loss"]) == [2, 1]
    assert job.table(sort=["result.loss"]).as_of is None


def test_a_long_scan_goes_on_over_several_requests(sweep, monkeypatch):
    monkeypatch.setattr(job_page, "SCAN_SECONDS", -1)
    job = sweep([(1, "a")] * 400)

    answers = [job.table(sort=["-task.index"]) for _ in range(4)]

    assert [answer.progress for answer in answers] == [0.25, 0.5, 0.75, None]
    assert answers[-1].table.rows[0].index == 400


def test_scans_are_limited_in_size_and_in_number(sweep, monkeypatch):
    monkeypatch.setattr(job_page, "MOST_TASKS_SCANNED", 2)
    job = sweep([(1, "a")] * 3, [1])

    assert "up to 2 tasks" in job.table("a").problem
    assert "up to 2 tasks" in job.plot_answer().problem
    assert job.indexes() == [1, 2, 3]
    for number in range(2 * job_page.MOST_SCANS_KEPT):
        assert job.indexes(f"lr<{number + 2}", state=State.WAITING) == [2, 3]
    assert len(job.service._kept) == job_page.MOST_SCANS_KEPT


@pytest.mark.parametrize(
    ("settings", "scale", "ticks"),
    [
        ("1e-2 1e-4 1e-3", "log", "1e-4 1e-3 1e-2"),
        ("1e-3 1e-4", "log", "1e-4 1e-3"),
        ("16 32 64 128", "log", "16 32 64 128"),
        ("0.1 0.3 0.5 0.9", "linear", "0.1 0.3 0.5 0.9"),
        (" ".join(map(str, range(1, 101))), "linear", "20 40 60 80 100"),
        ("1e-2 0 1e-4 1e-3", "steps", "0 1e-4 1e-3 1e-2"),
        ("net10 none net2 3", "steps", "3 net2 net10 none"),
        ("-1.7e308 1.7e308", "linear", "-1.7e308 1.7e308"),
        ("5", "linear", "5"),
    ],
)
def test_a_setting_gets_the_axis_that_suits_it(sweep, settings, scale, ticks):
    rows = [(setting, "a") for setting in settings.split()]

    drawn = sweep(rows, [1] * len(rows)).plot()

    assert (drawn.x.scale, [tick.label for tick in drawn.x.ticks]) == (scale, ticks.split())
    assert len({point.x for point in drawn.points if 0 <= point.x <= 1}) == len(rows)


@pytest.mark.parametrize(
    "losses",
    [[0.1, 0.2, 1e300], [-1.7e308, 1.7e308], [5e-324, 1.7e308], [0, 5e-324], [1, 1 + 1e-9], [0, 0]],
)
def test_extreme_results_have_their_places_and_ticks_that_differ(sweep, losses):
    drawn = sweep([(1, "a")] * len(losses), losses).plot()

    assert all(0 <= point.y <= 1 for point in drawn.points)
    labels = [tick.label for tick in drawn.y.ticks]
    assert 1 <= len(set(labels)) == len(labels) <= 10


def test_every_task_is_drawn_or_counted_with_its_reason(sweep):
    rows = [(lr, "a") for lr in (1, 1, 1, 1, 1, 1, "", 0, 1, 1)]
    job = sweep(rows, [0.5, NAN, 10**400, None, "n/a", 0, 1, 1, 0.7], failed={9})

    drawn = job.plot(x_scale="log", y_scale="log")

    assert [(point.index, point.y) for point in drawn.points] == [
        (1, 0),
        (9, 1),
        (2, None),
        (3, None),
    ]
    assert (drawn.drawn, drawn.not_finite) == (4, 2)
    reasons = ["no_result", "text_result", "off_y", "no_setting", "off_x", "unfinished"]
    assert drawn.left_out == dict.fromkeys(reasons, 1)


def test_each_colour_has_the_median_of_its_seeds_that_succeeded(sweep):
    rows = [("1e-3", "b"), ("0.001", "b"), ("1e-3", "b"), ("1e-3", "b"), *[("1e-3", "a")] * 3]
    job = sweep(rows, [0, 2, 10, 9, 4, 6, NAN], failed={4})

    drawn = job.plot(colour="values.model")

    medians = {each.label: [median.y for median in each.medians] for each in drawn.series}
    assert medians == {"model a": [0.5], "model b": [0.2]}
    assert job.plot(filter="model=a").drawn == 3


def test_a_crowd_is_thinned_and_keeps_its_best_and_its_worst(sweep, monkeypatch):
    monkeypatch.setattr(plot, "MOST_POINTS", 50)
    losses = random.Random(2).sample(range(900), 900)
    job = sweep([(number % 7, f"net{number}") for number in range(900)], losses)

    drawn = job.plot(colour="values.model")

    assert len(drawn.points) <= 50
    assert sum(point.tasks for point in drawn.points) == drawn.drawn == 900
    assert {"0", "899"} <= {point.y_text for point in drawn.points}
    assert (drawn.colours, len(drawn.series)) == (900, 1)
    assert job.plot(x="values.model").left_out == {"off_x": 860}
