"""`headway rerun`. It has the options of `submit`, and a `--no-` form of each."""

from typing import Any, cast

import click
from click.core import ParameterSource

from headway.cli import parameters as p
from headway.cli import stdin
from headway.cli.submitting import as_options, job_options, print_plan, report_submitted
from headway.client.client import Client
from headway.client.reruns import fields_of, send_rerun
from headway.client.submission import Options
from headway.client.transport import Transport
from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.names import JobReference
from headway.model.views import DryRun, Receipt

_WITHOUT = "without_"


class _Rerun(click.Command):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        options = [x for x in self.params if isinstance(x, click.Option)]
        self.params += [_opposite(x) for x in options if x.name and fields_of(x.name)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A command must follow `--`, or `rerun 7 8` would run the program `8`."""
        words = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, args)
        command = list(ctx.params.get("command") or ())
        if len(command) > words and not ctx.resilient_parsing:
            raise BadInputError(
                f"`rerun` takes one job, and {command[0]!r} follows it. "
                "Put a new command after `--`."
            )
        return rest


def _opposite(option: click.Option) -> click.Option:
    name = option.opts[0].removeprefix("--")
    opposite = name.removeprefix("no-") if name.startswith("no-") else f"no-{name}"
    return click.Option([f"--{opposite}", f"{_WITHOUT}{option.name}"], is_flag=True, hidden=True)


@click.command(cls=_Rerun)
@click.argument("job", type=p.JOB)
@job_options
@click.option("--wait", is_flag=True, help="Wait for it to end, with a progress bar.")
@p.json_option
def rerun(
    job: JobReference, command: list[str], dry_run: bool, wait: bool, as_json: bool, **given: Any
) -> int:
    """Submit a job again as a new one, with any options changed, and print the new number.

    All of its tasks run, and the old job keeps its logs and results. `retry` and `requeue` make
    no new job: the first runs only a job's failed tasks again, and the second any of them.

    It has the old job's command, folder, environment, snapshot and options. An option replaces the
    old one, but --env, --resource and --grid replace only the names that they give. --no-OPTION
    takes one away, as in --no-memory, --no-after or --no-snapshot, and --snapshot takes a fresh
    one. --now, --force, a deadline that has passed and a booking that is over are left out.

    \b
    Examples:
      headway rerun last --memory 16G
      headway rerun 7 --grid lr=3e-4,3e-5 --wait
      headway rerun 7 --no-snapshot --dry-run
      headway rerun 7 -- python evaluate.py --lr {lr}
    """
    context = click.get_current_context()
    typed = {
        name: value
        for name, value in as_options(given).items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    without = [name.removeprefix(_WITHOUT) for name in typed if name.startswith(_WITHOUT)]
    options = cast(Options, {x: value for x, value in typed.items() if not x.startswith(_WITHOUT)})
    old = Client().job(job).show()
    # A file that --stdin names is in the job's folder, and need not be in this one.
    if (stream := stdin.take_stream(Options(cwd=old.cwd) | options)) is not None:
        options["stdin"] = stdin.read_stream(stream)
    transport, path = Transport(Home()), f"/jobs/{old.id}/rerun"
    if dry_run:
        plan = send_rerun(transport, f"{path}/dry-run", DryRun, old, command, without, options)
        return print_plan(plan, options, as_json)
    receipt = send_rerun(transport, path, Receipt, old, command, without, options)
    return report_submitted(receipt, options, wait, as_json)
