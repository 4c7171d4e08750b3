"""What a job runs, as bytes, and how it becomes one task's command line."""

from posixpath import join

from msgspec import Struct

from headway.model.files import Input, inside
from headway.model.jobs import Stream
from headway.model.shell import ShellTemplate
from headway.model.templates import Row, Template

SHELL = b"/bin/sh"
NOWHERE = b"/dev/null"


class Command(Struct, frozen=True, omit_defaults=True):
    """A job's command. `columns` names the values in each task's row; None means no sweep."""

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes] = {}
    shell: bool = False
    columns: tuple[str, ...] | None = None
    stdout: bytes | None = None
    stderr: bytes | None = None
    umask: int = 0o022
    cpus_stated: bool = False
    nodes_stated: bool = False
    own_checkpoints: bool = False
    """Its checkpoints are in its own folder, since its account cannot use the server's."""
    inputs: tuple[Input, ...] = ()
    outputs: tuple[bytes, ...] = ()
    rooted: Input | None = None
    """Where it runs, if that is under a root and not in `cwd`."""

    def __repr__(self) -> str:
        # The environment may hold secrets, and a traceback may print any value.
        return f"Command(argv={self.argv!r})"


class Expander:
    """Fills in a command's placeholders for one task after another."""

    def __init__(self, command: Command) -> None:
        columns = command.columns
        self._cwd = command.cwd
        self._script = ShellTemplate(b" ".join(command.argv), columns) if command.shell else None
        self._words = [] if command.shell else [Template(word, columns) for word in command.argv]
        paths = {Stream.STDOUT: command.stdout, Stream.STDERR: command.stderr}
        self.redirects = {
            stream: Template(path, columns) for stream, path in paths.items() if path is not None
        }
        self.input_templates = [(x.root, Template(x.path, columns)) for x in command.inputs]
        self.output_templates = [Template(path, columns) for path in command.outputs]

    @property
    def templates(self) -> list[Template]:
        return [*([self._script] if self._script else self._words), *self.redirects.values()]

    def argv(self, index: int, row: Row) -> list[bytes]:
        if self._script:
            return [SHELL, b"-c", self._script.expand(index, row)]
        return [word.expand(index, row) for word in self._words]

    def redirect(self, stream: Stream, index: int, row: Row, rank: int = 0) -> bytes | None:
        """The file that `--stdout` or `--stderr` names for one node of a task, if it names one."""
        if (template := self.redirects.get(stream)) is None:
            return None
        path = join(self._cwd, template.expand(index, row))
        return path + b".rank%d" % rank if rank and path != NOWHERE else path

    def input(self, number: int, index: int, row: Row) -> Input:
        """It is relative to its root or to the job's folder, and is checked to stay inside."""
        root, path = self.input_templates[number]
        folder, option = (None, f"--input {root}:") if root else (self._cwd, "--input")
        return Input(root, inside(path.expand(index, row), folder, option))

    def inputs(self, index: int, row: Row) -> list[Input]:
        return [self.input(number, index, row) for number in range(len(self.input_templates))]

    def outputs(self, index: int, row: Row) -> list[bytes]:
        """Likewise. One that was written as a folder keeps its last slash."""
        paths = (template.expand(index, row) for template in self.output_templates)
        return [inside(x, self._cwd, "--output") + b"/" * x.endswith(b"/") for x in paths]
