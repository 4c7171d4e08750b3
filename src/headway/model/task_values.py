"""A task's values, from its row of a sweep, as a short line that tells it from the others."""

import re
from collections.abc import Mapping

LABEL_WIDTH = 72
_VALUE_WIDTH = 40
ELLIPSIS = "..."


def label(values: Mapping[str, str]) -> str:
    """Write `lr=0.1 seed=2`, safe for a terminal. What does not fit in a short line is left out."""
    width = LABEL_WIDTH if len(values) == 1 else _VALUE_WIDTH
    line = ""
    for name, value in values.items():
        pair = f"{shortened(plain(name), _VALUE_WIDTH)}={shortened(plain(value), width)}"
        if line and len(line) + len(pair) >= LABEL_WIDTH:
            return f"{line} {ELLIPSIS}"
        line = f"{line} {pair}" if line else pair
    return line


def shortened(text: str, width: int) -> str:
    """Cut out the middle, and keep more of the end, since that is where paths differ."""
    if len(text) <= width:
        return text
    kept = width - len(ELLIPSIS)
    head = kept // 3
    return text[:head] + ELLIPSIS + text[head - kept :]


def plain(text: str) -> str:
    """A user's text with its control characters spelled out, so that it cannot drive a terminal."""
    return re.sub(r"[\0-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
