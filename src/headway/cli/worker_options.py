"""The options of a worker, which `server start` and `worker start` share."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from headway.cli import parameters as p
from headway.model.environment import visible_to_rocm
from headway.model.errors import BadInputError
from headway.model.files import ROOT_NAME, root_variable
from headway.model.limits import MAX_NUMBER
from headway.model.names import check_label, check_name
from headway.model.options import SSH_PORT, WorkerOptions
from headway.model.units import parse_size

_MAX_GPUS = 1024
_MAX_MODEL = 96
NAME = p.Parsed("name", lambda name: check_name(name, "worker"))
_LABEL = p.Parsed("label", check_label)


def _root(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not (re.fullmatch(ROOT_NAME, name) and path and path.isprintable()):
        raise BadInputError(
            f"{text!r} is not a root. Write it like data=/scratch/data, with a name of letters, "
            "digits, '_' and '-'."
        )
    if not os.path.isdir(path := os.path.abspath(os.path.expanduser(path))):
        raise BadInputError(f"{path} is not a folder.")
    return name, path


def _gpu_models(text: str) -> tuple[str, ...]:
    models = tuple(model.strip() for model in text.split(","))
    for model in models:
        if not (model.isprintable() and re.search(r"[^\W_]", model) and len(model) <= _MAX_MODEL):
            raise BadInputError(f"{model!r} is not a model. Write it like A100, or A100,T4.")
    return models


def _gpu_memories(text: str) -> tuple[int, ...]:
    sizes = tuple(parse_size(size.strip()) for size in text.split(","))
    if not all(sizes):
        raise BadInputError("It must be more than 0.")
    return sizes


def _program(text: str) -> str:
    if not (text and text.isprintable()) or "/" in text:
        raise BadInputError(
            f"{text!r} is not a program's name. Write it as `headway worker list` shows it."
        )
    return text


_PROGRAM = p.Parsed("program", _program)
_ROOT = p.Parsed("name=path", _root)
_GPU_MODELS = p.Parsed("name[,name]", _gpu_models)
_GPU_MEMORIES = p.Parsed("size[,size]", _gpu_memories)


def worker_options(function: p.F) -> p.F:
    option = click.option
    options: Callable[[p.F], p.F] = p.combine(
        option("--name", type=NAME, help="The worker's name.  [default: the host's]"),
        option("--cpus", type=p.POSITIVE, help="CPUs to offer.  [default: detected]"),
        option("--memory", type=p.SIZE, help="Memory to offer.  [default: detected]"),
        option(
            "--gpus", type=p.whole_number(0, _MAX_GPUS), help="GPUs to offer.  [default: detected]"
        ),
        option(
            "--gpu-model",
            type=_GPU_MODELS,
            default=(),
            help="Of all GPUs, or of each.  [default: detected]",
        ),
        option(
            "--gpu-memory",
            type=_GPU_MEMORIES,
            default=(),
            help="Of every GPU, or of each.  [default: detected]",
        ),
        option(
            "--gpu-ignore",
            type=_PROGRAM,
            multiple=True,
            help="A program whose use of a GPU keeps no task from it.",
        ),
        option("--resource", type=p.RESOURCE, multiple=True, help="A named resource to offer."),
        option("--label", type=_LABEL, multiple=True, help="A word for --on and --prefer."),
        option("--rack", type=_LABEL, help="Where it stands. It counts as a label too."),
        option("--priority", type=p.whole_number(-MAX_NUMBER), help="Higher gets work first."),
        option("--workdir", type=click.Path(readable=False), help="Where it keeps its own files."),
        option(
            "--root", type=_ROOT, multiple=True, help="Data that it has, for --input NAME:PATH."
        ),
        option("--cache-size", type=p.SIZE, help="For inputs and outputs.  [default: up to 20G]"),
        option("--no-shared-fs", is_flag=True, help="Take only jobs that can run in a sandbox."),
        option("--run-as-user", is_flag=True, help="Run commands as their owners, through sudo."),
        option(
            "--ssh-port",
            type=p.whole_number(1, 65_535),
            default=SSH_PORT,
            help=f"Of this machine's sshd, for users' own accounts.  [default: {SSH_PORT}]",
        ),
        option("--lifetime", type=p.DURATION, help="Leave after this long, and plan for that."),
        option("--idle-timeout", type=p.DURATION, help="Leave after this long without work."),
    )
    return options(function)


def read_worker_options(given: dict[str, Any]) -> WorkerOptions:
    for name in ("memory", "lifetime", "idle_timeout"):
        if given[name] == 0:
            raise BadInputError(f"--{name.replace('_', '-')} must be more than 0.")
    resources = given.pop("resource")
    labels = given.pop("label")
    workdir = given.pop("workdir")
    if workdir and not workdir.isprintable():
        raise BadInputError(f"--workdir {workdir!r} has characters that are not plain text.")
    roots = given.pop("root")
    if len({root_variable(name) for name, _ in roots}) < len(roots):
        raise BadInputError("Two roots have the same name, but for case or '-'. Rename one.")
    return WorkerOptions(
        **given,
        resources=dict(resources),
        roots=dict(roots),
        labels=tuple(dict.fromkeys(labels)),
        workdir=workdir and os.path.abspath(workdir),
        visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
        visible_amd_gpus=visible_to_rocm(os.environ),
    )
