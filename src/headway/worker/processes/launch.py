"""Starting one attempt's process: its arguments, its environment and where its output goes."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from typing import NamedTuple

from headway.files import redirects
from headway.model.access import JOB_TOKEN_FILE
from headway.model.commands import BASH, NOWHERE, Expander
from headway.model.files import root_variable
from headway.model.jobs import Stream
from headway.model.messages import Terms
from headway.model.results import RESULT_VARIABLE
from headway.model.templates import Row
from headway.worker.config import WorkerConfig
from headway.worker.output.capture import Capture
from headway.worker.output.logs import Logs
from headway.worker.ports import Ports
from headway.worker.processes import (
    environment,
    local_disks,
    result_files,
    script_versions,
    scripts,
    stdin,
)
from headway.worker.processes.frozen_paths import into_snapshot
from headway.worker.processes.private_files import PrivateFiles
from headway.worker.processes.rendezvous import LOOPBACK, Rendezvous
from headway.worker.processes.revalidation import Revalidation, paths_named
from headway.worker.processes.spawning import Spawner, find_shell
from headway.worker.processes.streams import Streams
from headway.worker.state.events import LogSpec, Spawn

REUSE_SECONDS = 1.0

_STREAMS = tuple(Stream)
_HOLDER = [b"/bin/sh", b"-c", b"read -r line", b"headway-holder"]


class LaunchError(Exception):
    """An attempt could not be started. The text is for its user."""


class Setting(NamedTuple):
    """What an attempt's command was started with, and so its steps are."""

    env: dict[bytes, bytes]
    cwd: bytes
    umask: int


class Launch:
    """The start of one attempt. Its job's thread fills it in."""

    def __init__(self, spawn: Spawn) -> None:
        self.spawn = spawn
        self.mount_changes = 0
        self.began = 0.0
        self.captures: dict[Stream, Capture] = {}
        self.stderr: Capture | bytes | None = None
        """Where its standard error leads: into a capture, or the file at this path."""
        self.console: Streams | None = None
        self.setting: Setting | None = None
        self.pid: int | None = None
        self.private_files: list[bytes] = []
        """What has been made for it, which the event loop must remove."""
        self.result_file: bytes | None = None
        self.names_no_script = False
        """Whether the event loop has already found that out."""
        self.scripts: dict[str, str] = {}
        """The digest of each script that its command names."""
        self.problem: str | None = None
        """Why it did not start, as a sentence for its user."""
        self.is_awaited = False
        """Set by the event loop, once it wants to be woken for the result."""
        self.is_abandoned = False
        """Set by the event loop, once the attempt is over without it."""


class Launcher:
    """Starts a burst of one job's attempts, and does once what they have in common."""

    def __init__(
        self,
        launch: Launch,
        config: WorkerConfig,
        mark: str,
        logs: Logs,
        ports: Ports,
        result_folder: bytes | None,
        revalidation: Revalidation,
    ) -> None:
        first = launch.spawn
        assert first.grant.command is not None
        self.command = command = first.grant.command
        self._first = first.key
        self._stale_at = time.monotonic() + REUSE_SECONDS
        self._mount_changes = launch.mount_changes
        self._launched = 0
        self._local_executable: bytes | None = None
        """Set if starting its tasks touches only local disks. The second start finds that out."""
        self._names_no_script = False
        """Set once that is known of all its tasks."""
        self._mark = mark
        self._logs = logs
        self._ports = ports
        self._result_folder = result_folder
        self._revalidation = revalidation
        self._config = config
        self._profile = config.profile
        self._archive = redirects.archive_name(config.cluster, first.key.job)
        self._expander = Expander(command)
        self._spawner = Spawner(command.cwd, command.umask, command.env.get(b"PATH"))
        self._part = environment.part_of(first.terms, config.profile)
        self._common_env = environment.of_job(command, first.terms, config.profile)

    def can_launch(self, launch: Launch) -> bool:
        """Whether this launcher's cached lookups may be used for an attempt.

        Programs get installed and folders get removed, so each job and each retry looks afresh.
        """
        return (
            launch.spawn.key.attempt == self._first.attempt
            and environment.part_of(launch.spawn.terms, self._profile) == self._part
            and launch.mount_changes == self._mount_changes
            and time.monotonic() < self._stale_at
        )

    def cannot_hang(self, launch: Launch) -> bool:
        spawn = launch.spawn
        if self._local_executable is None or spawn.terms.staged or not self.can_launch(launch):
            return False
        if self._revalidation.is_needed(spawn.grant):
            return False
        launch.names_no_script = self._names_no_script or self._has_no_script(spawn)
        # Without rows, a job's tasks differ only in a number, so the first speaks for the rest.
        self._names_no_script = launch.names_no_script and not spawn.grant.rows
        return launch.names_no_script

    def _has_no_script(self, spawn: Spawn) -> bool:
        try:
            argv = self._expander.argv(spawn.key.task, _row_of(spawn))
            named = script_versions.named_by(self.command, argv, self._common_env)
        except Exception:  # The job's thread meets the same error, and fails only this attempt.
            return False
        # A script may be on any mount. The program itself is known to be a compiled one.
        program = os.path.normpath(os.fsdecode(argv[0]))
        return all(script.name == program for script in named)

    def _is_local(self, spawn: Spawn, executable: bytes) -> bool:
        """Only a job whose tasks all have one program and folder, and no other file, can be."""
        command = self.command
        has_private_files = command.script or command.token
        has_files = any(command.file_options()) or has_private_files or spawn.terms.checkpoints
        varies = spawn.terms.staged or self._expander.program_varies
        return not (has_files or varies) and local_disks.starts_locally(command.cwd, executable)

    def launch(self, launch: Launch, no_input: int) -> int | None:
        """Start the command in a session of its own, and return its process id.

        Its streams are put in its `captures` and `console`, for the caller to close in any case.
        """
        spawn = launch.spawn
        index = spawn.key.task
        row = _row_of(spawn)
        argv = self._expander.argv(index, row)
        if self.command.shell and argv[0] == BASH:
            argv[0] = find_shell()
        cwd = self.command.cwd
        spawner = self._spawner
        variables = self._expander.variables(index, row)
        env = self._common_env | variables
        env.update(environment.of_attempt(spawn, self.command, self._profile, self._mark))
        if self.command.snapshot:
            argv, env = into_snapshot(self.command, argv, env)
        if self.command.nodes_stated:
            env = self._with_rendezvous(env, spawn.terms)
        if self.command.token:
            env[JOB_TOKEN_FILE.encode()] = self._write_token(launch)
        if self._result_folder:
            launch.result_file = result_files.path_in(self._result_folder, spawn.key)
            env[RESULT_VARIABLE.encode()] = launch.result_file
        if self._revalidation.is_needed(spawn.grant):
            self._revalidate(spawn, argv, env)
        resumes = self._prepare_checkpoint(spawn)
        opened: list[int] = []
        try:
            if spawn.workspace.cwd or b"PATH" in variables:
                cwd = spawn.workspace.cwd or cwd
                spawner = Spawner(cwd, self.command.umask, env.get(b"PATH"))
            launch.setting = Setting(env, cwd, self.command.umask)
            if is_holder(spawn):
                return _start_holder(spawner, env)
            named = []
            if not launch.names_no_script:
                named = script_versions.named_by(self.command, argv, env)
            if self.command.script:
                argv = self._script_line(launch, self.command.script, argv[1:])
            if self.command.prologue:
                argv = [*scripts.prologue_line(self.command.prologue, env), *argv]
            executable = self._local_executable
            if executable is None or spawner is not self._spawner:
                executable = spawner.look_up(argv[0])
            self._launched += 1
            if self._launched == 2 and executable and self._is_local(spawn, executable):
                self._local_executable = executable
            # After a long hang, the task's files may be another attempt's by now.
            if launch.is_abandoned:
                return None
            input = self._input(launch, cwd, row, opened)
            stdout, stderr = self._outputs(launch, row, resumes, opened)
            if named:
                launch.scripts = script_versions.digests(named, cwd)
            if launch.is_abandoned:
                return None
            if launch.console and launch.console.is_terminal:
                return spawner.spawn(
                    argv, executable, env, launch.console.theirs, has_terminal=True
                )
            stdio = (no_input if input is None else input, stdout, stderr)
            return spawner.spawn(argv, executable, env, stdio)
        except OSError as error:
            raise LaunchError(self._explain(error, argv[0], cwd, spawn.terms.sandbox)) from None
        finally:
            for file in opened:
                with suppress(OSError):  # The process may have started, and must not be lost.
                    os.close(file)

    def _revalidate(self, spawn: Spawn, argv: list[bytes], env: dict[bytes, bytes]) -> None:
        cwd = spawn.workspace.cwd or self.command.cwd
        index, row = spawn.key.task, _row_of(spawn)
        used = [cwd, *self._expander.outputs(index, row)]
        for each in self._expander.inputs(index, row):
            root = env.get(root_variable(each.root), b"") if each.root else b""
            used.append(os.path.join(root, each.path))
        if self._expander.stdin:
            used.append(self._expander.stdin.expand(index, row))
        if checkpoint := environment.checkpoint_folder(spawn):
            used.append(checkpoint)
        stated = (env.get(name, b"") for name in self.command.env_stated)
        self._revalidation.run(
            spawn.grant,
            used=[os.path.join(cwd, path) for path in used],
            named=paths_named([*argv, self.command.script or b"", *stated], cwd, env),
        )

    def _with_rendezvous(self, env: dict[bytes, bytes], terms: Terms) -> dict[bytes, bytes]:
        if terms.nodes:
            rendezvous = Rendezvous(terms.addresses, terms.main_port, terms.rank)
        else:
            rendezvous = Rendezvous((LOOPBACK,), self._ports.find_free(), rank=0)
        if not rendezvous.port:
            return env
        text = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        text = rendezvous.added_to(text, self.command)
        return {os.fsencode(name): os.fsencode(value) for name, value in text.items()}

    def _script_line(self, launch: Launch, script: bytes, arguments: list[bytes]) -> list[bytes]:
        files = PrivateFiles(self._config, self._mark)
        try:
            path = files.write_script(script, launch.private_files)
        except OSError as error:
            raise self._cannot("copy its script to", files.parent, error) from None
        return scripts.command_line(script, path, arguments)

    def _write_token(self, launch: Launch) -> bytes:
        files = PrivateFiles(self._config, self._mark)
        try:
            return files.write_token(self.command.token, launch.private_files)
        except OSError as error:
            raise self._cannot("write its token to", files.parent, error) from None

    def _input(self, launch: Launch, cwd: bytes, row: Row, opened: list[int]) -> int | None:
        """The descriptor for standard input, if it has any. A file is added to `opened`."""
        if self.command.console and launch.spawn.terms.rank == 0:
            launch.console = stdin.open_console(self.command)
            return launch.console.theirs[0]
        if self.command.stdin_data is not None:
            opened.append(stdin.open_bytes(self.command.stdin_data))
        elif self._expander.stdin:
            path = self._expander.stdin.expand(launch.spawn.key.task, row)
            try:
                opened.append(stdin.open_file(os.path.join(cwd, path)))
            except OSError as error:
                raise self._cannot("read", path, error) from None
        else:
            return None
        return opened[-1]

    def _outputs(self, launch: Launch, row: Row, resumes: bool, opened: list[int]) -> list[int]:
        """The descriptors for standard output and standard error.

        Two streams into one file share a descriptor, so that they share their offset. Files that
        are opened here are added to `opened`, for the caller to close.
        """
        spawn = launch.spawn
        key = spawn.key
        terms = spawn.terms
        appends = resumes if self.command.append is None else self.command.append
        outputs: list[int] = []
        shipped: dict[bytes, Capture] = {}
        target: Capture | bytes
        for stream in _STREAMS:
            path = self._expander.redirect(stream, key.task, row, self._profile.name, terms.rank)
            if path and self._can_open_here(path, has_own_cwd=bool(spawn.workspace.cwd)):
                file = self._open(path, redirects.RedirectSpec(self._archive, key.attempt, appends))
                target = path
                opened.append(file)
                outputs.append(next(x for x in (*outputs, file) if os.path.sameopenfile(x, file)))
            elif path and os.path.normpath(path) in shipped:
                target = shipped[os.path.normpath(path)]
                outputs.append(target.write_end)
            else:
                spec = LogSpec(key, terms.rank, stream, redirected=bool(path), appends=appends)
                log = self._logs.open(spec, self.command)
                capture = Capture(log, may_inline=not (path or terms.nodes))
                target = launch.captures[stream] = capture
                outputs.append(capture.write_end)
                if path:
                    shipped[os.path.normpath(path)] = capture
            if stream is Stream.STDERR:
                launch.stderr = target
        return outputs

    def _can_open_here(self, path: bytes, has_own_cwd: bool) -> bool:
        """Whether a `--stdout` or `--stderr` path names the same file here as on the server.

        On a joined worker, only the job's folder is known to be shared, if the task runs in it.
        """
        if path == NOWHERE or not self._profile.joined:
            return True
        cwd = os.path.normpath(self.command.cwd)
        if has_own_cwd or cwd == b"/":
            return False
        return os.path.commonpath([cwd, os.path.normpath(path)]) == cwd

    def _prepare_checkpoint(self, spawn: Spawn) -> bool:
        """Make an attempt's checkpoint folder, and return whether it resumes from a checkpoint.

        A task may have saved by itself before it was lost, or have saved elsewhere when asked.
        """
        if (folder := environment.checkpoint_folder(spawn)) is None:
            return False
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            return spawn.grant.history_of(spawn.key.task).checkpointed or bool(os.listdir(folder))
        except OSError as error:
            raise self._cannot("make", folder, error) from None

    def _open(self, path: bytes, spec: redirects.RedirectSpec) -> int:
        if path != NOWHERE:
            os.stat(self.command.cwd)  # A missing working folder must not be made on the way.
        try:
            if self.command.append:
                return redirects.open_to_append(path, self.command.umask, spec)
            file = redirects.open_for(path, self.command.umask, spec)
        except OSError as error:
            raise self._cannot("write", path, error) from None
        # What its steps or its worker add to the file must not be overwritten.
        if self.command.append is False or self.command.explain_end:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        return file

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
            remedy = f" Write ./{program.decode(errors='backslashreplace')}."
            if b"/" in program:
                remedy = " The interpreter in its #! line is missing, or that line ends in CR LF."
        elif error.errno == errno.ENOENT and b" " in program:
            remedy = " If it is a line of shell, submit it with the shell option."
        elif error.errno == errno.ENOENT and sandbox and program.find(b"/") > 0:
            remedy = " It ran in a sandbox, which has only its input files."
        elif error.errno == errno.EMFILE:
            remedy = " Raise the hard limit on open files there."
        elif error.errno == errno.ENOEXEC:
            remedy = " A script needs a #! line."
        elif error.errno == errno.EACCES and here:
            remedy = " Make it executable with chmod +x."
        return f"Cannot run {_quote(program)} on {worker}: {error.strerror}.{remedy}"


def is_holder(spawn: Spawn) -> bool:
    """Whether an attempt only holds this node for steps, while its command runs on the first."""
    command = spawn.grant.command
    return bool(spawn.terms.rank and command and command.first_node_only)


def _row_of(spawn: Spawn) -> Row:
    return spawn.grant.rows[spawn.position] if spawn.grant.rows else ()


def _start_holder(spawner: Spawner, env: dict[bytes, bytes]) -> int:
    """A holder waits for ever, to read from a pipe that only it could write to."""
    read_end, write_end = os.pipe()
    try:
        executable = spawner.look_up(_HOLDER[0])
        return spawner.spawn(_HOLDER, executable, env, (read_end, write_end, write_end))
    finally:
        os.close(read_end)
        os.close(write_end)


def _quote(path: bytes) -> str:
    return repr(path.decode(errors="replace"))
