"""Starting one attempt's process: its arguments, its environment and where its output goes."""

import errno
import os
import time

from headway.files import redirects
from headway.model.commands import BASH, NOWHERE, Expander
from headway.model.jobs import Stream
from headway.model.templates import Row
from headway.worker.config import WorkerConfig
from headway.worker.output.capture import Capture
from headway.worker.processes import environment
from headway.worker.processes.spawning import Spawner, find_shell
from headway.worker.state.events import LogSpec, Spawn
from headway.worker.workdir import WorkerFolders

REUSE_SECONDS = 1.0

_STREAMS = tuple(Stream)


class LaunchError(Exception):
    """An attempt could not be started. The text is for its user."""


class Launcher:
    """Starts a burst of one job's attempts, and does once what they have in common."""

    def __init__(self, first: Spawn, config: WorkerConfig, worker_folders: WorkerFolders) -> None:
        assert first.grant.command is not None
        self.command = command = first.grant.command
        self._first = first.key
        self._stale_at = time.monotonic() + REUSE_SECONDS
        self._folders = worker_folders
        self._profile = config.profile
        self._archive = redirects.archive_name(config.cluster, first.key.job)
        self._expander = Expander(command)
        self._spawner = Spawner(command.cwd, command.umask, command.env.get(b"PATH"))
        self._common_env = environment.of_job(command, first.terms, config.profile)

    def serves(self, spawn: Spawn) -> bool:
        """Programs are installed and folders go, so each job and each retry looks for itself."""
        same = spawn.key.job == self._first.job and spawn.key.attempt == self._first.attempt
        return same and time.monotonic() < self._stale_at

    def launch(self, spawn: Spawn, stdin: int, captures: dict[Stream, Capture]) -> int:
        """Start the command in a session of its own, and return its process id.

        It adds to `captures`, which are the caller's to close whatever happens.
        """
        index = spawn.key.task
        row = spawn.grant.rows[spawn.position] if spawn.grant.rows else ()
        argv = self._expander.argv(index, row)
        if self.command.shell and argv[0] == BASH:
            argv[0] = find_shell()
        cwd, spawner = self.command.cwd, self._spawner
        variables = self._expander.variables(index, row)
        env = self._common_env | variables
        env.update(environment.of_attempt(spawn, self.command, self._profile))
        resumes = self._prepare_checkpoint(spawn)
        opened: list[int] = []
        try:
            if spawn.workspace.cwd or b"PATH" in variables:
                cwd = spawn.workspace.cwd or cwd
                spawner = Spawner(cwd, self.command.umask, env.get(b"PATH"))
            stdout, stderr = self._outputs(spawn, row, resumes, captures, opened)
            return spawner.spawn(argv, env, (stdin, stdout, stderr))
        except OSError as error:
            raise LaunchError(self._explain(error, argv[0], cwd, spawn.terms.sandbox)) from None
        finally:
            for file in opened:
                os.close(file)

    def _outputs(
        self,
        spawn: Spawn,
        row: Row,
        resumes: bool,
        captures: dict[Stream, Capture],
        opened: list[int],
    ) -> list[int]:
        """Two streams into one file must share their place in it."""
        key, terms, outputs = spawn.key, spawn.terms, []
        shipped: dict[bytes, int] = {}
        for stream in _STREAMS:
            path = self._expander.redirect(stream, key.task, row, terms.rank)
            if path and self._is_at_hand(path, elsewhere=bool(spawn.workspace.cwd)):
                opened.append(
                    self._open(path, redirects.RedirectSpec(self._archive, key.attempt, resumes))
                )
                outputs.append(next(x for x in opened if os.path.sameopenfile(x, opened[-1])))
            elif path and os.path.normpath(path) in shipped:
                outputs.append(shipped[os.path.normpath(path)])
            else:
                log = self._folders.log(LogSpec(key, terms.rank, stream, bool(path), resumes))
                captures[stream] = Capture(log, may_inline=not (path or terms.nodes))
                outputs.append(captures[stream].inlet)
                if path:
                    shipped[os.path.normpath(path)] = outputs[-1]
        return outputs

    def _is_at_hand(self, path: bytes, elsewhere: bool) -> bool:
        """A path is the server's, and only what is in a job's folder is known to be shared."""
        if path == NOWHERE or not self._folders.ships:
            return True
        cwd = os.path.normpath(self.command.cwd)
        return not elsewhere and os.path.commonpath([cwd, os.path.normpath(path)]) == cwd != b"/"

    def _prepare_checkpoint(self, spawn: Spawn) -> bool:
        """Make its folder, and say whether it has a checkpoint to go on from.

        A task may have saved by itself before it was lost, or have saved elsewhere when asked.
        """
        if (folder := environment.checkpoint_folder(spawn)) is None:
            return False
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            return spawn.grant.history_of(spawn.key.task).checkpointed or bool(os.listdir(folder))
        except OSError as error:
            raise self._cannot("make", folder, error) from None

    def _open(self, path: bytes, turn: redirects.RedirectSpec) -> int:
        if path != NOWHERE:
            os.stat(self.command.cwd)  # A missing working folder must not be made on the way.
        try:
            return redirects.open_for(path, self.command.umask, turn)
        except OSError as error:
            raise self._cannot("write", path, error) from None

    def _cannot(self, verb: str, path: bytes, error: OSError) -> LaunchError:
        return LaunchError(
            f"Cannot {verb} {_quote(path)} on {self._profile.name}: {error.strerror}."
        )

    def _explain(self, error: OSError, program: bytes, cwd: bytes, sandbox: bool) -> str:
        worker = self._profile.name
        if error.filename in (cwd, self.command.cwd):
            return str(self._cannot("enter the working folder", error.filename, error))
        remedy = ""
        here = os.path.isfile(os.path.join(cwd, program))
        if error.errno == errno.ENOENT and here:
            remedy = f" Write ./{os.fsdecode(program)}."
            if b"/" in program:
                remedy = " The interpreter in its #! line is missing, or that line ends in CR LF."
        elif error.errno == errno.ENOENT and b" " in program:
            remedy = " To run a line of shell, add --shell."
        elif error.errno == errno.ENOENT and sandbox and program.find(b"/") > 0:
            remedy = " It ran in a sandbox, which has only its --input files."
        elif error.errno == errno.ENOEXEC:
            remedy = " A script needs a #! line."
        elif error.errno == errno.EACCES and here:
            remedy = " Make it executable with chmod +x."
        return f"Cannot run {_quote(program)} on {worker}: {error.strerror}.{remedy}"


def _quote(path: bytes) -> str:
    return repr(path.decode(errors="replace"))
