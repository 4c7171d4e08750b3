"""The stages of one srun: find or make a job, claim resources in it, and run the tasks."""

import os
import re
import sys
from contextlib import ExitStack
from math import inf

from headway import Client
from headway_slurm import VERSION
from headway_slurm.errors import SlurmError, invalid, say
from headway_slurm.getopt import parse, unsupported
from headway_slurm.options import HETEROGENEOUS, describe
from headway_slurm.srun import allocation, environment, pmi, routes, shape
from headway_slurm.srun.claims import Claims
from headway_slurm.srun.events import Events, InterruptedWaitError
from headway_slurm.srun.launch import Launch, Request
from headway_slurm.srun.options import SRUN, inherited
from headway_slurm.srun.supervisor import Rules, Supervisor
from headway_slurm.srun.watcher import Watcher
from headway_slurm.units import parse_count
from headway_slurm.values import Values, merge, parsed


def main(arguments: list[str]) -> int:
    parsed_line = parse(arguments, SRUN)
    given, command = merge(parsed_line.options), parsed_line.operands
    if text := _answer(given):
        print(text)
        return 0
    if not command:
        raise SlurmError("srun: fatal: No command given to execute.", bare=True)
    if ":" in command:
        raise unsupported("`:` between commands", HETEROGENEOUS)
    _fill_closed_streams()
    if "pty" in given and not os.isatty(0):
        say("srun: error: Not using a pseudo-terminal, disregarding --pty option")
        del given["pty"]
    events = Events()
    job = given.get("jobid") or os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")
    with ExitStack() as cleanup:
        if job:
            return _in_job(job, command, given, events, cleanup)
        values = merge(inherited(os.environ).items(), given.items())
        return _in_own_job(command, values, events, cleanup)


def _answer(given: Values) -> str | None:
    """The text that an option asks for in place of a run."""
    if "version" in given:
        return VERSION
    if "help" in given or "usage" in given:
        return describe("srun [OPTION...] COMMAND [ARGUMENT...]", SRUN)
    if given.get("mpi") == "list":
        return "\n\t".join(["MPI plugin types are...", *pmi.TYPES])
    return None


def _in_job(id: str, command: list[str], given: Values, events: Events, cleanup: ExitStack) -> int:
    if "test-only" in given:
        raise unsupported("--test-only within a job", "a step has no place in the queue")
    is_within = allocation.is_enclosing(id)
    if is_within:
        events.tell_senders_apart()
    try:
        job = events.wait_for(lambda: allocation.find(Client(), id))
        variables = {**job.variables, **os.environ} if is_within else dict(os.environ)
        if variables.get("SLURM_JOB_ID", id) != id:  # They describe another job.
            variables = {}
        variables.pop("SLURM_JOB_NAME", None)
        values = shape.step_values(inherited(variables), given)
        rules = _check(values)
        watcher = cleanup.enter_context(Watcher(job.task.job.id))
        claims = events.wait_for(lambda: Claims(job, watcher, cleanup))
        wanted = shape.of(values, job)
        of_job = variables.get("SLURM_CPUS_PER_TASK", "")
        if "cpus-per-task" not in values and re.fullmatch("[1-9][0-9]{0,5}", of_job):
            roomier = wanted._replace(cpus_per_task=int(of_job))
            wanted = roomier if claims.fits(roomier) else wanted
        request = Request(command, values, environment.of_caller(values, job), job, wanted)
        launch = _prepare(request, claims, events)
    except InterruptedWaitError as interruption:
        say(f"srun: Cancelled pending job step with signal {interruption.number}")
        return 1
    launch.start(watcher, cleanup)
    return Supervisor(launch, rules, events).run()


def _in_own_job(command: list[str], values: Values, events: Events, cleanup: ExitStack) -> int:
    from headway_slurm.srun.own_job import OwnJob

    if "relative" in values:
        raise SlurmError("--relative option invalid for job allocation request")
    rules = _check(values)._replace(time_limit=0)  # The limit is the job's.
    own = OwnJob(Client(), command, values)
    wanted = own.shape()
    if "test-only" in values:
        own.test()
        return 0
    job = own.submit()
    watcher = cleanup.enter_context(Watcher(job.id))
    watcher.add_whole_job()
    cleanup.enter_context(own)
    try:
        with ExitStack() as of_step:
            granted = events.wait_for(lambda: own.wait(job, watcher, _immediate(values)))
            claims = events.wait_for(lambda: Claims(granted, watcher, of_step))
            env = {x: value for x, value in granted.variables.items() if x != "ENVIRONMENT"}
            launch = _prepare(Request(command, values, env, granted, wanted), claims, events)
            launch.start(watcher, of_step)
            code = Supervisor(launch, rules, events).run()
        return events.wait_for(lambda: own.finish(job, code))
    except InterruptedWaitError:
        say(f"srun: Job allocation {job.id} has been revoked")
        return 1


def _prepare(request: Request, claims: Claims, events: Events) -> Launch:
    values, job = request.values, request.allocation.task.number
    was_busy = False

    def on_busy() -> None:
        nonlocal was_busy
        if "quiet" not in values:
            was_busy = True
            why = "retrying (Requested nodes are busy)"
            say(f"srun: Job {job} step creation temporarily disabled, {why}")

    def prepare() -> Launch:
        seconds = _immediate(values)
        claim = claims.claim(
            request.shape,
            overlap="overlap" in values,
            seconds=inf if seconds is None else seconds,
            on_busy=on_busy,
        )
        if was_busy:
            say(f"srun: Step created for job {job}")
        return Launch(request, claim, events)

    claims.check(request.shape)
    return events.wait_for(prepare)


def _check(values: Values) -> Rules:
    """Refuse what is wrong with the options themselves, before anything waits."""
    kind = values.get("mpi", "none")
    if kind == "cray_shasta":
        raise unsupported("--mpi=cray_shasta", "it speaks only MPICH's PMI")
    if kind.partition("_")[0] not in pmi.TYPES:
        raise invalid("mpi", f"{kind!r}. Use {' or '.join(pmi.TYPES)}")
    routes.appends(values)
    _immediate(values)
    return Rules.of(values)


def _immediate(values: Values) -> int | None:
    return parsed(values, "immediate", lambda seconds: parse_count(seconds or "1"))


def _fill_closed_streams() -> None:
    """Or a connection to the server would get the number of one."""
    for descriptor, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)):
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
