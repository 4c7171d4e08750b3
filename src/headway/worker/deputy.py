"""A deputy's program, which a worker starts directly, or has sudo or sshd start.

Its first message decides its job. After `Serve` it runs attempts, for this worker and for those
that follow it. After `Send` it sends one notification. Otherwise it runs file operations, until its
standard input closes.

A deputy holds no key and no right that its account lacks, and nothing that it says is trusted
beyond that account's own work.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from itertools import chain

from msgspec import msgpack

from headway.files import deputies, operations
from headway.model.framing import Unpacker, pack
from headway.model.notifications import Send
from headway.worker import open_files
from headway.worker.deputies import guard, sockets
from headway.worker.deputies.loop import DeputyLoop
from headway.worker.deputies.startup import Answer, DeputyConfig, Serve
from headway.worker.processes import trees
from headway.worker.processes.private_files import PrivateFiles
from headway.worker.state.protocol import PROTOCOL

_READ_BYTES = 1 << 18
_UPGRADED = "Headway has been upgraded under this worker, which needs a restart"


def main() -> int:
    frames = _read_frames()
    if (frame := next(frames, None)) is None:
        return 0
    first = msgpack.decode(frame, type=Serve | Send | operations.Operation)
    if isinstance(first, Serve):
        return _serve(first)
    if isinstance(first, Send):
        return _send(first)
    _refuse_root()
    with suppress(ConnectionError):
        deputies.serve(chain([frame], frames))
    return 0


def _serve(request: Serve) -> int:
    if request.protocol != PROTOCOL:
        _write(Answer(_UPGRADED))
        return 1
    config = msgpack.decode(request.config, type=DeputyConfig)
    profile = config.worker.profile
    if config.worker_uid != 0 or profile.run_as_user:
        _refuse_root()
    if profile.succeeds:
        trees.kill_marked(profile.succeeds)
    if config.predecessor:
        guard.kill_deputy(profile.identity, config.predecessor)
    os.chdir(os.sep)
    open_files.raise_limit(profile.offer.cpus)
    listener = sockets.listen(config.id)
    _write(Answer())
    code = guard.run_guarded(lambda: DeputyLoop(config, listener).run())
    PrivateFiles(config.worker, trees.deputy_mark(profile.identity, config.id)).remove_all()
    return code


def _send(request: Send) -> int:
    if request.as_guest:
        _refuse_root()
    from headway.worker import sender  # No other deputy pays for importing Apprise.

    with redirect_stdout(None), redirect_stderr(None):
        result = sender.send(request)
    _write(result)
    return 0


def _refuse_root() -> None:
    if os.geteuid() == 0:
        sys.exit("Headway runs nothing as root.")


def _read_frames() -> Iterator[bytes]:
    unpacker = Unpacker()
    with suppress(ConnectionError):
        while data := os.read(sys.stdin.fileno(), _READ_BYTES):
            yield from unpacker.feed(data)


def _write(message: object) -> None:
    sys.stdout.buffer.write(pack(msgpack.encode(message)))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    sys.exit(main())
