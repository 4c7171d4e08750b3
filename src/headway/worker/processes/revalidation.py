"""Making sure that an attempt finds what other machines have written over NFS. See `files.nfs`.

A task is granted only once all that it waits for has ended. So the tasks of one grant can share
the work, and a sweep pays for most folders once for each batch of tasks.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from headway.files.nfs import Revalidator
from headway.files.watchdog import Watchdog
from headway.model.errors import RefusedError
from headway.model.messages import Grant

MAX_PATHS_NAMED = 256

_MAX_PATH_BYTES = 4096
_WORD = re.compile(rb"[^\s\"'`;|&<>()=:,]+")
_VARIABLE = re.compile(rb"\$\{?(\w+)\}?")


class Revalidation:
    """For a burst of one job's attempts."""

    def __init__(self, watchdog: Watchdog, mount_changes: int) -> None:
        self._watchdog = watchdog
        self._mount_changes = mount_changes
        self._grant: Grant | None = None
        self._revalidator = Revalidator(mount_changes)
        self._tried: set[bytes] = set()
        self._has_met_nfs = False

    def is_needed(self, arguments: Sequence[bytes]) -> bool:
        """Whether `run` must come before an attempt. This touches no file."""
        if not (mount_points := self._revalidator.mount_points):
            return False
        if self._grant is None or self._has_met_nfs:
            return True
        return any(path in argument for argument in arguments for path in mount_points)

    def run(self, grant: Grant, used: Iterable[bytes], named: Iterable[bytes]) -> None:
        """Revalidate the trees that an attempt is known to use, and the paths that it names.

        It may never touch those that it only names, so it starts even if one of them hangs.
        """
        if grant is not self._grant:
            self._grant = grant
            self._revalidator = Revalidator(self._mount_changes)
            self._tried = set()
        exits = [exit for path in used for exit in self._revalidator.revalidate_tree(path)]
        self._revalidate_unless_hung(named)
        self._revalidate_unless_hung(exits)
        if self._revalidator.has_met_nfs:
            self._has_met_nfs = True

    def _revalidate_unless_hung(self, paths: Iterable[bytes]) -> None:
        if new := tuple(path for path in paths if path not in self._tried):
            self._tried.update(new)
            work = partial(self._revalidator.revalidate, new)
            with suppress(RefusedError):
                self._watchdog.submit(new, lambda call: call.run_here(work)).result()


def paths_named(texts: Iterable[bytes], cwd: bytes, env: Mapping[bytes, bytes]) -> list[bytes]:
    """What looks like a path in arguments or scripts: a word that has a slash, once expanded."""
    candidates = dict.fromkeys(word for text in texts for word in _words_of(text))
    expanded = (_expand(word, env) for word in islice(candidates, MAX_PATHS_NAMED))
    return [os.path.join(cwd, x) for x in expanded if b"/" in x and len(x) < _MAX_PATH_BYTES]


def _words_of(text: bytes) -> Iterator[bytes]:
    """An argument also counts as a whole, since a path may have spaces."""
    for word in (text, *_WORD.findall(text)):
        if len(word) < _MAX_PATH_BYTES and (b"/" in word or word.startswith(b"$")):
            yield word


def _expand(word: bytes, env: Mapping[bytes, bytes]) -> bytes:
    if word.startswith(b"~/"):
        word = b"$HOME" + word.removeprefix(b"~")
    return _VARIABLE.sub(lambda match: env.get(match[1], match[0])[:_MAX_PATH_BYTES], word)
