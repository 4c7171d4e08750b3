"""Starting one attempt's process: its arguments, its environment and where its output goes."""

import errno
import os

from headway.model.commands import Command, Expander
from headway.model.home import Home
from headway.model.jobs import Stream
from headway.model.messages import Profile
from headway.worker.events import Spawn
from headway.worker.spawning import Spawner
from headway.worker.trees import MARK, mark_of


class LaunchError(Exception):
    """An attempt could not be started. The text is for its user."""


class Launcher:
    """Starts the attempts of one grant, and does once what they have in common."""

    def __init__(self, command: Command, profile: Profile, home: Home) -> None:
        self.command = command
        self._home = home
        self._profile = profile
        self._expander = Expander(command)
        self._spawner = Spawner(command.cwd, command.umask, command.env.get(b"PATH"))
        self.captured = [stream for stream in Stream if stream not in self._expander.redirects]

    def launch(self, spawn: Spawn, stdin: int, inlets: dict[Stream, int]) -> int:
        """Start the command in a session of its own, and return its process id."""
        index = spawn.key.task
        row = spawn.grant.rows[spawn.place] if spawn.grant.rows else ()
        argv = self._expander.argv(index, row)
        outputs, opened = dict(inlets), []
        try:
            for stream in self._expander.redirects:
                path = self._expander.redirect(stream, index, row)
                assert path is not None
                opened.append(self._open(path))
                # Two streams into one file must share their place in it.
                outputs[stream] = next(x for x in opened if os.path.sameopenfile(x, opened[-1]))
            stdio = (stdin, outputs[Stream.STDOUT], outputs[Stream.STDERR])
            return self._spawner.spawn(argv, self._environment(spawn), stdio)
        except OSError as error:
            raise LaunchError(self._explain(error, argv[0])) from None
        finally:
            for file in opened:
                os.close(file)

    def _environment(self, spawn: Spawn) -> dict[bytes, bytes]:
        job, index, attempt = spawn.key
        cpus = b"%d" % spawn.terms.needs.cpus
        env = self.command.env | {
            b"PWD": self.command.cwd,
            b"HEADWAY_JOB_ID": b"%d" % job,
            b"HEADWAY_TASK_INDEX": b"%d" % index,
            b"HEADWAY_ATTEMPT": b"%d" % attempt,
            b"HEADWAY_WORKER": self._profile.name.encode(),
            b"HEADWAY_CPUS": cpus,
            b"CUDA_VISIBLE_DEVICES": ",".join(spawn.gpus).encode(),
            MARK.encode(): mark_of(self._profile.identity, spawn.key).encode(),
        }
        if self.command.cpus_stated:
            env.setdefault(b"OMP_NUM_THREADS", cpus)
        if nodes := spawn.terms.nodes or (self._profile.name,) * self.command.nodes_stated:
            env[b"HEADWAY_NODE_RANK"] = b"%d" % spawn.terms.rank
            env[b"HEADWAY_NODES"] = ",".join(nodes).encode()
        if spawn.terms.checkpoints:
            env[b"HEADWAY_CHECKPOINT_DIR"] = self._checkpoint_folder(job, index)
        return env

    def _checkpoint_folder(self, job: int, index: int) -> bytes:
        folder = os.fsencode(self._home.checkpoint(job, index))
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            reason = f"Cannot make {_quote(folder)} on {self._profile.name}: {error.strerror}."
            raise LaunchError(reason) from None
        return folder

    def _open(self, path: bytes) -> int:
        """Open a file of the user's, as their shell would, making its folder if need be."""
        os.stat(self.command.cwd)  # A missing working folder must not be made on the way.
        own_umask = os.umask(self.command.umask)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # Opening a named pipe that has no reader would otherwise hang the whole worker.
            file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
        except OSError as error:
            reason = f"Cannot write {_quote(path)} on {self._profile.name}: {error.strerror}."
            raise LaunchError(reason) from None
        finally:
            os.umask(own_umask)
        os.set_blocking(file, True)
        return file

    def _explain(self, error: OSError, program: bytes) -> str:
        worker, cwd = self._profile.name, self.command.cwd
        if error.filename == cwd:
            return f"Cannot enter the working folder {_quote(cwd)} on {worker}: {error.strerror}."
        remedy = ""
        here = os.path.isfile(os.path.join(cwd, program))
        if error.errno == errno.ENOENT and here:
            remedy = f" Write ./{os.fsdecode(program)}."
            if b"/" in program:
                remedy = " The interpreter in its #! line is missing, or that line ends in CR LF."
        elif error.errno == errno.ENOENT and b" " in program:
            remedy = " To run a line of shell, add --shell."
        elif error.errno == errno.ENOEXEC:
            remedy = " A script needs a #! line."
        elif error.errno == errno.EACCES and here:
            remedy = " Make it executable with chmod +x."
        return f"Cannot run {_quote(program)} on {worker}: {error.strerror}.{remedy}"


def _quote(path: bytes) -> str:
    return repr(path.decode(errors="replace"))
