"""The time that is recorded for attempts."""

import time

MAX_ERROR_SECONDS = 2.0


def wall_time(server_offset: float | None) -> float:
    """This machine's wall clock, unless that is far from the server's.

    `server_offset` is the server's wall clock less this machine's steady clock, if it is known.
    """
    own = time.time()
    if server_offset is None:
        return own
    servers = time.monotonic() + server_offset
    return own if abs(own - servers) < MAX_ERROR_SECONDS else servers
