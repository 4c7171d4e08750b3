"""The form of all that a worker exchanges with a deputy, or leaves for the next worker.

Both can be of an earlier release. A line may be added. Any other change needs a new protocol.
"""

from pathlib import Path

from headway.worker.deputies.startup import Answer, Serve
from headway.worker.handover import Handover
from headway.worker.staging.notes import Note
from headway.worker.state.protocol import PROTOCOL, FromDeputy, ToDeputy
from tests.release import stored

PINNED = Path(__file__).with_name("deputy.txt")
MESSAGES = {kind.__name__: kind for kind in (Serve, Answer, ToDeputy, FromDeputy, Handover, Note)}


def current():
    return {f"protocol {PROTOCOL}", *stored.current(MESSAGES)}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(current())))
