"""How long an attempt is waited for once its worker has gone.

The server starts it elsewhere after that time, and a deputy that has no worker ends it just before.
"""

MIN_SECONDS = 15.0
"""Long enough for a worker that has crashed to start again, and adopt its attempts."""
MAX_SECONDS = 600.0
SHARE_OF_RUN = 0.1
RESTART_SECONDS = 60.0
"""The least wait after a restart of the server or the engine, or one that a worker is told to."""


def seconds_for(ran: float) -> float:
    """It grows with how long the attempt has run, since that is what a rerun would cost."""
    return min(MIN_SECONDS + ran * SHARE_OF_RUN, MAX_SECONDS)
