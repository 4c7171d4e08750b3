"""The names that users give: of resources and workers, and of jobs, tasks and bookings."""

import re
from collections.abc import Collection, Set
from typing import Literal, NamedTuple

from headway.model.errors import BadInputError
from headway.model.limits import MAX_NUMBER

JobReference = int | Literal["last"]

ALL_OF = "+"
"""Joins labels that a worker must all have."""

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_BUILT_IN = {"cpu": "cpus", "cpus": "cpus", "gpu": "gpus", "gpus": "gpus", "memory": "memory"}


class Span(NamedTuple):
    """A range of jobs, or one job. Of one job, it may be only a task or a range of them."""

    jobs: JobReference | range
    tasks: int | range | None


def parse_reference(text: str) -> tuple[JobReference, int | None]:
    """Read `7`, `last` or `7.12` as a job, and a task's index if there is one."""
    if re.fullmatch(r"b[0-9]+", text):
        raise BadInputError(f"{text} is a booking, and this needs a job.")
    match = re.fullmatch(r"(last|[0-9]{1,16})(?:\.([0-9]{1,16}))?", text)
    if not match or any(int(part) > MAX_NUMBER for part in match.groups("last") if part != "last"):
        raise BadInputError(f"{text!r} is not a job. Give its number, or `last`; a task is 7.12.")
    index = None if match[2] is None else int(match[2])
    job: JobReference = "last" if match[1] == "last" else int(match[1])
    return job, index


def parse_job(text: str) -> JobReference:
    job, index = parse_reference(text)
    if index is not None:
        raise BadInputError(f"{text} is a task, and this needs a whole job. Write {job}.")
    return job


def parse_jobs(text: str) -> list[JobReference]:
    """Read a list of jobs, such as `8,9`."""
    return [parse_job(part.strip()) for part in text.split(",")]


def parse_span(text: str) -> Span:
    """Read what `parse_reference` does, a range of jobs such as `10-20`, or of tasks: `7.3-9`."""
    match = re.fullmatch(r"(?:(last|[0-9]+)\.)?([0-9]{1,16})-([0-9]{1,16})", text)
    if not match:
        if not re.fullmatch(r"(last|b?[0-9]+)(\.[0-9]+)?", text):
            raise BadInputError(
                f"{text!r} is not a job. Give its number, `last`, or a range such as 10-20. "
                "For a name, use --name."
            )
        return Span(*parse_reference(text))
    first, last = int(match[2]), int(match[3])
    if last < first:
        raise BadInputError(f"The range {first}-{last} runs backwards. Write {last}-{first}.")
    numbers = range(first, last + 1)
    return Span(parse_job(match[1]), numbers) if match[1] else Span(numbers, None)


def parse_booking(text: str) -> int:
    """Read `b3` as a booking's number."""
    if match := re.fullmatch(r"[bB]([0-9]{1,15})", text):
        return int(match[1])
    raise BadInputError(f"{text!r} is not a booking. Write it like b3.")


def check_name(name: str, what: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise BadInputError(
            f"{name!r} cannot name a {what}. Use up to 64 letters, digits, '_', '.' and '-'."
        )
    return name


def check_user_name(name: str, what: str = "user") -> str:
    """Check a user's or an account's name, which may have a directory service's domain."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}", name):
        raise BadInputError(
            f"{name!r} cannot name a {what}. Use up to 64 letters, digits, '_', '.', '@' and '-'."
        )
    return name


def check_label(label: str) -> str:
    """A label may also be a worker's name or a rack's, or of the form `gpu=a100`."""
    if not re.fullmatch(f"{_NAME}(?:[=:]{_NAME})?", label):
        raise BadInputError(
            f"{label!r} cannot be a worker or a label. "
            "Use up to 64 letters, digits, '_', '.' and '-', or NAME=VALUE."
        )
    return label


def check_target(target: str) -> str:
    """A value of `--on` or `--prefer`: a label, or several that a worker must all have."""
    if re.search("[,&| ]", target):
        raise BadInputError(
            f"{target!r} cannot be a worker or a label. For either of two, repeat the option. "
            "For both, join them with '+', as in a100+nvme."
        )
    labels = target.split(ALL_OF)
    if target and not all(labels):
        raise BadInputError(
            f"{target!r} cannot be a worker or a label. "
            "A '+' goes between two that are both needed, as in a100+nvme."
        )
    return ALL_OF.join(map(check_label, labels))


def is_targeted(names: Set[str | None], targets: Collection[str]) -> bool:
    """Whether a worker's names include any target, or all of those that a target joins."""
    if not names.isdisjoint(targets):
        return True
    return any(set(target.split(ALL_OF)) <= names for target in targets if ALL_OF in target)


def check_resource_name(name: str) -> str:
    if option := _BUILT_IN.get(name.lower()):
        raise BadInputError(f"{name!r} is not a named resource. Use --{option}.")
    return check_name(name, "resource")
