"""From the keywords of `rerun` to its request.

They are read as those of `submit` are, and whatever they set in a submission is a change. So a new
option of `submit` needs nothing here, unless its field has another name than its keyword.
"""

import os
from collections.abc import Iterable
from typing import TypeVar, cast

import msgspec
from msgspec.structs import replace

from headway.client.keywords import CommandLine, given_of, words
from headway.client.submission import Options, build_submission, send_submission
from headway.client.transport import Transport
from headway.model.errors import BadInputError
from headway.model.requests import Rerun, Submission
from headway.model.views import JobDetails

T = TypeVar("T")

_TABLE = ("columns", "rows")
_FIELDS = {
    "each_line": _TABLE,
    "each_row": _TABLE,
    "each_command": _TABLE,
    "in_": ("booking",),
    "input": ("inputs",),
    "output": ("outputs",),
    "resource": ("resources",),
    "stdin": ("stdin", "stdin_data", "console", "terminal"),
    "cwd": (),
    "env": (),
}
_OF_THE_CALLER = ("argv", "cwd", "rooted", "umask", "key")
"""Every submission has these, whether or not an option has set them."""


def fields_of(keyword: str) -> tuple[str, ...]:
    """The fields of a submission that are cleared to be without an option. Some have none."""
    same = (keyword,) if keyword in Submission.__struct_fields__ else ()
    return _FIELDS.get(keyword, same)


def send_rerun(
    transport: Transport,
    path: str,
    answer: type[T],
    old: JobDetails,
    command: CommandLine,
    without: str | Iterable[str],
    options: Options,
) -> T:
    given = given_of(options, Options)
    cleared = [field for keyword in words(without) for field in _removable(keyword)]
    has_command = bool(command) or "each_command" in given
    # The old command is there for its placeholders, by which a table's header is found.
    stand_in = command if has_command else [old.command]
    in_its_folder = cast(Options, {"cwd": old.cwd} | given)
    submission = build_submission(stand_in, in_its_folder, warns=False)
    if not given.get("clean_env"):  # It inherits from the old job, and not from this process.
        stated = {x: value for x, value in submission.env.items() if x in submission.env_stated}
        submission = replace(submission, env=stated)
    keeps_snapshot = old.snapshot and "snapshot" not in (*given, *cleared)
    if old.git and not keeps_snapshot and "cwd" not in given and os.path.isdir(old.cwd):
        # Today's commit is read here, so a client on another host must prove that it is the folder.
        submission = replace(submission, cwd_stated=False)

    def as_rerun(submission: Submission) -> Rerun:
        changes = msgspec.to_builtins(submission)  # It leaves out what has its default.
        names = changes.keys() - _OF_THE_CALLER
        if has_command:
            names.add("argv")
        if "cwd" in given:
            names |= {"cwd", "rooted"} & changes.keys()
        # An option that is given with its default, such as `retries=0`, takes the old value away.
        defaults = [
            field
            for keyword in given
            if names.isdisjoint(fields_of(keyword))
            for field in fields_of(keyword)
        ]
        return Rerun(
            changes={name: changes[name] for name in names},
            without=cleared + defaults,
            clean_env=given.get("clean_env", False),
            key=submission.key,
        )

    return send_submission(transport, path, answer, submission, as_rerun)


def _removable(keyword: str) -> tuple[str, ...]:
    if not (keyword in Options.__annotations__ and (fields := fields_of(keyword))):
        raise BadInputError(f"{keyword!r} is not an option that a job can be without.")
    return fields
