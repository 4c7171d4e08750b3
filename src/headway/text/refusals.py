"""Why a request is refused: the cause, and then the remedy."""

from functools import partial
from typing import assert_never

from headway.core.reasons import refusals
from headway.core.reasons.obstacles import NeedsForce
from headway.model.errors import BadInputError, HeadwayError, NotFoundError, RefusedError
from headway.model.gpus import describe_spec
from headway.model.jobs import State
from headway.model.sentences import plain_text
from headway.model.task_values import label
from headway.model.units import format_duration, format_hours, format_size, listed, plural
from headway.model.views import moment
from headway.model.workers import WorkerState
from headway.text.base import (
    TimeWriter,
    command_hint,
    describe_amendment,
    describe_risk,
    in_parts,
    in_utc,
)
from headway.text.fit import describe_nowhere, describe_shortfall
from headway.text.obstacles import describe_obstacle
from headway.text.sites import describe_transition

_WITH_EARLIEST = refusals.CannotBook | refusals.CannotMeetDeadline | refusals.CannotStartNow
_NEEDS_WORKERS = {
    "booking": "A booking is promised only on workers that are present.",
    "deadline": "A deadline is promised only on workers that could run the job today.",
    "now": "It cannot start now.",
}


def error_for(refusal: refusals.Refusal) -> HeadwayError:
    """The error that a user meets."""
    parts = in_parts(partial(describe_refusal, refusal))
    error: HeadwayError
    if isinstance(refusal, refusals.NotFound):
        error = NotFoundError(plain_text(parts))
    elif isinstance(refusal, refusals.Invalid):
        error = BadInputError(plain_text(parts))
    else:
        earliest = refusal.earliest if isinstance(refusal, _WITH_EARLIEST) else None
        error = RefusedError(plain_text(parts), moment(earliest))
    error.refusal = refusal
    return error.with_reason(refusal.code, parts)


def describe_refusal(refusal: refusals.Refusal, time: TimeWriter = in_utc) -> str:
    if isinstance(refusal, refusals.NotFound):
        return _not_found(refusal)
    if isinstance(refusal, refusals.Invalid):
        return _invalid(refusal, time)
    if isinstance(refusal, refusals.JobRefusal):
        return _of_job(refusal, time)
    if isinstance(refusal, refusals.PromiseRefusal):
        return _of_promise(refusal, time)
    return _of_machines(refusal)


def _not_found(refusal: refusals.NotFound) -> str:
    match refusal:
        case refusals.NoSuchJob(job):
            return f"There is no job {job}." + command_hint("`headway jobs` lists them.")
        case refusals.NoSuchTask(job, index, indexes):
            shown = indexes if len(indexes) < 60 else indexes[:57] + "..."
            return f"Job {job} has no task {index}. Its indexes are {shown}."
        case refusals.NumberOfTask(number, job, index):
            return f"There is no job {number}. That is the number of task {job}.{index}."
        case refusals.NoSuchBooking(booking):
            return f"There is no booking b{booking}." + command_hint(
                "`headway bookings` lists them."
            )
        case refusals.NoSuchWorker(name):
            return f"There is no worker {name}." + command_hint("`headway worker list` shows them.")
        case refusals.NoSuchSite(name):
            return f"There is no site {name}." + command_hint("`headway site list` shows them.")
        case refusals.NoSuchCredential(site, credential, known):
            return f"{site} has no credential {credential}. It has {listed(known, 10) or 'none'}."
        case refusals.NoSuchHost(site, host):
            return f"{host} is not among the hosts of {site}."
        case _:
            assert_never(refusal)


def _invalid(refusal: refusals.Invalid, time: TimeWriter) -> str:
    match refusal:
        case refusals.NoPartner(job, index):
            return (
                f"--after-each pairs tasks by index, and job {job} has no task {index}. "
                "To wait for the whole job, use --after."
            )
        case refusals.NothingToChange():
            return (
                "Nothing to change. "
                "Give --time, --memory, --max-memory, --gpu-memory, --priority or --max-parallel."
            )
        case refusals.JobHasNoGpu(job):
            return f"Job {job} has no GPU. To give it one, submit it again with --gpu-memory."
        case refusals.JobHasEnded(job, state):
            remedy = (
                command_hint(f"`headway retry {job}` runs it again.")
                if state is State.FAILED
                else ""
            )
            return f"Job {job} has already ended ({state}).{remedy}"
        case refusals.TaskHasNotFailed(job, index, state):
            return f"Task {job}.{index} has not failed and was not cancelled: its state is {state}."
        case refusals.NoFailedTasks(job, has_cancelled, has_skipped):
            text = f"Job {job} has no failed tasks."
            if has_cancelled:
                return text + command_hint("To run its cancelled tasks, add --cancelled.")
            if has_skipped:
                return f"{text} To run its skipped tasks, retry the job that they come after."
            return text
        case refusals.NothingRuns(job, None, state):
            return f"Job {job} has no task that runs: its state is {state}."
        case refusals.NothingRuns(job, index, state):
            return f"Task {job}.{index} does not run: its state is {state}."
        case refusals.MayNotRerun(job):
            return f"Job {job} has --no-rerun, so it cannot be requeued. Submit it again."
        case refusals.NoMemoryToDouble(0, _):
            return "--max-memory needs --memory, which is what a task has at first."
        case refusals.NoMemoryToDouble(memory, max_memory):
            return (
                f"--max-memory {format_size(max_memory)} is less than the --memory of "
                f"{format_size(memory)}, which a task has at first. Give more, or leave it out."
            )
        case refusals.MaxMemoryWithoutRerun():
            return (
                "--max-memory starts a task again, which a job with --no-rerun or a console "
                "may not do. Give enough --memory instead."
            )
        case refusals.HeldWithPromise():
            return "A job that is held cannot be promised a start or a deadline. Give one of them."
        case refusals.BookingIsOver(booking):
            return f"b{booking} is over." + command_hint("`headway book` makes a new booking.")
        case refusals.TimeHasPassed(which, at):
            return f"The {which}, {time(at)}, has passed."
        case refusals.EndsBeforeStart(start, end):
            return f"The end, {time(end)}, is not after the start, {time(start)}."
        case refusals.BookingTooLong(most_seconds):
            return f"A booking lasts at most {format_duration(most_seconds)}."
        case refusals.BookingHasBegun(booking):
            return (
                f"b{booking} has begun, so only its end can change. "
                "For another start or place, `headway book` makes a new booking."
            )
        case refusals.EndHasPassed(booking, at):
            return f"The end, {time(at)}, has passed." + command_hint(
                f"`headway cancel b{booking}` ends it now."
            )
        case refusals.GpuIdsNeedOneWorker(workers):
            return f"--gpu-ids needs one worker, and --on allows {listed(workers, 5)}. Name one."
        case refusals.UnknownGpuId(worker, gpu, known):
            return f"{worker} has no GPU {gpu}. Its ids are {listed(known, 16)}."
        case refusals.GpuWillNotDo(worker, gpu, spec):
            return (
                f"GPU {gpu} of {worker} is {describe_spec(spec)}, which is not what --gpu-model "
                "and --gpu-memory ask for. `headway worker list` shows the others."
            )
        case refusals.WrongNumberOfGpuIds(booking, gpus, nodes):
            if nodes > 1:
                return f"--gpu-ids is for a booking of one worker, and b{booking} has {nodes}."
            return f"b{booking} has {plural(gpus, 'GPU')}, so --gpu-ids must name as many."
        case _:
            assert_never(refusal)


def _name_task(index: int | None, values: dict[str, str]) -> str:
    if index is None:
        return "A task"
    return f"Task {index} ({label(values)})" if values else f"Task {index}"


def _of_job(refusal: refusals.JobRefusal, time: TimeWriter) -> str:
    match refusal:
        case refusals.TooLarge(shortfall, is_booking, task, values):
            subject = "The booking" if is_booking else _name_task(task, values)
            return f"{subject} {describe_shortfall(shortfall)}."
        case refusals.NodesDoNotFit():
            return "Its nodes do not all fit at once, even on idle workers."
        case refusals.TooManyExcluded(workers):
            return f"It excludes {listed(workers, 5)}, and the other workers could not hold it."
        case refusals.NoWorkerForAccount(user, worker, problem):
            return f"No worker can run commands for {user}. On {worker}, {problem}."
        case refusals.AnotherUsersBooking(booking, owner):
            return f"b{booking} is {owner}'s, and only their jobs run in it."
        case refusals.BookingIsElsewhere(booking, targets):
            return f"b{booking} has no part of {' or '.join(targets)}."
        case refusals.TooLargeForBooking(shortfall, task, values):
            subject = _name_task(task, values)
            return f"{subject} {describe_shortfall(shortfall)}. Ask for less, or book more."
        case refusals.BookingNotWhole(booking):
            return (
                f"An exclusive task takes all the CPUs and GPUs of each of its workers, and "
                f"b{booking} holds only a part. Ask for less, or book more."
            )
        case refusals.SignalCannotReach(workers):
            return f"No signal was sent, since there is no contact with {listed(workers, 5)}."
        case refusals.PauseRisksDeadline(deadline_job):
            return f"Pausing it could break the deadline of job {deadline_job}."
        case refusals.PauseKeepsTooMuch(job):
            return (
                f"While paused, job {job} would keep GPUs or memory that are promised to another "
                "later on. `headway plan` shows to whom."
            )
        case refusals.PauseOutlastsWorker(job, worker):
            return f"While paused, job {job} would be lost at the end of the lifetime of {worker}."
        case refusals.NoRoomToGrow(job, amendment):
            return (
                f"That much is not free where job {job} runs, and it has nothing waiting. "
                f"If it fails, use `headway retry {job} {describe_amendment(amendment)}`."
            )
        case refusals.ChangeBreaksDeadline(job, deadline, restarts):
            terms = f"With these terms, job {job}"
            if restarts:
                cost = describe_obstacle(restarts, time)
                return f"{terms} needs more room for its deadline of {time(deadline)}. {cost}"
            return f"{terms} could not keep its deadline of {time(deadline)}."
        case _:
            assert_never(refusal)


def _of_promise(refusal: refusals.PromiseRefusal, time: TimeWriter) -> str:
    match refusal:
        case refusals.NoWorkerToPromise(promise, nowhere):
            return f"{_NEEDS_WORKERS[promise]} {describe_nowhere(nowhere)}"
        case refusals.TooFarAhead(user, most_seconds, until):
            return f"{user} may book {format_duration(most_seconds)} ahead: until {time(until)}."
        case refusals.OverAllowance(user, kind, limit, held, more):
            return (
                f"{user} may have {format_hours(limit, kind[:3].upper())} booked at a time, "
                f"has {format_hours(held)}, and this would add {format_hours(more)}."
            )
        case refusals.CannotBook():
            return _cannot_book(refusal, time)
        case refusals.CannotExtend():
            return _cannot_extend(refusal, time)
        case refusals.BookedWorkerTakesNoMore(booking):
            return (
                f"b{booking} keeps its workers and GPUs, and nothing new can be promised on those "
                "now. With --on, it moves to another worker."
            )
        case refusals.JobCannotFollow(job, booking):
            return (
                f"Job {job} waits in b{booking}, and could not run there. "
                f"Choose another worker, or use `headway cancel {job}` first."
            )
        case refusals.BookingAtRisk(booking, risk):
            return f"b{booking} is at risk, and cannot be extended. {describe_risk(risk)}"
        case refusals.NoDeadlineInBooking(booking, risk):
            return (
                f"b{booking} is at risk, so no deadline can be promised in it. "
                f"{describe_risk(risk)}"
            )
        case refusals.BookingHoldsDeadline(booking, job, deadline, restarts):
            cause = (
                f"With this change, b{booking} would lack the room that job {job} needs for its "
                f"deadline of {time(deadline)}."
            )
            if restarts:
                return f"{cause} {describe_obstacle(restarts, time)}"
            return f"{cause} Choose times that leave it that room, or cancel the job first."
        case refusals.DependencyUnplannable(job, cause, booking):
            causes = {
                "no_time_limit": (
                    f"has no --time. Give it one with `headway update {job} --time DURATION`"
                ),
                "paused": f"is paused. `headway resume {job}` lets it go on",
                "in_booking": f"runs in b{booking}. Nothing can be planned in another's booking",
            }
            return f"It waits for job {job}, which {causes[cause]}."
        case refusals.CannotMeetDeadline():
            return _cannot_meet_deadline(refusal, time)
        case refusals.NowAwaitsDependency(job):
            return f"It cannot start now, since it waits for job {job}."
        case refusals.TooManyForNow(tasks):
            return (
                f"{plural(tasks, 'task')} cannot all start now, even on idle workers. "
                "With --max-parallel, only so many have to."
            )
        case refusals.TooManyGroupsToPlan(groups, limit):
            return (
                f"A job's tasks have {groups:,} different sets of needs and time limits, and a "
                f"deadline or --now can cover {limit:,}. Round the values up, so that more agree."
            )
        case refusals.CannotStartNow(obstacle, earliest):
            why = describe_obstacle(obstacle, time)
            room = "" if earliest is None else f"There is room from {time(earliest)}. "
            return f"{why}\n{room}Without --now, it waits its turn."
        case _:
            assert_never(refusal)


def _cannot_book(refusal: refusals.CannotBook, time: TimeWriter) -> str:
    cause = describe_obstacle(refusal.obstacle, time)
    if (vacancy := refusal.vacancy) and vacancy.gpus:
        ids = ",".join(vacancy.gpus)
        noun = "GPUs" if len(vacancy.gpus) > 1 else "GPU"
        cause += f"\n{vacancy.workers[0]} has {noun} {ids} free then: "
        cause += f"use {_on(vacancy.workers)} --gpu-ids {ids}."
    elif vacancy:
        cause += f"\n{_have_room(vacancy.workers)} then: use {_on(vacancy.workers)}."
    if (start := refusal.earliest) is None:
        return f"{cause}\nNo later start can be promised either, as things stand."
    remedy = f"The earliest start is {time(start)}: use --from {time(start, typed=True)}"
    if refusal.end is not None:
        remedy += f" --until {time(refusal.end, typed=True)}"
    return f"{cause}\n{remedy}, or --from earliest."


def _cannot_extend(refusal: refusals.CannotExtend, time: TimeWriter) -> str:
    cause = describe_obstacle(refusal.obstacle, time)
    if (place := refusal.instead) is None:
        return cause
    if place.rebooks:
        command = f"rebook b{place.rebooks} {_on(place.workers)}"
        remedy = f"for all of it: use `headway {command} --until {time(place.end, typed=True)}`"
    else:
        times = f"--from {time(place.start, typed=True)} --until {time(place.end, typed=True)}"
        remedy = f"for a second booking then: give `headway book` {_on(place.workers)} {times}"
    return f"{cause}\n{_have_room(place.workers)} {remedy}."


def _have_room(workers: list[str]) -> str:
    return f"{listed(workers, 5)} {'have' if len(workers) > 1 else 'has'} room"


def _on(workers: list[str]) -> str:
    return " ".join(f"--on {worker}" for worker in workers)


def _cannot_meet_deadline(refusal: refusals.CannotMeetDeadline, time: TimeWriter) -> str:
    cause = ""
    if not isinstance(refusal.obstacle, NeedsForce):
        cause = f"It cannot be sure to end by {time(refusal.deadline)}. "
    cause += describe_obstacle(refusal.obstacle, time)
    if (end := refusal.earliest) is None:
        return f"{cause}\nNo later deadline can be promised either, as things stand."
    return f"{cause}\nThe earliest deadline is {time(end)}: use --deadline {time(end, typed=True)}."


def _of_machines(refusal: refusals.MachineRefusal) -> str:
    match refusal:
        case refusals.ClusterIsStopping():
            return "The cluster is being stopped."
        case refusals.WorkerUnreachable(name):
            return f"{name} is out of contact, so it cannot be told to stop or to restart."
        case refusals.WorkerNotLost(name, state):
            if state is WorkerState.AWAY:
                return (
                    f"{name} is out of contact, but has not been given up yet. "
                    "Remove it once `headway worker list` shows it as lost."
                )
            return f"{name} is not lost. To make it exit, use `headway worker stop {name}`."
        case refusals.WorkerIsLeaving(name):
            return f"{name} is leaving. Start it again once it has gone."
        case refusals.PilotCannotRestart(name):
            return (
                f"{name} is a pilot's worker, which lasts only as long as its batch job. "
                f"To have it replaced without losing work, use `headway worker drain {name}`."
            )
        case refusals.TasksStillRunning(tasks):
            return (
                f"{plural(tasks, 'task')} still running or paused. "
                "Wait, or use --force: what is stopped then runs again at the next start."
            )
        case refusals.NoCredentialToCheck(problems):
            return " ".join(map(describe_transition, problems))
        case _:
            assert_never(refusal)
