"""The scheduler's reasons in words. Each module words its namesake in `core.reasons`.

A sentence that names a time takes a `TimeWriter`, since only its reader knows the right zone.
"""

from headway.text.base import (
    TimeWriter,
    describe_occupant,
    describe_release,
    describe_risk,
    in_parts,
    in_utc,
)
from headway.text.moves import describe_move
from headway.text.notices import describe_notice
from headway.text.outlook import describe_unforeseeable
from headway.text.refusals import describe_refusal, error_for
from headway.text.sites import describe_transition, describe_trouble
from headway.text.story import describe_ending, describe_event, describe_placement
from headway.text.waits import explain

__all__ = [
    "TimeWriter",
    "describe_ending",
    "describe_event",
    "describe_move",
    "describe_notice",
    "describe_occupant",
    "describe_placement",
    "describe_refusal",
    "describe_release",
    "describe_risk",
    "describe_transition",
    "describe_trouble",
    "describe_unforeseeable",
    "error_for",
    "explain",
    "in_parts",
    "in_utc",
]
