"""Finding commands that would run, but not as meant."""

import os
import re
from collections.abc import Iterator, Sequence

from headway.model.errors import BadInputError
from headway.model.requests import Submission, Text, to_bytes
from headway.model.templates import BRACES, JOB, MODIFIERS, fold, placeholder_names

_GNU_PARALLEL_PLACEHOLDERS = {
    "{}": "{%s}",
    "{/}": "{%s:name}",
    "{//}": "{%s:dir}",
    "{/.}": "{%s:stem}",
    "{.}": "{%s:dir}/{%s:stem}",
    "{#}": "{index}",
}


def names_used(texts: Sequence[bytes]) -> set[str]:
    """Whatever stands in braces, folded. Those that the sweep has are its placeholders."""
    return {fold(os.fsdecode(m[1])) for text in texts for m in re.finditer(BRACES, text)}


def columns_wanted(texts: Sequence[bytes], literal: Sequence[str]) -> set[str]:
    """The names in braces that could be columns, folded. A header is found by them."""
    matches = (match for text in texts for match in re.finditer(BRACES, text))
    names = {
        fold(os.fsdecode(match[1] if match[2] in MODIFIERS else match[0][1:-1]))
        for match in matches
    }
    return names - {"", "index", *(fold(word.strip("{}")) for word in literal)}


def refuse_quoted_commands(
    argv: Sequence[bytes],
    shell: bool,
    columns: Sequence[str],
    rows: Sequence[Sequence[Text]],
    cwd: bytes,
) -> None:
    """Refuse a sweep whose program is a placeholder, and whose values are whole commands.

    Each task would look for a program with the whole value as its name, spaces and all.
    """
    first = argv[0].split()[0] if shell and argv[0].strip() else argv[0]
    name = fold(os.fsdecode(first.strip(b" \"'")))
    places = (place for place, column in enumerate(columns) if name == f"{{{fold(column)}}}")
    if (place := next(places, None)) is None:
        return
    for value in (to_bytes(row[place]) for row in rows):
        if re.search(rb"[\s;|&<>]", value) and not os.path.exists(os.path.join(cwd, value)):
            remedy = "--each-command FILE" if columns == ["line"] else f"-- bash -c {name}"
            raise BadInputError(
                f"{name} is one word, so each task would look for a program with a name like "
                f"{os.fsdecode(value)[:60]!r}. To run whole commands, use {remedy}."
            )


def check_placeholders(texts: Sequence[bytes], columns: Sequence[str] | None) -> Iterator[str]:
    """Warn of placeholders that are not filled in as meant. `columns` is None without a sweep."""
    used = names_used(texts)
    if columns is None:
        for name, option in (("index", "--array"), ("line", "--each-line")):
            if name in used:
                yield f"{{{name}}} is left as it is, since this is not a sweep. Add {option}."
        return
    names = placeholder_names(columns)
    main = next(filter(None, columns), "index")
    found = [
        f"{typed} is GNU parallel's, and is left as it is. Write {right.replace('%s', main)}."
        for typed, right in _GNU_PARALLEL_PLACEHOLDERS.items()
        if any(typed.encode() in text for text in texts)
    ]
    # The server refuses any other name in braces, and says why.
    has_name_in_braces = any(re.fullmatch(r"\w+", name) or name in names for name in used)
    if columns and not found and not has_name_in_braces:
        found.append(f"The command uses no value of the sweep. Write {{{main}}} where one belongs.")
    if "index" in used and "index" in map(fold, columns):
        found.append("{index} is the file's column. The task's own is in $HEADWAY_TASK_INDEX.")
    yield from found


def check_grid(texts: Sequence[bytes], cwd: bytes, submission: Submission) -> Iterator[str]:
    """The warnings for a grid, with its table or array. The server refuses an unused axis."""
    table, axes = submission.columns or [], submission.grid
    if submission.array is not None and "index" not in names_used(texts):
        yield (
            "The command has no {index}, so the array only repeats each point of the grid. "
            "$HEADWAY_TASK_INDEX numbers all the tasks, and is not the array's index."
        )
    if names_used(texts).intersection(map(fold, axes)):
        yield from check_placeholders(texts, [*table, *axes])
    if table and names_used(texts).isdisjoint(placeholder_names(table)):
        main = next(filter(None, table), "index")
        yield f"The command uses no value of the table. Write {{{main}}} where one belongs."
    yield from check_folder(cwd, [*table, *axes])


def check_folder(cwd: bytes, columns: Sequence[str]) -> Iterator[str]:
    for name in sorted(names_used([cwd]).intersection(placeholder_names(columns))):
        yield f"{{{name}}} is not filled in under --cwd. Use `cd` in the command, with --shell."


def check_job_number(argv: Sequence[bytes]) -> Iterator[str]:
    """Warn of `{job}` in the command of a job that is not a sweep."""
    if JOB in names_used(argv):
        yield "{job} is filled in only in the names of files. A command has $HEADWAY_JOB_ID."
