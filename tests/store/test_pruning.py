"""Jobs leave the store, and large tables enter it, in steps between which anything may happen."""

import pytest

from headway.core import events
from headway.model.commands import Command, Definition
from headway.model.errors import NotFoundError
from headway.model.row_pages import RowPages
from headway.store import pruning, sweep_tables

ROWS = RowPages.of([b"%d" % x, bytes(100_000 if 1000 < x < 1010 else 1)] for x in range(5000))


def prune(cluster, ended_before):
    pruner = cluster.writer.pruner()
    pages = pruner.old_jobs(ended_before, None)
    dropped = [job for jobs in pages for job in pruner.drop(jobs, ended_before)]
    list(pruner.sweep())
    return dropped


def count(cluster, table):
    return cluster.database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_pruning_keeps_what_a_remaining_job_depends_on_and_reuses_no_number(cluster):
    cluster.add_worker(cpus=4)
    first, lone = cluster.submit(run=1), cluster.submit(run=1)
    second = cluster.submit(run=1, after=[first])
    cluster.submit(after=[second])
    newest = cluster.submit(run=1)
    cluster.run_for(10)

    assert prune(cluster, ended_before=0.5) == []
    assert prune(cluster, ended_before=10) == [newest.id, lone.id]
    cluster.restart_server()
    assert cluster.submit().id == newest.id + 1


def test_a_chain_is_pruned_whole_across_pages(cluster, monkeypatch):
    monkeypatch.setattr(pruning, "_JOBS_LOOKED_AT", 2)
    cluster.add_worker(cpus=1)
    job = cluster.submit(run=1)
    for _ in range(4):
        job = cluster.submit(run=1, after=[job])
    cluster.run_for(20)

    assert prune(cluster, cluster.now) == [5, 4, 3, 2, 1]


def test_a_job_that_is_retried_or_awaited_during_a_prune_stays(cluster):
    cluster.add_worker(cpus=3)
    retried, awaited = cluster.submit(run=1, code=1), cluster.submit(run=1)
    other = cluster.submit(run=1)
    cluster.run_for(10)
    pruner = cluster.writer.pruner()
    (old,) = pruner.old_jobs(cluster.now, None)
    assert len(old) == 3

    cluster.ask(events.Retry(retried.id))
    cluster.submit(after=[awaited])

    assert [*pruner.drop(old, cluster.now)] == [other.id]


def test_a_job_goes_at_once_and_an_interrupted_sweep_is_finished_by_the_next(cluster, monkeypatch):
    monkeypatch.setattr(pruning, "_STEP_SECONDS", 0)
    cluster.add_worker(cpus=8)
    job = cluster.submit(tasks=250, run=0.25)
    cluster.run_for(100)
    pruner = cluster.writer.pruner()

    assert [*pruner.drop([job.id], cluster.now)] == [job.id]
    with pytest.raises(NotFoundError):
        cluster.reader.job(job.id)
    next(pruner.sweep())
    assert count(cluster, "attempts") == 150

    cluster.restart_server()
    assert prune(cluster, cluster.now) == []
    assert count(cluster, "dropped_jobs") == 0
    assert cluster.database.execute("PRAGMA foreign_key_check").fetchall() == []
    assert cluster.database.execute("PRAGMA foreign_keys").fetchall() == [(1,)]


def test_a_staged_table_outlasts_a_prune_and_becomes_its_jobs(cluster, monkeypatch):
    monkeypatch.setattr(sweep_tables, "STEP_BYTES", 5000)
    tables, job = cluster.writer.sweep_tables, cluster.submit()
    with tables.staging() as table:
        steps = [prune(cluster, cluster.now) for _ in tables.fill(table, ROWS.pages)]
        tables.enter(job.id, Definition(Command((b"true",), b"/"), "true", staged_table=table))
    prune(cluster, cluster.now)

    assert len(steps) > 5
    assert cluster.reader.table(job.id) == ROWS
    indexes, command = [5000, *range(1020, 990, -1), 1, 257], Command((), b"/", columns=("a", "b"))
    assert [*cluster.reader.rows(job.id, command, indexes)] == [ROWS[x - 1] for x in indexes]


def test_a_staged_table_that_gets_no_job_is_deleted(cluster):
    tables = cluster.writer.sweep_tables
    with tables.staging() as table:
        list(tables.fill(table, ROWS.pages))
    prune(cluster, cluster.now)

    assert count(cluster, "row_pages") == count(cluster, "sweep_tables") == 0
