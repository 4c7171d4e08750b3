"""`submit` and `run`."""

import shlex
from functools import partial
from typing import Any, cast

import click

from headway.cli import parameters as p
from headway.cli import stdin
from headway.cli.output import plain, print_json, print_lines, say
from headway.cli.progress import exit_code, wait_for
from headway.cli.wording import reason_lines, time_lines
from headway.client.client import Client
from headway.client.submission import Options, build_submission, send_submission
from headway.client.sweep_options import SWEEPS
from headway.client.transport import Transport
from headway.model.home import Home
from headway.model.jobs import Preempt
from headway.model.limits import MAX_RETRIES
from headway.model.units import plural
from headway.model.views import DryRun, Receipt

_FILE = click.Path(readable=False)
# Options end at the command, so that its own are not taken for ours even without `--`.
_SETTINGS = {"allow_interspersed_args": False}

job_options = p.combine(
    click.option(
        "--array", metavar="INDEXES", help="A task for each {index}: 1-100 or 0-99:2,200."
    ),
    click.option("--each-line", type=_FILE, help="A task for each {line} of a file; - is stdin."),
    click.option(
        "--each-row", type=_FILE, help="A task for each row of a table, with its {COLUMN}s."
    ),
    click.option("--each-command", type=_FILE, help="A task for each line, run by bash."),
    p.grid_option,
    click.option(
        "--encoding", metavar="NAME", help="That file's, such as cp1252.  [default: UTF-8]"
    ),
    click.option("--sheet", metavar="NAME", help="Which sheet of a workbook has the table."),
    click.option("--section", metavar="NAME", help="Which [section] has it, if several could."),
    click.option("--literal", metavar="WORD", multiple=True, help="{WORD} is meant as text."),
    click.option("--max-failures", type=p.POSITIVE, help="Start no more once so many have failed."),
    partial(p.needs_options, per_task=True),
    partial(p.limit_options, per_task=True),
    click.option("--after", type=p.JOBS, multiple=True, help="Start once this job has succeeded."),
    click.option("--after-any", type=p.JOBS, multiple=True, help="Start once this job has ended."),
    click.option("--after-each", type=p.JOBS, multiple=True, help="Each task waits for its match."),
    click.option("--not-before", type=p.TIME, help="Start no sooner, such as 18:00 or +2h."),
    click.option(
        "--deadline", type=p.TIME, help="Promise to end by then, or refuse. Needs --time."
    ),
    click.option("--now", is_flag=True, help="Start at once, preempting if need be, or refuse."),
    click.option("--in", "in_", type=p.BOOKING, help="Run in this booking of yours."),
    p.force_option,
    click.option(
        "--preempt",
        type=click.Choice([mode.value for mode in Preempt]),
        help="How its tasks give way to a promise.  [default: auto]",
    ),
    click.option(
        "--no-quick-start",
        is_flag=True,
        help="Wait for its turn, and never pause for a new job's first minutes.",
    ),
    click.option("--retries", type=p.whole_number(0, MAX_RETRIES), help="Rerun a task that fails."),
    click.option("--no-rerun", is_flag=True, help="If its worker is lost, fail and do not rerun."),
    click.option("--notify", is_flag=True, help="Tell me when it ends. See `headway notify`."),
    click.option("--grace", type=p.DURATION, help="From SIGTERM to SIGKILL.  [default: 10s]"),
    click.option(
        "--input",
        metavar="[ROOT:]PATH",
        type=_FILE,
        multiple=True,
        help="A file or folder that it reads.",
    ),
    click.option(
        "--output", type=_FILE, multiple=True, help="One that it makes. Implies --sandbox."
    ),
    click.option("--sandbox", is_flag=True, help="It needs only its inputs: any worker will do."),
    click.option("--snapshot", is_flag=True, help="Run on the code as it is now, despite edits."),
    click.option("--stdin", type=_FILE, help="Read standard input from this file; - is ours."),
    click.option("--stdout", type=_FILE, help="Write standard output to this file."),
    click.option("--stderr", type=_FILE, help="Write standard error to this file."),
    click.option("--name", help="A name for listings.  [default: the program's]"),
    click.option(
        "--cwd", metavar="[ROOT:]PATH", type=_FILE, help="The working folder.  [default: this one]"
    ),
    click.option("--env", type=p.VARIABLE, multiple=True, help="Set a variable for the command."),
    click.option("--clean-env", is_flag=True, help="Inherit only HOME, LANG, LOGNAME, PATH, USER."),
    click.option("--shell", is_flag=True, help="Run the command as a line of bash."),
    click.option("--dry-run", is_flag=True, help="Show the commands and the expected start only."),
    click.argument("command", nargs=-1, type=_FILE),
)


@click.command(context_settings=_SETTINGS)
@job_options
@click.option("--wait", is_flag=True, help="Wait for it to end, with a progress bar.")
@p.json_option
def submit(command: list[str], dry_run: bool, wait: bool, as_json: bool, **given: Any) -> int:
    """Queue a command or a sweep, and print the job's number.

    \b
    Examples:
      headway submit -- python train.py
      headway submit --array 1-1000 -- ./sim --seed {index}
      headway submit --grid lr=0.1,0.01 --grid seed=1,2,3 -- ./train --lr {lr} --seed {seed}
      headway submit --each-row runs.csv --gpus 1 --memory {gb}G -- python train.py --lr {lr}
      headway submit --each-line files.txt --shell -- 'gzip -c {line} > {line}.gz'
      headway submit --each-command commands.txt --gpus 1
      headway submit --time 6h --deadline 'tomorrow 9:00' --gpus 2 -- ./final-run
      headway submit --array 1-9 --input data --output out/{index} -- fit data out/{index}
      headway submit --after last --wait -- python summarise.py
    """
    options = as_options(given)
    if (stream := stdin.take_stream(options)) is not None:
        options["stdin"] = stdin.read_stream(stream)
    if dry_run:
        return print_plan(Client().dry_run(command, **options), options, as_json)
    submission = build_submission(command, options)
    receipt = send_submission(Transport(Home()), "/jobs", Receipt, submission)
    return report_submitted(receipt, options, wait, as_json)


@click.command(context_settings=_SETTINGS)
@job_options
@click.option("--wait", is_flag=True, hidden=True, expose_value=False)
@click.option("--pty", is_flag=True, help="Give it a terminal, as for bash, pdb or top.")
def run(command: list[str], dry_run: bool, pty: bool, **given: Any) -> int:
    """Run a command when there is room, and show its output.

    It exits with the command's own code, 128 + N for signal N, 125 for a failure of Headway's own,
    and 0 or 1 for a sweep. Ctrl-C cancels the job.

    \b
    Examples:
      headway run --gpus 1 --time 2h -- python train.py
      headway run --array 1-4 -- echo task {index}
      headway run --gpus 1 --pty -- python -m pdb train.py
      zcat reads.fq.gz | headway run --cpus 8 --stdin - -- ./align
    """
    from headway.cli.streaming import on_terminal, run_and_stream

    options = as_options(given)
    stream = stdin.take_stream(options)
    if pty:
        options = on_terminal(options)
    elif stream is not None and any(options.get(kind) is not None for kind in SWEEPS):
        options["stdin"] = stdin.read_stream(stream)
    elif stream is not None:
        options["console"] = True
    if dry_run:
        return print_plan(Client().dry_run(command, **options), options, as_json=False)
    return run_and_stream(command, options, input=stream or 0)


def as_options(given: dict[str, Any]) -> Options:
    return cast(Options, given | {name: dict(given[name]) for name in ("env", "resource")})


def report_submitted(receipt: Receipt, options: Options, wait: bool, as_json: bool) -> int:
    if as_json:
        print_json(receipt)
    else:
        print_lines([str(receipt.id)])
    for line in time_lines(options):
        say(line)
    return exit_code(wait_for([receipt.id])) if wait else 0


def print_plan(plan: DryRun, options: Options, as_json: bool) -> int:
    if as_json:
        print_json(plan)
        return 0
    print_lines(plain(shlex.join(argv)) for argv in plan.commands)
    shown = ""
    if plan.tasks > len(plan.commands):
        shown = f" (the first {len(plan.commands):,} are shown)"
    say(f"Not submitted: {plural(plan.tasks, 'task')}{shown}. {' '.join(reason_lines(plan))}")
    for line in time_lines(options, promised=False):
        say(line)
    return 0
