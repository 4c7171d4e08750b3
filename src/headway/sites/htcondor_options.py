"""Reading a site's `submit_args` as `condor_submit` will, and refusing those that lose a pilot."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.sites import Site


class _Option(NamedTuple):
    name: str
    shortest: int
    """The fewest letters by which it can be given."""
    takes_value: bool = False
    refusal: str = ""


_NO_JOB = "makes condor_submit submit nothing. Drop it."
_OTHER_JOB = "would replace the pilot. Put commands in `setup`."
_MANY_JOBS = "would make other jobs than one pilot. Drop it, and use `max_pilots`."

# An abbreviation means the first option that it fits.
_OPTIONS = (
    _Option("dry-run", 3, refusal=_NO_JOB),
    _Option("file", 2, refusal=_OTHER_JOB),
    _Option("digest", 6, refusal=_OTHER_JOB),
    _Option("factory", 2, refusal=_MANY_JOBS),
    _Option("generator", 1, refusal=_MANY_JOBS),
    _Option("address", 2, takes_value=True),
    _Option("remote", 1, takes_value=True),
    _Option("name", 1, takes_value=True),
    _Option("append", 1, takes_value=True),
    _Option("batch-name", 1, takes_value=True),
    _Option("batch-id", 1, takes_value=True),
    _Option("queue", 1, refusal=_MANY_JOBS),
    _Option("maxjobs", 3, takes_value=True),
    _Option("pool", 2, takes_value=True),
    _Option("dump", 2, refusal=_NO_JOB),
    _Option("help", 1, refusal=_NO_JOB),
    _Option("capabilities", 3, refusal=_NO_JOB),
    _Option("interactive", 1, refusal=_OTHER_JOB),
)
_FLAG = _Option("flag", 0)
_COMMAND = _Option("command", 0)
"""An argument that is no option: a `key=value` for the submit description, or else a file."""


class Schedd(NamedTuple):
    """Where pilots are submitted. With no name and no address, to the configured schedd."""

    name: str = ""
    pool: str = ""
    address: str = ""

    @property
    def options(self) -> list[str]:
        """The options that take another `condor_` command to it. An address beats a name."""
        pool = ["-pool", self.pool] if self.pool else []
        if self.address:
            return [*pool, "-addr", self.address]
        return [*pool, "-name", self.name] if self.name else []


def check(site: Site) -> None:
    for option, value in _options(site.submit_args):
        if option.refusal:
            raise BadInputError(f"submit_args: -{option.name} {option.refusal}")
        if option.takes_value and not value:
            raise BadInputError(f"submit_args: -{option.name} has no value. Give it one.")
        if option is _COMMAND and "=" not in value:
            raise BadInputError(
                f"submit_args: condor_submit would take {value!r} for a submit file. "
                'Write each command as "key=value".'
            )
        if option.name == "append" and re.match(r"(?i)\s*queue(\s|$)", value):
            raise BadInputError(f"submit_args: a queue statement {_MANY_JOBS}")


def schedd(site: Site) -> Schedd:
    found = {}
    for option, value in _options(site.submit_args):
        found["name" if option.name == "remote" else option.name] = value
    return Schedd(*(found.get(field, "") for field in Schedd._fields))


def asks_for(site: Site, resource: str) -> bool:
    """Whether `submit_args` set the request for `memory` or `disk`, by any of its names."""
    pattern = rf"(?i)\s*(\+|MY\.)?request_?{resource}\s*="
    return any(re.match(pattern, value) for _, value in _options(site.submit_args))


def _options(arguments: tuple[str, ...]) -> Iterator[tuple[_Option, str]]:
    rest = iter(arguments)
    for argument in rest:
        if argument == "-" or not argument.startswith("-"):
            yield _COMMAND, argument
            continue
        word = argument.lstrip("-").partition(":")[0]
        fitting = (x for x in _OPTIONS if len(word) >= x.shortest and x.name.startswith(word))
        option = next(fitting, _FLAG)
        yield option, next(rest, "") if option.takes_value else ""
