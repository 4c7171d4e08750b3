"""A stand-in for Linux's NFS client, on FUSE. It shows a folder through a cache that never expires.

- That a name is missing is remembered until its folder is opened.
- A file's size and times are remembered until it is opened, or changed through this mount.

Linux does the same for up to a minute. The structures are those of <linux/fuse.h>, version 7.22.
"""

import errno
import os
import stat
import struct
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count

_REQUEST = struct.Struct("IIQQ16x")
_OPERATIONS = {
    1: "lookup", 3: "getattr", 4: "setattr", 5: "readlink", 6: "symlink", 9: "mkdir", 10: "unlink",
    11: "rmdir", 12: "rename", 14: "open", 15: "read", 16: "write", 17: "statfs", 18: "release",
    26: "init", 27: "opendir", 28: "readdir", 29: "releasedir", 35: "create",
}  # fmt: skip
_UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT and BATCH_FORGET
_MAX_WRITE = 1 << 16
_DIRECT_IO = 1
_SET_MODE, _SET_SIZE, _SET_MTIME, _MTIME_NOW = 1, 8, 32, 256


class NfsClient:
    def __init__(self, device, export):
        """Serve the FUSE mount of `device`, until that is gone."""
        self.calls = Counter()
        self._paths = {1: os.fsencode(export)}
        self._nodes = {}
        self._numbers = count(2)
        self._missing = defaultdict(set)
        self._attributes = {}
        self._listings = {}
        threading.Thread(target=self._serve, args=[device], daemon=True).start()

    def _serve(self, device):
        with open(device, "r+b", buffering=0) as kernel, suppress(OSError):
            while request := kernel.read(2 * _MAX_WRITE):
                _, code, unique, node = _REQUEST.unpack_from(request)
                if code not in _UNANSWERED:
                    error, reply = self._answer(code, node, request[_REQUEST.size :])
                    with suppress(FileNotFoundError):  # Its caller has been killed.
                        kernel.write(struct.pack("IiQ", 16 + len(reply), -error, unique) + reply)

    def _answer(self, code, node, data):
        if code not in _OPERATIONS:
            return errno.ENOSYS, b""
        self.calls[name := _OPERATIONS[code]] += 1
        try:
            return 0, getattr(self, f"_on_{name}")(self._paths.get(node), data) or b""
        except OSError as error:
            return error.errno, b""

    def _stat(self, path):
        status = self._attributes.get(path) or os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            self._attributes[path] = status
        times = [divmod(getattr(status, f"st_{x}time_ns"), 10**9) for x in "amc"]
        numbers = (status.st_ino, status.st_size, status.st_blocks, *(x for x, _ in times))
        owner = (status.st_mode, status.st_nlink, status.st_uid, status.st_gid)
        return struct.pack("6Q7I12x", *numbers, *(x for _, x in times), *owner)

    def _entry(self, path):
        attributes = self._stat(path)
        node = self._nodes.setdefault((path, os.lstat(path).st_ino), next(self._numbers))
        self._paths[node] = path
        return struct.pack("Q32x", node) + attributes

    def _changes(self, folder, name):
        """The path of an entry that is about to be made or removed through this mount."""
        self._missing[folder].discard(name := name.partition(b"\0")[0])
        self._attributes.pop(path := os.path.join(folder, name), None)
        return path

    def _on_init(self, _, data):
        return struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, _MAX_WRITE)

    def _on_lookup(self, folder, data):
        if not os.path.lexists(path := os.path.join(folder, name := data[:-1])):
            self._missing[folder].add(name)
        if name in self._missing[folder]:
            raise OSError(errno.ENOENT, "")
        return self._entry(path)

    def _on_getattr(self, path, _):
        return bytes(16) + self._stat(path)

    def _on_setattr(self, path, data):
        valid, size, seconds, nanoseconds, mode = struct.unpack_from("=I12xQ16xQ12xI4xI", data)
        if valid & _SET_MODE:
            os.chmod(path, mode)
        if valid & _SET_SIZE:
            os.truncate(path, size)
        if valid & _MTIME_NOW:
            os.utime(path, follow_symlinks=False)
        elif valid & _SET_MTIME:
            os.utime(path, ns=(seconds * 10**9 + nanoseconds,) * 2, follow_symlinks=False)
        self._attributes.pop(path, None)
        return self._on_getattr(path, b"")

    def _on_readlink(self, path, _):
        return os.readlink(path)

    def _on_symlink(self, folder, data):
        name, target, _ = data.split(b"\0")
        os.symlink(target, path := self._changes(folder, name))
        return self._entry(path)

    def _on_mkdir(self, folder, data):
        os.mkdir(path := self._changes(folder, data[8:]), *struct.unpack_from("I", data))
        return self._entry(path)

    def _on_unlink(self, folder, data):
        os.unlink(self._changes(folder, data))
        self._missing[folder].add(data[:-1])

    def _on_rmdir(self, folder, data):
        os.rmdir(self._changes(folder, data))
        self._missing[folder].add(data[:-1])

    def _on_rename(self, folder, data):
        old, new, _ = data[8:].split(b"\0")
        (node,) = struct.unpack_from("Q", data)
        old, new = self._changes(folder, old), self._changes(self._paths[node], new)
        os.rename(old, new)
        for node, path in self._paths.items():
            if os.path.commonpath([path, old]) == old:
                self._paths[node] = new + path.removeprefix(old)

    def _on_open(self, path, data):
        self._attributes.pop(path, None)
        return struct.pack("QI4x", os.open(path, *struct.unpack_from("I", data)), _DIRECT_IO)

    def _on_create(self, folder, data):
        file = os.open(path := self._changes(folder, data[16:]), *struct.unpack_from("II", data))
        return self._entry(path) + struct.pack("QI4x", file, _DIRECT_IO)

    def _on_read(self, _, data):
        file, offset, size = struct.unpack_from("QQI", data)
        return os.pread(file, size, offset)

    def _on_write(self, path, data):
        self._attributes.pop(path, None)
        file, offset = struct.unpack_from("QQ", data)
        return struct.pack("I4x", os.pwrite(file, data[40:], offset))

    def _on_release(self, _, data):
        os.close(*struct.unpack_from("Q", data))

    def _on_statfs(self, *_):
        return struct.pack("5Q3I28x", *[1 << 30] * 5, 4096, 255, 4096)

    def _on_opendir(self, folder, _):
        self._missing.pop(folder, None)
        self._listings[handle := next(self._numbers)] = os.listdir(folder)
        return struct.pack("Q8x", handle)

    def _on_readdir(self, _, data):
        handle, offset, size = struct.unpack_from("QQI", data)
        reply = b""
        for position, name in enumerate(self._listings[handle][offset:], offset + 1):
            entry = struct.pack("QQI4x", position, position, len(name)) + name
            entry += bytes(-len(entry) % 8)
            if len(reply) + len(entry) > size:
                break
            reply += entry
        return reply

    def _on_releasedir(self, _, data):
        del self._listings[struct.unpack_from("Q", data)[0]]
