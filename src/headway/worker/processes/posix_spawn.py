"""Starting a process with the C library's `posix_spawn`, which costs less than `Popen`.

`os.posix_spawn` will not do, since conda's Python is built without its `setsid`.
"""

import ctypes
import os
import weakref
from functools import lru_cache

# The same in glibc and musl.
_POSIX_SPAWN_SETSIGDEF = 0x04
_POSIX_SPAWN_SETSID = 0x80
_SIGSET_BYTES = 128

_Opaque = ctypes.c_uint64 * 64
"""Room for a `posix_spawnattr_t` or a `posix_spawn_file_actions_t`, of at most 336 bytes."""

# `PyDLL` keeps the GIL, so no thread is between opening a descriptor and making it close-on-exec.
_libc = ctypes.PyDLL(None)
_attributes = _Opaque()
_libc.posix_spawnattr_init(_attributes)
_libc.posix_spawnattr_setsigdefault(_attributes, b"\xff" * _SIGSET_BYTES)

IS_AVAILABLE = not _libc.posix_spawnattr_setflags(
    _attributes, _POSIX_SPAWN_SETSIGDEF | _POSIX_SPAWN_SETSID
)
"""It needs glibc 2.26, or musl."""


def spawn(
    argv: list[bytes],
    executable: bytes,
    env: dict[bytes, bytes],
    stdio: tuple[int, ...],
    cwd: bytes,
    umask: int,
) -> int:
    """Start a process in a session of its own, and return its id. `stdio` must all be above 2.

    `posix_spawn` can set neither a folder nor a umask, so this process has them for a moment.
    No other thread may be making files, and all of them wait until the program has been found.
    """
    arguments, variables = _c_strings(argv), _c_strings([*map(b"=".join, env.items())])
    pid, actions = ctypes.c_int(), _actions_for(stdio)
    own_cwd, own_umask = os.getcwdb(), os.umask(umask)
    try:
        os.chdir(cwd)
        _check(
            _libc.posix_spawn(
                ctypes.byref(pid), executable, actions.struct, _attributes, arguments, variables
            )
        )
    finally:
        os.umask(own_umask)
        os.chdir(own_cwd)
    return pid.value


class _FileActions:
    def __init__(self, stdio: tuple[int, ...]) -> None:
        self.struct = _Opaque()
        _check(_libc.posix_spawn_file_actions_init(self.struct))
        weakref.finalize(self, _libc.posix_spawn_file_actions_destroy, self.struct)
        for target, descriptor in enumerate(stdio):
            _check(_libc.posix_spawn_file_actions_adddup2(self.struct, descriptor, target))


_actions_for = lru_cache(_FileActions)
"""A sweep's pipes get the same few numbers over and over."""


def _c_strings(strings: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    """An array that ends with a null pointer."""
    if b"\0" in b"".join(strings):
        raise ValueError("embedded null byte")
    array = (ctypes.c_char_p * (len(strings) + 1))()
    array[:] = [*strings, None]
    return array


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))
