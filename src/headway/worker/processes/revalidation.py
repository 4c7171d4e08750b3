"""Making sure that an attempt finds what other machines have written over NFS. See `files.nfs`.

A task is granted only once all that it waits for has ended. So the tasks of one grant can share
the work, and a sweep pays for most folders once for each batch of tasks.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import islice

from headway.files import nfs
from headway.files.watchdog import HungError, Watchdog
from headway.model.errors import RefusedError
from headway.model.messages import Grant

MAX_PATHS_NAMED = 256

_MAX_PATH_BYTES = 4096
_WORD = re.compile(rb"[^\s\"'`;|&<>()=:,]+")
_VARIABLE = re.compile(rb"\$\{?(\w+)\}?")
_REMOTE_URL = re.compile(rb"://(?!/)[^\s\"']*")


class Revalidation:
    """For a burst of one job's attempts."""

    def __init__(self, watchdog: Watchdog, mount_changes: int) -> None:
        self._watchdog = watchdog
        self._mount_changes = mount_changes
        self._grant: Grant | None = None
        self._revalidator = nfs.Revalidator(mount_changes)
        self._tried: set[bytes] = set()
        self._may_use_nfs = True
        self._has_hung = False

    def is_needed(self, grant: Grant) -> bool:
        """Whether `run` must come before an attempt. This touches no file.

        Without rows, a job's tasks differ only in a number, so the first speaks for the rest.
        """
        return self._revalidator.is_nfs_mounted and (self._may_use_nfs or bool(grant.rows))

    def run(self, grant: Grant, used: Iterable[bytes], named: Iterable[bytes]) -> None:
        """Revalidate the trees that an attempt is known to use, and the paths that it names.

        It may never touch those that it only names, so it starts even if one of them hangs.
        """
        if grant is not self._grant:
            self._grant = grant
            self._revalidator = nfs.Revalidator(self._mount_changes)
            self._tried = set()
        exits = [exit for path in used for exit in self._revalidator.revalidate_tree(path)]
        if new := tuple(path for path in (*named, *exits) if path not in self._tried):
            self._tried.update(new)
            with suppress(RefusedError):  # No thread can be started.
                self._revalidate_unless_hung(new)
        self._may_use_nfs = self._revalidator.has_met_nfs or self._has_hung

    def _revalidate_unless_hung(self, paths: tuple[bytes, ...]) -> None:
        try:
            self._submit(self._revalidator.revalidate, paths).result()
        except HungError:  # The paths after the one that hangs have not had their turn.
            self._has_hung = True
            wait([self._submit(nfs.revalidate, (path,)) for path in paths])

    def _submit(
        self, revalidate: Callable[[Iterable[bytes]], None], paths: tuple[bytes, ...]
    ) -> Future[None]:
        return self._watchdog.submit(paths, lambda call: call.run_here(lambda: revalidate(paths)))


def paths_named(texts: Iterable[bytes], cwd: bytes, env: Mapping[bytes, bytes]) -> list[bytes]:
    """What looks like a path in arguments or scripts."""
    paths = islice((path for text in texts for path in _paths_in(text, env)), MAX_PATHS_NAMED)
    return [os.path.join(cwd, path) for path in paths if len(path) < _MAX_PATH_BYTES]


def _paths_in(text: bytes, env: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """A URL or a variable may hold a secret, which a lookup would send to the file server."""
    text = _REMOTE_URL.sub(b"", text)
    words = dict.fromkeys(_WORD.findall(text))
    if b"/" in text and text not in words and len(text) < _MAX_PATH_BYTES:
        yield text  # A whole argument may be a path with spaces.
    for word in words:
        if len(word) >= _MAX_PATH_BYTES:
            continue
        if b"/" in word:
            yield _expand(word, env)
        elif word.startswith(b"$") and (value := _expand(word, env)).startswith((b"/", b".")):
            yield value


def _expand(word: bytes, env: Mapping[bytes, bytes]) -> bytes:
    if word.startswith(b"~/"):
        word = b"$HOME" + word.removeprefix(b"~")
    return _VARIABLE.sub(lambda match: env.get(match[1], match[0])[:_MAX_PATH_BYTES], word)
