"""What the maker of a request should know, although the request was accepted."""

from typing import assert_never

from headway.core.reasons import notices
from headway.model.jobs import Preempt
from headway.model.units import listed, plural
from headway.model.wording import worded
from headway.text.base import (
    TimeWriter,
    command_hint,
    describe_occupant,
    in_utc,
    joined,
    list_occupants,
    name_jobs,
    time_option,
)
from headway.text.fit import describe_exclusions, describe_names, describe_nowhere
from headway.text.obstacles import name_victim
from headway.text.sites import describe_prospect, describe_transition


def describe_notice(notice: notices.Notice, time: TimeWriter = in_utc) -> str:
    match notice:
        case notices.NoWorkerYet():
            return "There is no worker yet. The job waits until one joins."
        case notices.WillWait(nowhere, task):
            return f"{_waits(task)} {describe_nowhere(nowhere)}"
        case notices.NoSiteCanRunIt(exclusions, prospects, task):
            own = f"Of the workers, {describe_exclusions(exclusions)}" if exclusions else None
            return joined(_waits(task), own, *map(describe_prospect, prospects))
        case notices.UnknownPreference(known):
            subject = worded("--prefer", page="Its preference")
            return f"{subject} names no worker: {describe_names(known)}."
        case notices.PromiseAhead(Preempt.PAUSE, occupant, at):
            return (
                f"It has no {time_option()}, so it may wait until after "
                f"{describe_occupant(occupant)}, at {time(at)}."
            ) + command_hint("With --time it can go first.")
        case notices.PromiseAhead(occupant=occupant, at=at):
            return (
                f"It has no {time_option()}, so it is restarted at {time(at)} for "
                f"{describe_occupant(occupant)}, if still running then."
            ) + command_hint(
                "With --time it starts only where it can finish; "
                "with --preempt checkpoint it can save its work."
            )
        case notices.RunsPastBooking(booking, end, preempt):
            fate = "It is ordinary work from then, and may be paused or restarted."
            if preempt is Preempt.NEVER:
                fate = "It starts in it only if nothing else needs the room afterwards."
            limits = worded("--time and --grace", page="time limit and grace")
            return f"Its {limits} run past the end of b{booking} at {time(end)}. {fate}"
        case notices.MayOutlastBooking(booking, end, jobs):
            return (
                f"At {time(end)}, what is left of {name_jobs(jobs)} in b{booking} becomes ordinary "
                "work, and may be paused or restarted."
            )
        case notices.SkippedAlready(tasks, awaited_failure=True):
            return f"A dependency has not ended as required: {plural(tasks, 'task')} skipped."
        case notices.SkippedAlready(tasks):
            return (
                f"A dependency has already ended without success: {plural(tasks, 'task')} skipped. "
                "Retrying the dependency brings this job back too."
            )
        case notices.WillRestart(victims, at):
            names = listed([*map(name_victim, victims)], 3)
            return f"This restarts {names} at {time(at)}, if still running then."
        case notices.AlreadyEnded(job, index, state):
            name = f"Job {job}" if index is None else f"Task {job}.{index}"
            return f"{name} has already ended ({state})."
        case notices.AlreadyPaused(job):
            return f"Job {job} is already paused."
        case notices.NotPaused(job):
            return f"Job {job} is not paused."
        case notices.NothingToRequeue(job, index, is_being_cancelled):
            name = f"Job {job}" if index is None else f"Task {job}.{index}"
            return f"{name} {'is being cancelled' if is_being_cancelled else 'has yet to run'}."
        case notices.SignalMissed(workers):
            return f"The tasks on {listed(workers, 5)} are out of contact, and got no signal."
        case notices.HigherLimitsStay():
            return "Its tasks have limits of their own, and those that had more keep it."
        case notices.OldLimitsStay(tasks):
            return (
                f"That much is not free for {plural(tasks, 'running task')}: the old limits stay."
            )
        case notices.StillServesPromises(worker, occupants):
            return f"{worker} still serves what is promised on it: {list_occupants(occupants)}."
        case notices.TakesWorkAlready(worker):
            return f"{worker} is neither draining nor set aside."
        case notices.WorkerHadPromises(worker, occupants):
            promises = list_occupants(occupants)
            return f"What was promised on {worker} moves elsewhere, or is at risk: {promises}."
        case notices.ClusterHadPromises(occupants):
            promises = list_occupants(occupants)
            return f"What was promised on the workers that leave moves, or is at risk: {promises}."
        case notices.PilotsHadPromises(occupants):
            promises = list_occupants(occupants)
            return f"What was promised on its pilots moves, or is at risk: {promises}."
        case notices.PilotsHadTasks(tasks):
            return f"{plural(tasks, 'task')} on its pilots must run again."
        case notices.CredentialSkipped(problem, site):
            return (
                f"{site}: {describe_transition(problem)}" if site else describe_transition(problem)
            )
        case notices.OneHostChecked(host):
            return f"Only {host} is tried." + command_hint("For another of its hosts, give --on.")
        case _:
            assert_never(notice)


def _waits(task: int | None) -> str:
    return "It waits." if task is None else f"Task {task} waits."
