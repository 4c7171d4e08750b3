"""What has happened to a job, why each attempt ran where it did, and why it ended as it did.

These sentences are stored, and read on the web page too, so they name no option or command.
"""

from collections.abc import Sequence
from typing import assert_never

from headway.core.reasons import story
from headway.core.reasons.base import Quoted
from headway.model.jobs import Promise, State
from headway.model.signals import describe_signal
from headway.model.units import format_duration, format_size, plural
from headway.text.base import describe_changes, for_whom, joined, name_jobs

_DEADLINES = {
    Promise.PLANNED: "Its deadline is covered again",
    Promise.AT_RISK: "Its deadline is at risk",
    Promise.MET: "Met its deadline",
    Promise.MISSED: "Missed its deadline",
}


def describe_event(event: story.StoryEvent) -> str:
    match event:
        case story.Submitted(user):
            return f"Submitted by {user}"
        case story.Started(workers, placement):
            why = f". {describe_placement(placement).rstrip('.')}" if placement else ""
            return f"Started on {workers}{why}"
        case story.Finished():
            return _describe_end(event)
        case story.CancelRequested(index):
            return "Asked to cancel" if index is None else f"Asked to cancel task {index}"
        case story.SomeCancelled(tasks):
            return f"Asked to cancel {plural(tasks, 'task')}"
        case story.HoldRequested():
            return "Held: no more tasks start"
        case story.RequeueRequested(index):
            return "Requeued" if index is None else f"Requeued task {index}"
        case story.TasksSignalled(index, number):
            return f"Sent {describe_signal(number)}" + (
                "" if index is None else f" to task {index}"
            )
        case story.PauseRequested():
            return "Paused"
        case story.ResumeRequested():
            return "Resumed"
        case story.Updated(amendment):
            return f"Updated: {describe_changes(amendment)}"
        case story.KeptOldLimits():
            return "It had already started, and that much was not free: the old limits stay"
        case story.Retrying(tasks, amendment):
            retrying, changes = f"Retrying {plural(tasks, 'task')}", describe_changes(amendment)
            return f"{retrying} with {changes}" if changes else retrying
        case story.Paused(displacer):
            return f"Paused{for_whom(displacer)}"
        case story.Continued():
            return "Went on"
        case story.Evicted(checkpointed, displacer):
            return f"{'Checkpointed' if checkpointed else 'Restarted'}{for_whom(displacer)}"
        case story.CheckpointedAtEnd(at_time_limit):
            return f"Checkpointed {'at its time limit' if at_time_limit else 'before it was ended'}"
        case story.TimedOutUnsaved():
            return "Reached its time limit, and did not checkpoint"
        case story.ReachedMaxFailures(failed):
            return f"Reached its limit of failures with {failed:,} failed: no more tasks will start"
        case story.DeadlineChanged(promise):
            return _DEADLINES[promise]
        case story.LeftBooking(booking):
            return f"Left b{booking} for the ordinary queue"
        case story.TasksStolen(thief, victim, tasks):
            return f"{thief} stole {plural(tasks, 'queued task')} from {victim}"
        case story.StagingExtended(seconds):
            return f"Its files came late: {format_duration(seconds)} is now allowed for them"
        case story.WorkerLost(worker, running):
            return f"Worker {worker} was lost with {plural(running, 'task')} running"
        case story.TasksReturned(worker, tasks):
            return f"Worker {worker} came back, and keeps {plural(tasks, 'task')} that it still had"
        case story.ResultsReturned(worker, tasks):
            return f"Worker {worker} came back with {plural(tasks, 'result')}"
        case story.DeputyLost(worker, running):
            return f"The process that ran {plural(running, 'task')} for Headway on {worker} died"
        case story.WorkerQuarantined(worker, seconds, failures):
            return (
                f"{worker} is set aside for {format_duration(seconds)}: "
                f"it failed {plural(failures, 'task')} in a row, of work that goes well elsewhere"
            )
        case story.MemoryRaised(index, had, memory):
            subject = "Ran" if index is None else f"Task {index} ran"
            sizes = f"at {format_size(had)}, and goes again with {format_size(memory)}"
            return f"{subject} out of memory {sizes}"
        case story.RequeuedForMemory(worker):
            return f"Requeued, since {worker} ran short of memory after its quick start began"
        case story.RequeuedForIdleWorker(worker, idle):
            return f"Requeued after its quick start, since {worker} was busy and {idle} had room"
        case story.InterruptedByShutdown():
            return "Interrupted, since the server was stopped"
        case _:
            assert_never(event)


def describe_placement(placement: story.Placement) -> str:
    match placement:
        case story.NextInLane(worker):
            return f"It was next when the job's lane on {worker} was filled."
        case story.NextInRelay(worker):
            return f"It was next in the queue, and was sent to follow short jobs on {worker}."
        case story.HadRoom(workers):
            return f"{', '.join(workers)} had room when its turn came."
        case story.QuickStart(worker, paused, seconds):
            return (
                f"It had a quick start of up to {format_duration(seconds)}, "
                f"by pausing {name_jobs([*paused])} on {worker}."
            )
        case story.Reserved(for_deadline):
            if for_deadline:
                return "Room was planned for it."
            return "Room was made for it, since it had to start at once."
        case story.InBooking(booking):
            return f"It ran in b{booking}."
        case story.Preferred(worker):
            return f"{worker} had room, and the job prefers it."
        case story.SharesInputs(worker):
            return f"{worker} shares the folder with its inputs."
        case story.HadInputs(worker, size, still_fetching):
            verb = "was already fetching" if still_fetching else "had"
            return f"{worker} {verb} its inputs ({format_size(size)})."
        case story.ChosenByPolicy(worker, phrase, missing, size):
            moved = f"{format_size(missing)} of its {format_size(size)} of inputs to fetch"
            return f"{worker} {phrase}, with {moved}."
        case story.Stolen(steals):
            return " ".join(
                f"{thief} stole it from the queue on {victim}." for thief, victim in steals
            )
        case Quoted(text):
            return text
        case _:
            assert_never(placement)


def describe_ending(message: str | None, remarks: Sequence[story.Remark]) -> str | None:
    """A worker's message about an attempt, with the scheduler's remarks. A preemption leads."""
    sentences = [message]
    for remark in remarks:
        if isinstance(remark, story.WasPreempted):
            sentences.insert(0, _describe_remark(remark))
        else:
            sentences.append(_describe_remark(remark))
    return joined(*sentences) if remarks else message


def _describe_remark(remark: story.Remark) -> str:
    match remark:
        case story.WasCancelled():
            return "It was cancelled."
        case story.WasRequeued():
            return "It was requeued."
        case story.WasPreempted(displacer):
            return f"It was preempted{for_whom(displacer)}."
        case story.LostItsWorker(worker):
            return f"Worker {worker} was lost."
        case story.LostItsDeputy(worker):
            return f"The process that ran it for Headway on {worker} died."
        case story.NeverStarted(worker):
            return f"It did not start on {worker}."
        case story.KillsItsWorkers(last_worker):
            return (
                f"One worker after another was lost while it ran, {last_worker} last. "
                "It may be what kills them."
            )
        case story.KillsItsDeputies(last_worker):
            return (
                "The process that ran it for Headway died time after time, "
                f"on {last_worker} last. It may be what kills that process."
            )
        case story.FailedFirstOn(worker):
            return f"It failed first on {worker}."
        case story.GetsMoreMemory(memory):
            return f"It goes again with {format_size(memory)}."
        case story.GetsNoMoreMemory(at_max_memory):
            if at_max_memory:
                return "It had reached its maximum memory. Retry it with a higher maximum."
            return "No worker or booking that it can use has more memory."
        case story.ResumesFromCheckpoint():
            return "It has checkpointed, and its next attempt goes on from there."
        case _:
            assert_never(remark)


def _describe_end(event: story.Finished) -> str:
    text = event.state.capitalize()
    if event.state is State.SKIPPED:
        text += (
            f": a dependency did not {'end as required' if event.awaited_failure else 'succeed'}"
        )
    if len(event.counts) > 1:
        text += ": " + ", ".join(
            f"{plural(n, 'task')} {state}" for state, n in event.counts.items()
        )
    return text
