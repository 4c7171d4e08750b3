"""`tasks`: the table of a job's tasks."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence

import click

from headway.cli import parameters as p
from headway.cli.job_warnings import say_warnings
from headway.cli.output import plain, print_json_list, print_lines, say, write
from headway.cli.task_table import export, layout, sorting
from headway.cli.task_table.columns import Source, Table
from headway.client.client import Client
from headway.client.job import Job
from headway.model.errors import BadInputError
from headway.model.names import JobReference
from headway.model.task_table import TablePage
from headway.model.task_values import shortened
from headway.model.units import listed

WIDTH_OFF_A_TERMINAL = 100
_HIDDEN_COLUMNS_NAMED = 6


@click.command()
@click.argument("reference", metavar="JOB", type=p.JOB)
@click.option("--state", type=p.STATE, help="Only the tasks in this state.")
@click.option(
    "--sort",
    metavar="[-]KEY,...",
    multiple=True,
    help="Order by values, results or other columns. With -, the highest comes first.",
)
@click.option("--wide", is_flag=True, help="Every column, and no cell cut short.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every column as CSV.")
@p.json_option
def tasks(
    reference: JobReference,
    state: str | None,
    sort: Sequence[str],
    wide: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """List a job's tasks, with their values, their results and what they use.

    A task's result is the JSON object that it writes to the file $HEADWAY_RESULT. One that has
    ended has its mean use of CPUs and GPUs, and its peaks of memory.

    \b
    Examples:
      headway tasks 7 --state failed
      headway tasks last --sort loss
      headway tasks last --sort model,-accuracy --csv > results.csv
    """
    if as_csv and as_json:
        raise BadInputError("--csv and --json are two forms of output. Choose one.")
    job = Client().job(reference)
    warnings = job.warnings()
    changed = {script.name for script in warnings.changed_scripts}
    gc.disable()  # Rows hold no cycles, and searching them for some takes a third of the time.
    pages = job.iter_table(state)
    if as_json and not sort:
        print_json_list(job.iter_tasks(state))
    elif sort or as_csv or wide:
        table = Table.of(pages, changed)
        keys = sorting.parse_keys(sort, table) if table.rows else []
        order = sorting.order(keys, len(table.rows))
        if as_json:
            _print_json(job, state, [table.rows[place].index for place in order])
        elif as_csv:
            for piece in export.csv_pieces(table, order):
                write(piece)
        else:
            _print_sorted(table, [key.column.name for key in keys], order, wide)
    else:
        _print_as_they_come(pages, changed)
    say_warnings(job.id, warnings)


def _print_json(job: Job, state: str | None, indexes: list[int]) -> None:
    infos = {info.index: info for info in job.iter_tasks(state)}
    print_json_list(infos[index] for index in indexes if index in infos)


def _print_sorted(table: Table, sorted_by: list[str], order: list[int], wide: bool) -> None:
    texts = layout.Texts(table)
    if wide:
        table.check_column_count()
    chosen = layout.whole(texts) if wide else _fit(texts, sorted_by)
    print_lines([chosen.header()])
    print_lines(chosen.lines(texts, order))
    _name_hidden(_hidden(table, chosen))


def _print_as_they_come(pages: Iterator[TablePage], changed: set[str]) -> None:
    """The first page decides the columns, so that a job of millions is never held whole."""
    chosen = None
    hidden: dict[str, None] = {}
    for page in pages:
        texts = layout.Texts(Table.of([page], changed))
        if chosen is None:
            chosen = _fit(texts, sorted_by=[])
            print_lines([chosen.header()])
        print_lines(chosen.lines(texts))
        hidden |= dict.fromkeys(_hidden(texts.table, chosen))
    _name_hidden(list(hidden))


def _fit(texts: layout.Texts, sorted_by: list[str]) -> layout.Layout:
    on_terminal = sys.stdout.isatty()
    room = (on_terminal and os.get_terminal_size().columns) or WIDTH_OFF_A_TERMINAL
    return layout.fitted(texts, room, sorted_by, cuts_outcome=on_terminal)


def _hidden(table: Table, chosen: layout.Layout) -> list[str]:
    """The values and results for which there was no room."""
    own = (column for column in table.columns.values() if column.source is not Source.BUILT_IN)
    return [x.name for x in own if x.name not in chosen.widths and not layout.is_echo(x, table)]


def _name_hidden(names: list[str]) -> None:
    if names:
        shown = [shortened(plain(name), layout.SHORT_CELL) for name in names]
        say(f"Not shown: {listed(shown, _HIDDEN_COLUMNS_NAMED)}. Add --wide or --csv.")
