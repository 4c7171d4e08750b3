"""Why a job has no expected start."""

from headway.core.reasons.outlook import Unforeseeable

_SENTENCES = {
    Unforeseeable.PAUSED: "That is up to its owner.",
    Unforeseeable.DEPENDENCY: "That depends on other jobs.",
    Unforeseeable.NO_WORKER: "That depends on when a worker can take it.",
    Unforeseeable.OWN_TASKS: "One of its own tasks must end first.",
    Unforeseeable.NO_TIME_LIMIT: "Work that goes before it has no time limit.",
    Unforeseeable.TOO_FAR_BACK: "Too many tasks go before it to plan so far ahead.",
    Unforeseeable.BOOKING_ENDS: "As planned now, its booking ends before there is room.",
    Unforeseeable.UNPLANNED: "No start is planned for it.",
}


def describe_unforeseeable(why: Unforeseeable) -> str:
    return _SENTENCES[why]
