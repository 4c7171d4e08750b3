"""Refusing a sweep in which two tasks would write the same file, so that one's work is lost."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headway.model.commands import NOWHERE, Command, Expander
from headway.model.errors import BadInputError
from headway.model.grids import GridRows
from headway.model.indexes import Indexes
from headway.model.templates import Row, Template
from headway.model.units import listed
from headway.server.submission.grid_paths import all_differ, all_differ_by_index

_PLACEHOLDERS_LISTED = 10


class Collision(NamedTuple):
    option: str
    path: bytes
    """As its user wrote it, with the placeholders filled in."""
    first: int
    second: int
    remedy: str = "Put {index} in its name"

    @property
    def error(self) -> BadInputError:
        remedy = self.remedy
        if self.option == "--output":
            remedy += " or, if it is a folder for them to share, end it with /"
        return BadInputError(
            f"Tasks {self.first} and {self.second} would overwrite the same {self.option} file, "
            f"{self.path.decode(errors='backslashreplace')}. {remedy}."
        )


def collisions(command: Command, indexes: Indexes, rows: Sequence[Row]) -> Iterator[Collision]:
    """One for each path that several tasks write. A folder that ends in `/` is for sharing."""
    expander = Expander(command)
    written = []
    for stream, name in () if command.append else expander.redirects.items():
        if isinstance(name, Template):
            written.append((f"--{stream}", name))
        elif len(indexes) > 1 and name.text != NOWHERE and not expander.redirect_varies(stream):
            yield Collision(f"--{stream}", name.text, indexes[0], indexes[1])
    written += [("--output", template) for template in expander.output_templates]
    written = [(option, x) for option, x in written if _may_collide(x, has_rows=bool(rows))]
    if isinstance(rows, GridRows) and all_differ([x for _, x in written], rows):
        return
    if not rows and all_differ_by_index([x for _, x in written]):
        return
    writers: dict[bytes, int] = {}
    reported = {NOWHERE}
    for index in indexes if written else ():
        for option, template in written:
            path = template.expand(index, rows[index - 1] if rows else ())
            if option == "--output" and path.endswith(b"/"):
                continue
            whole = os.path.normpath(os.path.join(command.cwd, path))
            first = writers.setdefault(whole, index)
            if first != index and whole not in reported:
                reported.add(whole)
                collision = Collision(option, path, first, index)
                if isinstance(rows, GridRows):
                    collision = _with_remedy(collision, template, command.columns or (), rows)
                yield collision
        if len(reported) > 1 and not any(template.placeholders for _, template in written):
            return


def _may_collide(template: Template, has_rows: bool) -> bool:
    """An array may have millions of tasks, so what cannot collide is not worked out for each."""
    if template.text == NOWHERE or template.text.endswith(b"/"):
        return False
    return has_rows or not template.has_index or b".." in template.text


def _with_remedy(
    collision: Collision, template: Template, columns: Sequence[str], rows: GridRows
) -> Collision:
    """In a grid, `{index}` may be the array's, which several tasks share."""
    named = rows.factors_of(template.columns)
    lacking = [x for x in rows.factors if x.size > 1 and x not in named]
    if names := [columns[x.columns[0]] or "index" for x in lacking]:
        placeholders = listed([f"{{{name}}}" for name in names], _PLACEHOLDERS_LISTED)
        return collision._replace(remedy=f"Put {placeholders} in its name")
    if rows.grid.array:
        return collision._replace(remedy="Use whole values, with a character such as _ between")
    return collision
