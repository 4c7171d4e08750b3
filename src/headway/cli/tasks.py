"""`tasks`: the table of a job's tasks."""

from collections.abc import Sequence

import click

from headway.cli import parameters as p
from headway.cli.job_warnings import say_warnings
from headway.cli.output import print_json_list
from headway.cli.task_table import export, printing, sorting
from headway.cli.task_table.columns import Table
from headway.client.client import Client
from headway.client.task_table import table_pages
from headway.client.transport import Transport
from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.names import JobReference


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
    pages = table_pages(Transport(Home()), job.id, state)
    if as_json and not sort:
        print_json_list(job.iter_tasks(state))
    elif as_json:
        table = Table.of(pages, changed)
        order = sorting.order(sorting.parse_keys(sort, table), len(table.rows))
        infos = {info.index: info for info in job.iter_tasks(state)}
        indexes = (table.rows[place].index for place in order)
        print_json_list(infos[index] for index in indexes if index in infos)
    elif as_csv:
        table = Table.of(pages, changed)
        export.print_csv(table, sorting.order(sorting.parse_keys(sort, table), len(table.rows)))
    elif sort or wide:
        texts = printing.gather(pages, changed)
        keys = sorting.parse_keys(sort, texts.table)
        order = sorting.order(keys, len(texts.table.rows))
        printing.print_whole(texts, [key.column.name for key in keys], order, wide)
    else:
        printing.print_as_they_come(pages, changed)
    say_warnings(job.id, warnings)
