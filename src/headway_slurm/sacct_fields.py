"""The lines that sacct prints for a job, and the fields that they have."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from headway import State
from headway_slurm import CLUSTER_NAME, hostlist, states
from headway_slurm.entries import Entry
from headway_slurm.errors import SlurmError
from headway_slurm.job_fields import (
    format_limit,
    format_moment,
    format_tres,
    owner_ids,
    priority,
    tres,
)
from headway_slurm.states import JobState
from headway_slurm.units import format_duration

Size = Callable[[int], str]
"""Formats kilobytes."""


class Line(NamedTuple):
    """A job's own line, or that of the `step` that is its command."""

    entry: Entry
    state: str
    step: str = ""

    @property
    def nodes(self) -> int:
        return 1 if self.step == "batch" else self.entry.job.nodes

    @property
    def cpus(self) -> int:
        return self.entry.cpus_per_node * self.nodes


class Field(NamedTuple):
    """A negative width means that it is aligned to the left."""

    name: str
    width: int
    text: Callable[[Line], object]


def job_state(entry: Entry) -> JobState:
    """A job runs until it has ended: submitit would take SUSPENDED for an end."""
    return JobState.RUNNING if entry.state in states.ACTIVE else entry.state


def lines_of(entry: Entry, *, earlier_runs: bool) -> Iterator[Line]:
    for count in range(1, entry.restarts + 1 if earlier_runs else 0):
        failure = entry.attempts[count - 1].failure
        state, reason = states.of_finished(State.FAILED if failure else State.CANCELLED, failure)
        run = replace(entry, attempts=entry.attempts[:count], state=state, reason=reason)
        yield from _with_step(Line(run, state if failure else "REQUEUED"))
    yield from _with_step(Line(entry, job_state(entry)))


def _with_step(line: Line) -> Iterator[Line]:
    yield line
    entry = line.entry
    if entry.attempt:
        was_killed = entry.attempt.signal and entry.state is not JobState.OUT_OF_MEMORY
        state = JobState.CANCELLED if was_killed else job_state(entry)
        is_from_srun = entry.record.command and not entry.record.batch
        yield Line(entry, state, "0" if is_from_srun else "batch")


def _of_job(text: Callable[[Entry], object]) -> Callable[[Line], object]:
    return lambda line: "" if line.step else text(line.entry)


def _of_step(text: Callable[[Entry], object]) -> Callable[[Line], object]:
    return lambda line: text(line.entry) if line.step else ""


def _id(line: Line, job: object) -> str:
    return f"{job}.{line.step}" if line.step else str(job)


def _exit_code(line: Line) -> str:
    """Of a job that was ended from outside, only the step has one."""
    was_ended = line.entry.state in (JobState.CANCELLED, JobState.TIMEOUT)
    code, signal = (0, 0) if was_ended and not line.step else line.entry.status
    return f"{code}:{signal}"


def _nodelist(line: Line) -> str:
    return hostlist.compress(line.entry.workers[: line.nodes]) or "None assigned"


def _clock(seconds: float) -> str:
    return format_duration(seconds, padded=True)


def _total_cpu(line: Line) -> str:
    """From the worker's samples, which a task that ends at once does not have."""
    attempt = line.entry.attempt
    if not (attempt and attempt.use.mean.cpus):
        return _clock(0)
    ran = ((attempt.ended or line.entry.now) - attempt.started).total_seconds()
    seconds = attempt.use.mean.cpus * ran * line.entry.job.nodes
    if seconds >= 3600:
        return _clock(seconds)
    return f"{_clock(seconds)[3:]}.{int(seconds % 1 * 1000):03}"


def _waited(entry: Entry) -> str:
    start = entry.started or entry.now
    return _clock((start - (entry.eligible or start)).total_seconds())


def _minutes(entry: Entry) -> object:
    return "UNLIMITED" if entry.limit is None else entry.limit // 60


def _sized_fields(size: Size) -> list[Field]:
    def in_megabytes(megabytes: int) -> str:
        return size(megabytes << 10)

    def requested(entry: Entry) -> str:
        return format_tres(dict(sorted(tres(entry, in_megabytes).items())))

    def allocated(line: Line) -> str:
        entry = line.entry
        if not line.step:
            return requested(entry) if entry.attempt else ""
        amounts = tres(replace(entry, job=replace(entry.job, nodes=line.nodes)), in_megabytes)
        return format_tres({name: amounts[name] for name in sorted(amounts) if name != "billing"})

    def peak_memory(entry: Entry) -> str:
        used = entry.attempt.use.peak.memory if entry.attempt else None
        return size(used >> 10) if used else ""

    return [
        Field("AllocTRES", 10, allocated),
        Field("MaxRSS", 10, _of_step(peak_memory)),
        Field("ReqMem", 10, _of_job(lambda x: in_megabytes(x.megabytes_per_node * x.job.nodes))),
        Field("ReqTRES", 10, _of_job(requested)),
    ]


_FIELDS = [
    Field("Account", 10, lambda x: x.entry.record.account),
    Field("AllocCPUS", 10, lambda x: x.cpus),
    Field("AllocNodes", 10, lambda x: x.nodes if x.entry.attempt else 0),
    Field("Cluster", 10, lambda _: CLUSTER_NAME),
    Field("Comment", 14, _of_job(lambda x: x.record.comment)),
    Field("Constraints", 19, _of_job(lambda x: x.record.constraint)),
    Field("CPUTime", 10, lambda x: _clock(x.cpus * x.entry.elapsed)),
    Field("CPUTimeRAW", 10, lambda x: x.cpus * x.entry.elapsed),
    Field("Elapsed", 10, lambda x: _clock(x.entry.elapsed)),
    Field("ElapsedRaw", 10, lambda x: x.entry.elapsed),
    Field("Eligible", 19, lambda x: format_moment(x.entry.eligible, "Unknown")),
    Field("End", 19, lambda x: format_moment(x.entry.ended, "Unknown")),
    Field("ExitCode", 8, _exit_code),
    Field("GID", 6, _of_job(lambda x: owner_ids(x)[1])),
    Field("Group", 9, _of_job(lambda x: owner_ids(x)[2])),
    Field("JobID", -12, lambda x: _id(x, x.entry.id)),
    Field("JobIDRaw", -12, lambda x: _id(x, x.entry.number)),
    Field("JobName", 10, lambda x: x.step if x.step == "batch" else x.entry.job.name),
    Field("NCPUS", 10, lambda x: x.cpus),
    Field("NNodes", 8, lambda x: x.nodes),
    Field("NodeList", 15, _nodelist),
    Field("NTasks", 8, lambda x: {"": "", "batch": 1}.get(x.step, x.entry.tasks)),
    Field("Partition", 10, _of_job(lambda x: x.record.partition)),
    Field("Planned", 10, _of_job(_waited)),
    Field("Priority", 10, _of_job(priority)),
    Field("QOS", 10, _of_job(lambda x: x.record.qos)),
    Field("Reason", 22, _of_job(lambda x: states.NO_REASON if x.attempt else x.reason)),
    Field("ReqCPUS", 8, lambda x: x.cpus),
    Field("ReqNodes", 8, lambda x: x.nodes),
    Field("Reservation", 20, _of_job(lambda x: x.reservation)),
    Field("Reserved", 10, _of_job(_waited)),
    Field("Restarts", 8, _of_job(lambda x: x.restarts)),
    Field("Start", 19, lambda x: format_moment(x.entry.started, "Unknown")),
    Field("State", 10, lambda x: x.state),
    Field("StdErr", 20, _of_job(lambda x: x.stderr)),
    Field("StdIn", 20, _of_job(lambda x: x.stdin)),
    Field("StdOut", 20, _of_job(lambda x: x.stdout)),
    Field("Submit", 19, lambda x: format_moment(x.entry.job.submitted, "Unknown")),
    Field("Timelimit", 10, _of_job(lambda x: format_limit(x.limit, padded=True))),
    Field("TimelimitRaw", 10, _of_job(_minutes)),
    Field("TotalCPU", 10, _total_cpu),
    Field("UID", 6, _of_job(lambda x: owner_ids(x)[0])),
    Field("User", 9, _of_job(lambda x: x.job.user)),
    Field("WCKey", 10, _of_job(lambda x: x.record.wckey)),
    Field("WorkDir", 20, _of_job(lambda x: x.job.cwd)),
]

_NOT_GATHERED = {
    8: "MaxPages",
    10: "AveCPU AveCPUFreq AvePages AveRSS AveVMSize MaxRSSNode MaxRSSTask MaxVMSize MinCPU "
    "MinCPUNode MinCPUTask SystemCPU UserCPU",
    12: "MaxDiskRead MaxDiskWrite MaxPagesNode",
    14: "AveDiskRead AveDiskWrite ConsumedEnergy MaxPagesTask MaxVMSizeNode MaxVMSizeTask "
    "TRESUsageInAve TRESUsageInMax TRESUsageInMin TRESUsageInTot",
    15: "MaxDiskReadNode MaxDiskReadTask TRESUsageOutAve TRESUsageOutMax TRESUsageOutTot",
    16: "MaxDiskWriteNode MaxDiskWriteTask",
}
"""By width, the statistics that are blank, as they are where Slurm does not gather them."""


def all_fields(size: Size) -> list[Field]:
    blank = [
        Field(name, width, lambda _: "")
        for width, names in _NOT_GATHERED.items()
        for name in names.split()
    ]
    return sorted([*_FIELDS, *_sized_fields(size), *blank], key=lambda x: x.name.lower())


def parse_format(text: str, size: Size) -> list[Field]:
    """Read `JobID,state%20,NodeList%-30`. A name may be cut short."""
    known, chosen = all_fields(size), []
    for part in filter(None, map(str.strip, text.split(","))):
        name, _, width = part.partition("%")
        if name.lower() == "all":
            chosen += known
            continue
        field = next((x for x in known if x.name.lower().startswith(name.lower())), None)
        digits = width.removeprefix("-")
        if not (name and field) or (width and not (digits.isdecimal() and len(digits) < 7)):
            raise SlurmError(f'Invalid field requested: "{part}"')
        chosen.append(field._replace(width=int(width or 0) or field.width))
    return chosen
