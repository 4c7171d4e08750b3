"""Why a job, or one of its tasks, is not running."""

from math import inf

from headway.core.reasons import fit, waits
from headway.model.jobs import Condition, Preempt
from headway.model.resources import describe_amount, describe_room
from headway.model.units import format_duration, listed, plural
from headway.model.wording import worded
from headway.text.base import (
    TimeWriter,
    describe_occupant,
    describe_risk,
    for_whom,
    in_utc,
    joined,
    name_jobs,
    time_option,
)
from headway.text.fit import describe_exclusions, describe_nowhere, describe_shortfall
from headway.text.sites import describe_prospect

_FATES = {Preempt.PAUSE: "paused", Preempt.CHECKPOINT: "checkpointed", Preempt.RESTART: "restarted"}
_VERBS = {
    Condition.SUCCESS: "succeed",
    Condition.END: "end",
    Condition.FAILURE: "fail",
    Condition.START: "start",
}
_NO_QUICK_START = {
    waits.NoQuickStart.ANOTHER_FIRST: "its owner has one at a time, and another job goes first",
    waits.NoQuickStart.NOTHING_TO_PAUSE: "too few of the running tasks may be paused",
    waits.NoQuickStart.TOO_MANY_PAUSED: "too many tasks are paused already",
    waits.NoQuickStart.MEMORY: "too little memory is spare",
    waits.NoQuickStart.PROMISE: "a promise or the end of a worker's lifetime is in the way",
}


def explain(why: waits.Explanation, time: TimeWriter = in_utc) -> str:
    sentences = []
    if why.running:
        sentences.append(f"{why.running:,} running and {why.waiting:,} waiting.")
    if why.deadline_at_risk and why.is_sent:
        sentences.append("Its deadline is at risk.")
    elif why.deadline_at_risk:
        sentences.append("Its deadline is at risk, so it goes first in the queue.")
    if why.next_task is not None:
        sentences.append(f"Task {why.next_task} is next.")
    sentences.append(_describe(why.cause, time))
    if booking := why.own_booking:
        place = worded(f"with --in b{booking}", page="in that booking")
        sentences.append(
            f"It waits behind b{booking}, its owner's own booking. "
            f"To run it there, cancel it and submit it again {place}."
        )
    if why.jobs_ahead:
        sentences.append(f"Ahead of it in the queue: {name_jobs(why.jobs_ahead)}.")
    if isinstance(why.no_quick_start, str):
        kind = worded(f"with {why.no_quick_start}", page="of this kind")
        sentences.append(f"A job {kind} has no quick start.")
    elif why.no_quick_start:
        sentences.append(f"It has no quick start for now: {_NO_QUICK_START[why.no_quick_start]}.")
    if why.exclusions:
        sentences.append(f"Of the other workers, {describe_exclusions(why.exclusions)}")
    return joined(*sentences, *map(describe_prospect, why.prospects))


def _describe(wait: waits.Wait, time: TimeWriter) -> str:
    match wait:
        case waits.Ended(state):
            return f"It has ended: {state}."
        case waits.PausedByUser(job):
            return worded(
                f"It is paused. `headway resume {job}` lets it go on.",
                page="It is paused until it is resumed.",
            )
        case waits.AwaitsJobs(jobs, must_succeed):
            return f"It waits for {name_jobs(jobs)} to {'succeed' if must_succeed else 'end'}."
        case waits.AwaitsFailure(jobs):
            return f"It waits for {name_jobs(jobs)} to fail."
        case waits.AwaitsStart(jobs):
            return f"It waits for every task of {name_jobs(jobs)} to start."
        case waits.AwaitsTask(job, index, condition):
            return f"It waits for task {job}.{index} to {_VERBS[condition]}."
        case waits.AwaitsNamesakes(jobs):
            return f"It waits for its owner's earlier jobs of the same name: {name_jobs(jobs)}."
        case waits.AwaitsPartner(index, job, partner):
            return f"Task {index} waits for task {partner} of job {job} to succeed."
        case waits.WorkerAway(worker):
            return (
                f"It is on {worker}, which is out of contact. "
                "Unless that worker returns soon, its tasks are given up."
            )
        case waits.AwaitsSilentWorker(worker, no_rerun):
            return _describe_silence(worker, no_rerun)
        case waits.BeingCancelled():
            return "It is being cancelled, and its processes have their grace time to end."
        case waits.BeingRequeued():
            return "It has been requeued, and waits again once its processes have ended."
        case waits.Staging(worker):
            return f"Its files are being made ready on {worker}."
        case waits.NextOnWorker():
            return "It has been sent to a worker, and is next to start there."
        case waits.Uploading():
            return "It has exited, and its files are on their way back."
        case waits.Running():
            return "It is running."
        case waits.RunningUntilPreempted(preemption, displacer, is_one_of_several):
            subject = "a task" if is_one_of_several else "it"
            fate = f"{_FATES[preemption.mode]}{for_whom(displacer)}"
            return f"It is running. If it still is at {time(preemption.at)}, {subject} is {fate}."
        case waits.AwaitsCpus():
            return _describe_pause(wait, time)
        case waits.AwaitsTurn():
            return _describe_turn(wait, time)
        case waits.NotBefore():
            return worded(
                "It waits for its --not-before.",
                page="It waits for the start time that it was given.",
            )
        case waits.AwaitsPilot():
            return "There is no worker for it."
        case waits.AwaitsWorker():
            return "There is no worker. It waits for one to join."
        case waits.TooLarge(shortfall):
            return f"It {describe_shortfall(shortfall)}."
        case waits.AwaitsCancel():
            return "It is among many jobs that are being cancelled, and starts nothing meanwhile."
        case waits.AtMaxParallel(limit):
            return worded(
                f"It is at its --max-parallel of {limit}.",
                page=f"It may run only {plural(limit, 'task')} at a time.",
            )
        case waits.AwaitsDisplaced():
            return "It starts as soon as what it displaces has made way."
        case waits.ReservedForDeadline(deadline_job):
            whose = f"the deadline of job {deadline_job}" if deadline_job else "its deadline"
            return (
                f"Room is planned for it, in time for {whose}. "
                "It starts sooner if there is room sooner."
            )
        case waits.AwaitsBooking(booking):
            return f"It waits for b{booking} to begin."
        case waits.AwaitsRoomInBooking(booking):
            return f"It waits for room in b{booking}."
        case fit.NoWorkers() | fit.WorkersExcluded():
            return describe_nowhere(wait)
        case waits.KeptApart():
            return "It waits to run apart from other tasks, to see which of them kills its workers."
        case waits.AwaitsNearerWorker(nearer, free, seconds):
            return (
                f"It waits for room on {nearer}, which is nearer to its inputs. "
                f"Moving them to {free} would take about {format_duration(seconds)}."
            )
        case waits.Shortage():
            return _describe_shortage(wait)
        case waits.OutlastsBooking(booking):
            return f"It could neither end before b{booking} does, nor go on or be suspended then."
        case waits.PromisedTooSoon():
            return _describe_gap(wait, time)
        case waits.AboutToStart():
            return "It is about to start."
        case waits.NoBackfilling():
            return "The queue policy lets no job start ahead of another."
        case waits.KeptForEarlierTask(index):
            return f"What is free is being kept for task {index} of the same job, which goes first."
        case waits.KeptForAnother(job):
            return (
                f"What is free is being kept for job {job}. "
                f"With a {time_option()} short enough not to delay that job, "
                "this one would start now."
            )
        case _:
            return describe_risk(wait)


def _describe_silence(worker: str, no_rerun: bool) -> str:
    why = "Too few other workers could run it"
    if no_rerun:
        why = worded("It has --no-rerun", page="It may not run twice")
    remove = worded(f"use `headway worker remove {worker}`", page="have the worker removed")
    return (
        f"It is on {worker}, which has fallen silent and may still be running it. {why}, "
        f"so it waits for {worker} to return. If that is gone for good, cancel it, or "
        f"{remove} once it is listed as lost."
    )


def _describe_pause(wait: waits.AwaitsCpus, time: TimeWriter) -> str:
    paused = f"It is paused{for_whom(wait.displacer)}"
    sentences = [f"{paused}, and goes on when enough CPUs are free on {wait.worker}."]
    if wait.jobs:
        sentences.append(f"They are held by {name_jobs(wait.jobs)}.")
    if wait.eviction:
        sentences.append(_describe_eviction(wait.eviction, time))
    return joined(*sentences)


def _describe_turn(wait: waits.AwaitsTurn, time: TimeWriter) -> str:
    sentences = ["Its quick start is over, so it is paused."]
    if wait.is_held:
        sentences.append(
            worded(
                "The job is held, and `headway resume` puts it back in the queue.",
                page="The job is held until it is resumed.",
            )
        )
    else:
        sentences.append(
            f"It keeps its place in the queue, and goes on when its turn comes on {wait.worker}."
        )
        if wait.jobs:
            sentences.append(f"The CPUs there are held by {name_jobs(wait.jobs)}.")
    if wait.eviction:
        sentences.append(_describe_eviction(wait.eviction, time))
    return joined(*sentences)


def _describe_eviction(eviction: waits.Preemption, time: TimeWriter) -> str:
    return f"Unless it has ended by {time(eviction.at)}, it is {_FATES[eviction.mode]}."


def _describe_shortage(wait: waits.Shortage) -> str:
    holders = [*map(describe_occupant, wait.reservations)]
    holders += (f"{holder.process} on GPU {holder.gpu}" for holder in wait.foreign_holders)
    if wait.jobs:
        holders.append(name_jobs(wait.jobs))
    each = f" on each of {wait.nodes} workers" if wait.nodes > 1 else ""
    place = f"b{wait.booking}" if wait.booking else wait.worker
    needed = describe_amount(wait.kind, wait.needed, wait.each_gpu)
    free = describe_room(wait.kind, wait.free, wait.each_gpu)
    if wait.exclusive:
        alone = f"{wait.nodes} workers" if wait.nodes > 1 else "a worker"
        return f"It needs {alone} to itself, and {place} is in use by {listed(holders, 5)}."
    return (
        f"It needs {needed}{each}, and {place} has "
        f"{free} free; the rest is held by {listed(holders, 5)}."
    )


def _describe_gap(wait: waits.PromisedTooSoon, time: TimeWriter) -> str:
    whom = describe_occupant(wait.occupant) if wait.occupant else "a job that is paused"
    when = "next" if wait.start is None else f"from {time(wait.start)}"
    promised = f"What is free is promised to {whom} {when}"
    if wait.least_span == inf:
        remedy = worded(f"`headway update {wait.job} --time DURATION`", page="giving it one")
        return (
            f"{promised}. It has no {time_option()}, and could neither be restarted nor pause "
            f"for that: {remedy} would help."
        )
    if wait.least_span < wait.span:
        return f"{promised}, which is too soon to begin."
    return (
        f"{promised}. It may take {format_duration(wait.span)} with its grace, "
        f"and could not be suspended for that. A shorter {time_option()} might fit."
    )
