"""The server's host as a holder of files, and the index of what all other holders have.

The hub runs in the Dask scheduler's process, so that no transfer takes time from the server.
"""

import asyncio
import os
import random
from weakref import WeakValueDictionary

from msgspec.structs import replace

from headway.files import probes
from headway.files.access import FileAccess
from headway.files.accounts import Chooser
from headway.files.fences import Fence
from headway.files.file_server import FileServer
from headway.files.folders import with_ancestors
from headway.files.permits import NOT_PERMITTED, FindPermit, Permit, Use
from headway.files.protocol import (
    Announce,
    Answer,
    Digest,
    Locate,
    OpenUpload,
    Peer,
    Reply,
    Request,
)
from headway.model.files import Locality, Route
from headway.model.home import Home
from headway.model.options import ServerOptions

MAX_HOLDERS_LISTED = 3


class FileHub:
    def __init__(self, home: Home) -> None:
        """The local worker has no port, so its roots are served from here."""
        options = home.read(home.options, ServerOptions) or ServerOptions()
        roots = {} if options.no_worker else options.worker.roots
        chooser = Chooser(home.keyring, options.worker.ssh_port)
        self.files = FileAccess(lambda account: chooser.choose(account, has_sudo=True))
        self._file_server = FileServer(self.files, roots)
        self._own_peer = Peer(
            locality=Locality(probes.boot_id(), options.worker.rack), roots=tuple(roots)
        )
        self._peers: dict[str, tuple[Peer, set[Digest]]] = {}
        self._state_folder = (os.fsencode(home.path), *_real_paths(home.path))
        self._secrets = _real_paths(
            *(home.keys, home.keyring, home.job_key, home.login, home.pilots),
            *(home.database, f"{home.database}-wal"),
        )
        self._opening: WeakValueDictionary[Permit, asyncio.Lock] = WeakValueDictionary()

    def forget(self, name: str) -> None:
        self._peers.pop(name, None)

    async def answer(
        self, caller: str, address: str, find_permit: FindPermit, request: Request, data: bytes
    ) -> Reply:
        """Answer the peer `caller`, which is at `address`. It announces only itself."""
        if isinstance(request, Announce):
            peer = replace(request.peer, name=caller, address=address)
            _, held = self._peers.setdefault(caller, (peer, set()))
            held.update(request.gained)
            held.difference_update(request.lost)
            return Answer(), b""
        if isinstance(request, Locate):
            return Answer(holders=self._locate(request)), b""
        if (permit := await find_permit(request)) is None:
            return NOT_PERMITTED, b""
        if isinstance(request, OpenUpload):
            # One at a time, or the links of one could lead the other out of the folder.
            async with self._opening.setdefault(permit, asyncio.Lock()):
                return await self._file_server.answer(request, data)
        return await self._file_server.answer(request, data, self._fence(permit))

    def _fence(self, permit: Permit) -> Fence:
        """No link leads a worker into the state folder, or out of what workers have uploaded.

        Where a root or a job's own files may be in that folder, only its secrets are closed.
        """
        folder = permit.base.folder
        inside = {Use.SAVED: folder, Use.UPLOAD: os.path.join(folder, permit.path)}
        starts_there = any(each in self._state_folder for each in with_ancestors(folder))
        private = self._secrets
        if not (starts_there or permit.base.root):
            private += self._state_folder
        return Fence(inside.get(permit.use, b""), private)

    def _locate(self, request: Locate) -> dict[str, list[Peer]]:
        """The holders of each digest and root, nearest first. Ties are broken at random."""
        asker = request.asker

        def distance(peer: Peer) -> Route:
            return asker.locality.route_to(peer.locality)

        others = [entry for name, entry in self._peers.items() if name and name != asker.name]
        random.shuffle(others)
        others.sort(key=lambda entry: distance(entry[0]))
        holders = {"": [self._own_peer]}
        for peer, held in others:
            for digest in held.intersection(request.digests):
                listed = holders.setdefault(digest, [])
                if len(listed) < MAX_HOLDERS_LISTED:
                    listed.append(peer)
        if request.root:
            peers = [peer for peer, _ in others] + [self._own_peer]
            with_root = [peer for peer in peers if request.root in peer.roots]
            holders[request.root] = sorted(with_root, key=distance)
        return holders


def _real_paths(*paths: str) -> tuple[bytes, ...]:
    return tuple(os.path.realpath(os.fsencode(path)) for path in paths)
