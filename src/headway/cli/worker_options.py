"""The options of a worker, which `server start` and `worker start` share."""

import os
from collections.abc import Callable
from typing import Any

import click

from headway.cli import parameters as p
from headway.model.errors import BadInputError
from headway.model.limits import MAX_NUMBER
from headway.model.names import check_label, check_name
from headway.model.options import WorkerOptions

_MAX_GPUS = 1024
NAME = p.Parsed("name", lambda name: check_name(name, "worker"))
_LABEL = p.Parsed("label", check_label)


def worker_options(function: p.F) -> p.F:
    option = click.option
    options: Callable[[p.F], p.F] = p.combine(
        option("--name", type=NAME, help="The worker's name.  [default: the host's]"),
        option("--cpus", type=p.POSITIVE, help="CPUs to offer.  [default: detected]"),
        option("--memory", type=p.SIZE, help="Memory to offer.  [default: detected]"),
        option(
            "--gpus", type=p.whole_number(0, _MAX_GPUS), help="GPUs to offer.  [default: detected]"
        ),
        option("--resource", type=p.RESOURCE, multiple=True, help="A named resource to offer."),
        option("--label", type=_LABEL, multiple=True, help="A word for --on and --prefer."),
        option("--rack", type=_LABEL, help="Where it stands. It counts as a label too."),
        option("--priority", type=p.whole_number(-MAX_NUMBER), help="Higher gets work first."),
        option("--workdir", type=click.Path(readable=False), help="Where it keeps its own files."),
        option("--no-shared-fs", is_flag=True, help="Take only --sandbox jobs, in sandboxes."),
        option("--run-as-user", is_flag=True, help="Run commands as their owners, through sudo."),
        option("--lifetime", type=p.DURATION, help="Leave after this long, and plan for that."),
        option("--idle-timeout", type=p.DURATION, help="Leave after this long without work."),
    )
    return options(function)


def read_worker_options(given: dict[str, Any]) -> WorkerOptions:
    for name in ("memory", "lifetime", "idle_timeout"):
        if given[name] == 0:
            raise BadInputError(f"--{name.replace('_', '-')} must be more than 0.")
    resources, labels, workdir = given.pop("resource"), given.pop("label"), given.pop("workdir")
    if workdir and not workdir.isprintable():
        raise BadInputError(f"--workdir {workdir!r} has characters that are not plain text.")
    return WorkerOptions(
        **given,
        resources=dict(resources),
        labels=tuple(dict.fromkeys(labels)),
        workdir=workdir and os.path.abspath(workdir),
        visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )
