"""Why a booking has moved."""

from typing import assert_never

from headway.core.reasons import moves
from headway.text.base import describe_occupant


def describe_move(cause: moves.MoveCause) -> str:
    match cause:
        case moves.SparedJob(job):
            return f"It spared job {job}."
        case moves.LetJobStart(job):
            return f"It made room for job {job} to run."
        case moves.MadeWayForPromise(occupant):
            return f"It made way for {describe_occupant(occupant)}."
        case moves.LeftTakenGpus():
            return "Its GPUs could not be used."
        case moves.LostItsPlace():
            return "It had lost its place."
        case moves.WentBack():
            return "Its worker had returned."
        case _:
            assert_never(cause)
