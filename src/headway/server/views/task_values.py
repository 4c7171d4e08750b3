"""The values of a sweep's tasks, as far as a caller may see them.

Every user sees a task's command line, and so the values in it. The other columns of a sample sheet
may be private, and only the job's owner and the administrator see those.
"""

from collections.abc import Sequence

from headway.model.commands import Command
from headway.model.jobs import JobSpec
from headway.model.templates import Template
from headway.model.text import readable
from headway.model.users import Caller
from headway.store.reader import Reader


class TaskValues:
    def __init__(self, reader: Reader, caller: Caller, job: int, spec: JobSpec) -> None:
        self._reader = reader
        self._job = job
        self._command = command = reader.command(job)
        self.is_owner = caller.may_access(spec.user, spec.account)
        """Whether the caller may see what is private, as they may the job's logs."""
        shown = _in_command_line(command)
        named = {place: name for place, name in enumerate(command.columns or ()) if name}
        self._visible = {x: name for x, name in named.items() if self.is_owner or shown.get(x)}
        used = {*shown, *_in_variables(command), *_axes(command)}
        self.used = [name for place, name in self._visible.items() if place in used]
        """The names of the values that make one run differ from another."""

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column, or an empty one for a column that is private."""
        places = range(len(self._command.columns or ()))
        return tuple(self._visible.get(place, "") for place in places)

    def of(self, indexes: Sequence[int]) -> list[dict[str, str]]:
        if not self._visible:
            return [{} for _ in indexes]
        rows = self._reader.rows(self._job, self._command, indexes)
        return [{name: readable(row[x]) for x, name in self._visible.items()} for row in rows]

    def columns(self, indexes: Sequence[int]) -> dict[str, list[str]]:
        """The same as `of`, with a list for each name."""
        rows = self._reader.rows(self._job, self._command, indexes) if self._visible else ()
        return {name: [readable(row[x]) for row in rows] for x, name in self._visible.items()}


def _axes(command: Command) -> range:
    end = len(command.columns or ())
    return range(end - len(command.grid.axes), end) if command.grid else range(0)


def _in_variables(command: Command) -> set[int]:
    texts = (command.env[name] for name in command.env_stated if command.placeholders)
    return {x for text in texts for x in Template(text, command.columns, command.literal).columns}


def _in_command_line(command: Command) -> dict[int, bool]:
    """The columns that it has, each with whether it has the whole value and not only a part."""
    if command.scripts:
        return {0: True}
    used: dict[int, bool] = {}
    for word in command.argv if command.placeholders else ():
        for column, modifier in Template(word, command.columns, command.literal).placeholders:
            used[column] = used.get(column, False) or modifier is None
    return used
