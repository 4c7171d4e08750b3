"""Finding a free port on which the nodes of a task can meet.

A program may take many seconds to bind its port. So the port is not one that the kernel hands out
to connections, and it is claimed meanwhile, by a name that all of Headway's processes on this host
see: that of a Unix socket in the abstract namespace. Nothing listens here.
"""

import errno
import random
import socket
import threading
from collections import deque

_PORTS = range(20_000, 32_768)
_CLAIMS_KEPT = 32


class Ports:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._position = random.randrange(len(_PORTS))
        self._claims: deque[socket.socket] = deque()

    def find_free(self) -> int:
        """A port, or 0 if none can be had. They are tried in turn, so none comes again soon."""
        with self._lock:
            for _ in _PORTS:
                self._position = (self._position + 1) % len(_PORTS)
                port = _PORTS[self._position]
                try:
                    _try_to_bind(port)
                    self._claim(port)
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        break
                else:
                    return port
            return 0

    def _claim(self, port: int) -> None:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0headway-port-{port}")
        except OSError:
            claim.close()
            raise
        self._claims.append(claim)
        if len(self._claims) > _CLAIMS_KEPT:
            self._claims.popleft().close()


def _try_to_bind(port: int) -> None:
    """Raises unless the port is free at every address."""
    has_ipv6 = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if has_ipv6 else socket.AF_INET) as probe:
        if has_ipv6:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        probe.bind(("", port))
