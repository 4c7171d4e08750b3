"""Starting one attempt's process: its arguments, its environment and where its output goes."""

import errno
import os

from headway.model.commands import NOWHERE, Command, Expander
from headway.model.files import root_variable
from headway.model.jobs import Stream
from headway.model.messages import Profile
from headway.model.templates import Row
from headway.worker.capture import Capture
from headway.worker.events import Spawn
from headway.worker.premises import Premises
from headway.worker.spawning import Spawner, find_shell
from headway.worker.trees import MARK, mark_of

CHECKPOINT_VARIABLE = b"HEADWAY_CHECKPOINT_DIR"

_STREAMS = tuple(Stream)


class LaunchError(Exception):
    """An attempt could not be started. The text is for its user."""


class Launcher:
    """Starts the attempts of one grant, and does once what they have in common."""

    def __init__(self, command: Command, profile: Profile, premises: Premises) -> None:
        self.command = command
        self._premises = premises
        self._profile = profile
        self._expander = Expander(command)
        self._spawner = self._spawner_in(command.cwd)
        roots = {root_variable(name): os.fsencode(path) for name, path in profile.roots.items()}
        lent = {name.encode(): os.fsencode(path) for name, path in profile.lent.items()}
        self._common_env = command.env | roots | lent

    def launch(self, spawn: Spawn, stdin: int, captures: dict[Stream, Capture]) -> int:
        """Start the command in a session of its own, and return its process id.

        It adds to `captures`, which are the caller's to close whatever happens.
        """
        index = spawn.key.task
        row = spawn.grant.rows[spawn.place] if spawn.grant.rows else ()
        argv = self._expander.argv(index, row, find_shell())
        cwd, spawner = self.command.cwd, self._spawner
        opened: list[int] = []
        try:
            if spawn.lodging.cwd:
                spawner = self._spawner_in(cwd := spawn.lodging.cwd)
            stdout, stderr = self._outputs(spawn, row, captures, opened)
            env = self._environment(spawn, cwd) | self._expander.variables(index, row)
            return spawner.spawn(argv, env, (stdin, stdout, stderr))
        except OSError as error:
            raise LaunchError(self._explain(error, argv[0], cwd, spawn.terms.sandbox)) from None
        finally:
            for file in opened:
                os.close(file)

    def _spawner_in(self, cwd: bytes) -> Spawner:
        return Spawner(cwd, self.command.umask, self.command.env.get(b"PATH"))

    def _outputs(
        self, spawn: Spawn, row: Row, captures: dict[Stream, Capture], opened: list[int]
    ) -> list[int]:
        """Two streams into one file must share their place in it."""
        key, terms, outputs = spawn.key, spawn.terms, []
        shipped: dict[bytes, int] = {}
        for stream in _STREAMS:
            path = self._expander.redirect(stream, key.task, row, terms.rank)
            if path and self._is_at_hand(path, elsewhere=bool(spawn.lodging.cwd)):
                opened.append(self._open(path))
                outputs.append(next(x for x in opened if os.path.sameopenfile(x, opened[-1])))
            elif path and os.path.normpath(path) in shipped:
                outputs.append(shipped[os.path.normpath(path)])
            else:
                log = self._premises.log(key, terms.rank, stream, redirected=bool(path))
                captures[stream] = Capture(log, may_inline=not (path or terms.nodes))
                outputs.append(captures[stream].inlet)
                if path:
                    shipped[os.path.normpath(path)] = outputs[-1]
        return outputs

    def _is_at_hand(self, path: bytes, elsewhere: bool) -> bool:
        """A path is the server's, and only what is in a job's folder is known to be shared."""
        if path == NOWHERE or not self._premises.ships:
            return True
        cwd = os.path.normpath(self.command.cwd)
        return not elsewhere and os.path.commonpath([cwd, os.path.normpath(path)]) == cwd != b"/"

    def _environment(self, spawn: Spawn, cwd: bytes) -> dict[bytes, bytes]:
        job, index, attempt = spawn.key
        cpus = b"%d" % spawn.terms.needs.cpus
        env = self._common_env | {
            b"PWD": cwd,
            b"HEADWAY_JOB_ID": b"%d" % job,
            b"HEADWAY_TASK_INDEX": b"%d" % index,
            b"HEADWAY_ATTEMPT": b"%d" % attempt,
            b"HEADWAY_WORKER": self._profile.name.encode(),
            b"HEADWAY_CPUS": cpus,
            b"CUDA_VISIBLE_DEVICES": ",".join(spawn.gpus).encode(),
            MARK.encode(): mark_of(self._profile.identity, spawn.key).encode(),
        }
        if spawn.gpus:  # CUDA would otherwise number them by speed, and NVML does not.
            env.setdefault(b"CUDA_DEVICE_ORDER", b"PCI_BUS_ID")
        if self.command.cpus_stated:
            env.setdefault(b"OMP_NUM_THREADS", cpus)
        if nodes := spawn.terms.nodes or (self._profile.name,) * self.command.nodes_stated:
            env[b"HEADWAY_NODE_RANK"] = b"%d" % spawn.terms.rank
            env[b"HEADWAY_NODES"] = ",".join(nodes).encode()
        if spawn.terms.checkpoints and not spawn.terms.carries_checkpoints:
            env[CHECKPOINT_VARIABLE] = self._checkpoint_folder(spawn)
        env.update(spawn.lodging.env)
        return env

    def _checkpoint_folder(self, spawn: Spawn) -> bytes:
        folder = b"%s/%d" % (spawn.grant.checkpoints, spawn.key.task)
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            raise self._cannot("make", folder, error) from None
        return folder

    def _open(self, path: bytes) -> int:
        if path != NOWHERE:
            os.stat(self.command.cwd)  # A missing working folder must not be made on the way.
        try:
            return open_redirect(path, self.command.umask, os.O_TRUNC)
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


def open_redirect(path: bytes, umask: int, flags: int) -> int:
    """Open a file of the user's, as their shell would, making its folder if need be."""
    own_umask = os.umask(umask)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Opening a named pipe that has no reader would otherwise hang the whole process.
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | flags, 0o666)
    finally:
        os.umask(own_umask)
    os.set_blocking(file, True)
    return file


def _quote(path: bytes) -> str:
    return repr(path.decode(errors="replace"))
