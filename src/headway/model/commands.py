"""What a job runs, as bytes, and how it becomes one task's command line."""

import re
from collections.abc import Iterator, Sequence
from posixpath import join

from msgspec import Struct
from msgspec.structs import replace

from headway.model.files import Input, inside
from headway.model.grids import Grid, GridRows
from headway.model.indexes import parse_cached
from headway.model.jobs import EndWarning, Stream, task_number
from headway.model.patterns import Pattern
from headway.model.requests import Submission, VaryingNeed
from headway.model.revisions import Revision
from headway.model.shell import ShellTemplate
from headway.model.snapshots import Snapshot
from headway.model.steps import Terminal
from headway.model.templates import JOB, Row, Template, fold

BASH = b"bash"
NOWHERE = b"/dev/null"
OWN_STREAMS = rb"/+(dev/(std(in|out|err)$|tty$|fd/)|proc/self/)"
"""Matches the paths that mean something else to each process."""


class LogLimits(Struct, frozen=True, array_like=True):
    """The most that one stored log may hold, and the room that logs leave free on their disk."""

    size: int = 100 << 20
    keep_free: int = 256 << 20


class Command(Struct, frozen=True, omit_defaults=True):
    """A job's command. `columns` names the values in each task's row; None means no sweep."""

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes] = {}
    shell: bool = False
    columns: tuple[str, ...] | None = None
    grid: Grid | None = None
    """What gives the last of those values. It is left out as the command is sent to a worker."""
    per_task: dict[VaryingNeed, str] = {}
    """The needs that have placeholders, as they were typed."""
    git: Revision | None = None
    stdout: bytes | None = None
    stderr: bytes | None = None
    umask: int = 0o022
    cpus_stated: bool = False
    nodes_stated: bool = False
    own_checkpoints: bool = False
    """Whether checkpoints go in the job's folder, since its account cannot use the server's."""
    inputs: tuple[Input, ...] = ()
    outputs: tuple[bytes, ...] = ()
    snapshot: Snapshot | None = None
    rooted: Input | None = None
    """The working folder, if that is under a root and not in `cwd`."""
    env_stated: tuple[bytes, ...] = ()
    """The variables that were given and not inherited. Only these have placeholders."""
    literal: tuple[str, ...] = ()
    """Words that are text, even in braces."""
    scripts: bool = False
    """Whether each task's script is its row's first value."""
    interpreter: bytes = b"/bin/sh"
    """What runs a `shell` command. New jobs have `BASH`, and stored ones keep what they had."""
    attached_until: float = 0.0
    """Until when its logs are kept whole for a reader that is yet to attach."""
    log_limits: LogLimits = LogLimits()
    """The server's, which are added as the command is sent to a worker."""
    script: bytes | None = None
    """A program that is run in place of `argv[0]`, from a private file."""
    prologue: bytes = b""
    """Code for `/bin/sh`, which runs it and then becomes the command."""
    payload: str | None = None
    """The id of the function and the arguments that its tasks fetch. See `model/calls.py`."""
    placeholders: bool = True
    """If not, `argv` and `env` are text, and the names of the streams' files are patterns."""
    append: bool | None = None
    """Whether the streams' files are appended to. None means only by a task's later attempts."""
    end_leftovers: bool = False
    """Whether all that the command leaves running is ended at once, and not waited for."""
    explain_end: bool = False
    """Whether an attempt that its worker ends gets a line on standard error that says why."""
    first_node_only: bool = False
    warning: EndWarning | None = None
    api_access: bool = False
    numbered_indexes: str | None = None
    """The indexes of all the job's tasks, if each has a number of its own."""
    job: int = 0
    """The job's number, once it is stored, if its patterns or its tasks' numbers need that."""
    stdin: bytes | None = None
    """The file that each task reads."""
    stdin_data: bytes | None = None
    """What each task reads, if that is stored with the job."""
    console: bool = False
    """Whether its first node's standard input comes from a caller, through a step."""
    terminal: Terminal | None = None
    """If the console is a terminal, the size that it starts with."""
    token: bytes = b""
    """With `api_access`, the job's token, which is added as the command is sent to a worker."""

    def number_of(self, index: int) -> int:
        """A task's own job number, if it has one, and else the job's."""
        if self.numbered_indexes is None:
            return self.job
        indexes = parse_cached(self.numbered_indexes)
        return task_number(self.job, indexes.position(index), len(indexes))

    def file_options(self) -> Iterator[tuple[str, bytes]]:
        """Each option that names a file, with its path."""
        streams = {"--stdin": self.stdin, "--stdout": self.stdout, "--stderr": self.stderr}
        for option, path in streams.items():
            if path is not None:
                yield option, path
        yield from (("--input", each.path) for each in self.inputs)
        yield from (("--output", path) for path in self.outputs)

    def numbered(self, job: int) -> "Command":
        """The command with `{job}` filled in, which is done once, as the job is stored."""
        command = self
        if self.numbered_indexes or not self.placeholders:
            command = replace(self, job=job)
        names_files = self.stdin or self.stdout or self.stderr or self.inputs or self.outputs
        if not names_files or JOB in map(fold, (*(self.columns or ()), *self.literal)):
            return command

        def fill(path: bytes) -> bytes:
            return Template(path, [JOB], literal=["index"]).expand(0, [b"%d" % job])

        if self.placeholders:
            stdout, stderr = (path and fill(path) for path in (self.stdout, self.stderr))
            command = replace(command, stdout=stdout, stderr=stderr)
        return replace(
            command,
            stdin=self.stdin and fill(self.stdin),
            inputs=tuple(Input(each.root, fill(each.path)) for each in self.inputs),
            outputs=tuple(map(fill, self.outputs)),
        )

    def __repr__(self) -> str:
        # The environment may hold secrets, and a traceback may print any value.
        return f"Command(argv={self.argv!r})"


def interpreter_of(script: bytes) -> list[bytes]:
    """The program in a script's `#!` line, and its one argument if any, as Linux reads them."""
    match = re.match(rb"#![ \t]*([^ \t\n\0]+)[ \t]*([^\n\0]*)", script)
    return [*filter(None, (match[1], match[2].rstrip(b" \t")))] if match else []


class Definition(Struct, frozen=True):
    """What is stored about a new job that the scheduler never sees."""

    command: Command
    summary: str
    rows: Sequence[list[bytes]] = ()
    """One for each task, or none."""
    key: str | None = None
    submission: Submission | None = None
    """What was asked for, which a rerun asks for again."""
    staged_table: int | None = None
    """The id of its `table` in the store, if that was stored ahead of the job."""

    @property
    def table(self) -> Sequence[list[bytes]]:
        """The rows that are stored, which do not have a grid's values."""
        return self.rows.table if isinstance(self.rows, GridRows) else self.rows

    def values_of(self, index: int) -> dict[str, str]:
        if not (self.rows and self.command.columns):
            return {}
        cells = zip(self.command.columns, self.rows[index - 1], strict=True)
        return {name: cell.decode(errors="backslashreplace") for name, cell in cells if name}


class Expander:
    """Fills in a command's placeholders for one task after another."""

    def __init__(self, command: Command) -> None:
        def template(text: bytes) -> Template:
            return Template(text, command.columns, command.literal)

        columns = command.columns if command.placeholders else None
        self._command = command
        self._cwd = command.cwd
        self._interpreter = command.interpreter
        self._rows_are_scripts = command.scripts
        self._script = None
        if command.shell:
            self._script = ShellTemplate(b" ".join(command.argv), columns, command.literal)
        words = () if command.shell else command.argv
        self._words = [Template(word, columns, command.literal) for word in words]
        paths = {Stream.STDOUT: command.stdout, Stream.STDERR: command.stderr}
        self.redirects = {
            stream: template(path) if command.placeholders else Pattern(path)
            for stream, path in paths.items()
            if path is not None
        }
        self.stdin = None if command.stdin is None else template(command.stdin)
        self.input_templates = [(x.root, template(x.path)) for x in command.inputs]
        self.output_templates = [template(path) for path in command.outputs]
        variables = {
            x: Template(command.env[x], columns, command.literal) for x in command.env_stated
        }
        self._variables = {name: x for name, x in variables.items() if x.placeholders}

    def argv(self, index: int, row: Row) -> list[bytes]:
        if self._rows_are_scripts and len(row) == 1:
            return [self._interpreter, b"-c", row[0]]
        if template := self.script_of(row) if self._rows_are_scripts else self._script:
            script = template.expand(index, row, self.variables(index, row).values())
            return [self._interpreter, b"-c", script]
        return [word.expand(index, row) for word in self._words]

    def script_of(self, row: Row) -> ShellTemplate:
        """A row's own script. Its only placeholders are the other columns, such as a grid's."""
        others = (self._command.columns or ())[1:]
        return ShellTemplate(row[0], ("", *others), (*self._command.literal, "index"))

    @property
    def program_varies(self) -> bool:
        """Whether tasks may differ in their program, or in the path on which it is found."""
        return b"PATH" in self._variables or bool(self._words and self._words[0].placeholders)

    def variables(self, index: int, row: Row) -> dict[bytes, bytes]:
        """The environment variables that differ from task to task."""
        return {name: x.expand(index, row) for name, x in self._variables.items()}

    def redirect(
        self, stream: Stream, index: int, row: Row, worker: str, rank: int = 0
    ) -> bytes | None:
        """The file that `--stdout` or `--stderr` names for one node of a task, if it names one."""
        if (template := self.redirects.get(stream)) is None:
            return None
        if isinstance(template, Pattern):
            name = template.fill(self._fields(index, worker))
        else:
            name = template.expand(index, row)
        path = join(self._cwd, name)
        return path + b".rank%d" % rank if rank and path != NOWHERE else path

    def redirect_varies(self, stream: Stream) -> bool:
        """Whether the name of a stream's file has anything in it that tells tasks apart."""
        template = self.redirects[stream]
        if isinstance(template, Template):
            return bool(template.placeholders)
        has_own_number = b"number" in template.fields and bool(self._command.numbered_indexes)
        return has_own_number or b"index" in template.fields

    def _fields(self, index: int, worker: str) -> dict[bytes, bytes]:
        return {
            b"job": b"%d" % self._command.job,
            b"index": b"%d" % index,
            b"number": b"%d" % self._command.number_of(index),
            # A worker chooses its own name, which must not lead to another folder.
            b"worker": worker.encode().replace(b"/", b"_").lstrip(b"."),
        }

    def input(self, number: int, index: int, row: Row) -> Input:
        """One input of a task, relative to its root or the job's folder, which it may not leave."""
        root, path = self.input_templates[number]
        folder = None if root else self._cwd
        option = f"--input {root}:" if root else "--input"
        return Input(root, inside(path.expand(index, row), folder, option))

    def inputs(self, index: int, row: Row) -> list[Input]:
        return [self.input(number, index, row) for number in range(len(self.input_templates))]

    def outputs(self, index: int, row: Row) -> list[bytes]:
        """A task's outputs, relative to the job's folder, which they may not leave.

        An output that was written as a folder keeps its last slash.
        """
        outputs = []
        for template in self.output_templates:
            path = template.expand(index, row)
            slash = b"/" if path.endswith(b"/") else b""
            outputs.append(inside(path, self._cwd, "--output") + slash)
        return outputs
