"""Add up the squares below a number, slowly, and survive being preempted on the way.

headway submit --preempt checkpoint -- python checkpoint.py 600
headway book --from +20s --for 10s --cpus "$(nproc)"
headway logs last --follow
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

STEP_SECONDS = 0.1

state = Path(os.environ["HEADWAY_CHECKPOINT_DIR"], "state.json")
asked = []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))

step, total = json.loads(state.read_text()) if state.exists() else (0, 0)
print(f"Starting at step {step}", flush=True)
while step < int(sys.argv[1]):
    if asked:
        # Write and then rename, so that being killed halfway leaves the last checkpoint whole.
        draft = state.with_suffix(".new")
        draft.write_text(json.dumps([step, total]))
        draft.replace(state)
        sys.exit()
    time.sleep(STEP_SECONDS)
    step, total = step + 1, total + step * step
print(f"The sum is {total}")
