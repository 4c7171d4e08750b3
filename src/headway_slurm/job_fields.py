"""What squeue and scontrol show of a job."""

import grp
import pwd
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from math import inf

from headway import Client, NotFoundError
from headway_slurm import CLUSTER_NAME, states
from headway_slurm.columns import Field, Fields
from headway_slurm.entries import Entry
from headway_slurm.nodes import read_nodes
from headway_slurm.states import JobState
from headway_slurm.times import format_time
from headway_slurm.units import format_duration, format_megabytes

NULL = "(null)"
NOBODY = 65534

_MAX_FORECASTS = 100
"""Each takes a request, so jobs further back in the queue show no expected start."""
_SHOWS_REASON = {JobState.PENDING, JobState.FAILED, JobState.TIMEOUT, JobState.OUT_OF_MEMORY}


class Lookups:
    """What takes further requests, which are made only for a field that needs them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._expected_starts: dict[int, datetime | None] = {}

    def start(self, entry: Entry) -> datetime | None:
        """When it started, or is expected to."""
        if entry.state is not JobState.PENDING:
            return entry.started
        if entry.reason in (states.HELD, states.DEPENDENCY):
            return None
        if entry.reason == states.BEGIN_TIME:
            return entry.job.not_before
        if (entry.job.jobs_ahead or 0) >= _MAX_FORECASTS:
            return None
        if entry.job.id not in self._expected_starts:
            self._expected_starts[entry.job.id] = None
            with suppress(NotFoundError):
                why = self._client.job(entry.job.id).why(entry.order[1])
                self._expected_starts[entry.job.id] = why.expected_start
        return self._expected_starts[entry.job.id]

    def end(self, entry: Entry) -> datetime | None:
        return entry.end_if_started_at(self.start(entry))

    def batch_host(self, entry: Entry) -> str:
        """A name for its first node to which a client can connect."""
        return self._hosts.get(entry.workers[0], entry.workers[0]) if entry.workers else ""

    @cached_property
    def _hosts(self) -> dict[str, str]:
        return {node.name: node.address for node in read_nodes(self._client)}


@cache
def unix_ids(account: str) -> tuple[int, int, str]:
    """The user id, the group id and the group's name that an account has on this machine."""
    try:
        user = pwd.getpwnam(account)
        return user.pw_uid, user.pw_gid, grp.getgrgid(user.pw_gid).gr_name
    except KeyError:
        return NOBODY, NOBODY, "nobody"


def owner_ids(entry: Entry) -> tuple[int, int, str]:
    return unix_ids(entry.job.account or entry.job.user)


def tres(entry: Entry, size: Callable[[int], str] = format_megabytes) -> dict[str, object]:
    """Its resources on all its nodes together."""
    nodes, megabytes = entry.job.nodes, entry.megabytes_per_node
    return {
        "cpu": entry.cpus,
        "mem": megabytes and size(megabytes * nodes),
        "node": nodes,
        "billing": entry.cpus,
        "gres/gpu": entry.gpus_per_node * nodes,
    }


def format_tres(amounts: Mapping[str, object]) -> str:
    """Those of which there is none are left out."""
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)


def format_moment(moment: datetime | None, unknown: str = "N/A") -> str:
    return format_time(moment) if moment else unknown


def format_limit(seconds: int | None, *, padded: bool = False) -> str:
    return "UNLIMITED" if seconds is None else format_duration(seconds, padded=padded)


def priority(entry: Entry) -> int:
    return 0 if entry.reason == states.HELD else entry.job.priority


def _urgency(entry: Entry) -> tuple[bool, int, float]:
    """Ascends as Slurm's priority would."""
    ahead = entry.job.jobs_ahead if entry.state is JobState.PENDING else None
    return entry.reason != states.HELD, entry.job.priority, -inf if ahead is None else -ahead


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else inf


def _time_left(entry: Entry) -> int | None:
    return None if entry.limit is None else max(entry.limit - entry.elapsed, 0)


def _or_infinite(seconds: int | None) -> float:
    return inf if seconds is None else seconds


def _megabytes(entry: Entry) -> int:
    return entry.record.megabytes_per_cpu or entry.megabytes_per_node


def _nodes_or_reason(entry: Entry) -> str:
    return f"({entry.reason})" if entry.state in _SHOWS_REASON else entry.nodelist


def _pending_seconds(entry: Entry) -> int:
    return int(((entry.started or entry.now) - (entry.job.submitted or entry.now)).total_seconds())


def _moment(
    letter: str, names: str, header: str, moment: Callable[[Entry], datetime | None]
) -> Field[Entry]:
    return Field(
        letter, names, header, lambda x: format_moment(moment(x)), lambda x: _seconds(moment(x))
    )


def _duration(
    letter: str, names: str, header: str, seconds: Callable[[Entry], int | None]
) -> Field[Entry]:
    return Field(
        letter,
        names,
        header,
        lambda x: format_limit(seconds(x)),
        lambda x: _or_infinite(seconds(x)),
    )


def job_fields(lookups: Lookups, size: Callable[[int], str]) -> Fields[Entry]:
    """`size` formats megabytes."""
    fields: list[Field[Entry]] = [
        Field("a", "account", "ACCOUNT", lambda x: x.record.account or NULL),
        Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda x: x.gres or "N/A"),
        Field("c", "mincpus", "MIN_CPUS", lambda x: x.record.cpus_per_task or 1),
        _moment("e", "endtime", "END_TIME", lookups.end),
        Field("f", "feature", "FEATURES", lambda x: x.record.constraint or NULL),
        Field("g", "groupname", "GROUP", lambda x: owner_ids(x)[2]),
        Field("i", "jobarrayid", "JOBID", lambda x: x.id, lambda x: x.order),
        Field("j", "name", "NAME", lambda x: x.job.name),
        Field("k", "comment", "COMMENT", lambda x: x.record.comment or NULL),
        _duration("l", "timelimit", "TIME_LIMIT", lambda x: x.limit),
        Field("m", "minmemory", "MIN_MEMORY", lambda x: size(_megabytes(x)), _megabytes),
        Field("n", "reqnodes", "REQ_NODES", lambda x: x.record.nodelist),
        Field("o", "command", "COMMAND", lambda x: x.command or NULL),
        Field("p", "priority", "PRIORITY", lambda x: f"{priority(x):.14f}", _urgency),
        Field("q", "qos", "QOS", lambda x: x.record.qos or NULL),
        Field("r", "reason", "REASON", lambda x: x.reason),
        Field("t", "statecompact", "ST", lambda x: x.state.code),
        Field("u", "username", "USER", lambda x: x.job.user),
        Field("v", "reservation", "RESERVATION", lambda x: x.reservation or NULL),
        Field("w", "wckey", "WCKEY", lambda x: x.record.wckey or NULL),
        Field("x", "excnodes", "EXC_NODES", lambda x: x.record.exclude),
        Field("y", "nice", "NICE", lambda x: x.record.nice),
        Field("A", "jobid", "JOBID", lambda x: x.number),
        Field("B", "batchhost", "EXEC_HOST", lambda x: lookups.batch_host(x) or "n/a"),
        Field("C", "numcpus", "CPUS", lambda x: x.cpus),
        Field("D", "numnodes", "NODES", lambda x: x.job.nodes),
        Field("E", "dependency", "DEPENDENCY", lambda x: x.dependency or NULL),
        Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda x: x.job.id),
        Field("G", "groupid", "GROUP", lambda x: owner_ids(x)[1]),
        Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda x: x.array_task or "N/A"),
        _duration("L", "timeleft", "TIME_LEFT", _time_left),
        _duration("M", "timeused", "TIME", lambda x: x.elapsed),
        Field("N", "nodelist", "NODELIST", lambda x: x.nodelist),
        Field("P", "partition", "PARTITION", lambda x: x.record.partition),
        Field("Q", "prioritylong", "PRIORITY", priority, _urgency),
        Field("R", "reasonlist", "NODELIST(REASON)", _nodes_or_reason),
        _moment("S", "starttime", "START_TIME", lookups.start),
        Field("T", "state", "STATE", lambda x: x.state.value),
        Field("U", "userid", "UID", lambda x: owner_ids(x)[0]),
        _moment("V", "submittime", "SUBMIT_TIME", lambda x: x.job.submitted),
        # Nodes are chosen only as a job starts.
        Field("Y", "schednodes", "SCHEDNODES", lambda _: NULL),
        Field("Z", "workdir", "WORK_DIR", lambda x: x.job.cwd),
        Field("", "batchflag", "BATCH_FLAG", lambda x: int(x.record.batch)),
        Field("", "cluster", "CLUSTER", lambda _: CLUSTER_NAME),
        Field("", "cpus-per-task", "CPUS_PER_TASK", lambda x: x.record.cpus_per_task or 1),
        _moment("", "deadline", "DEADLINE", lambda x: x.job.deadline),
        _moment("", "eligibletime", "ELIGIBLE_TIME", lambda x: x.eligible),
        Field("", "exit_code", "EXIT_CODE", lambda x: x.status[0] << 8 | x.status[1]),
        Field("", "ntpernode", "NTASKS_PER_NODE", lambda x: x.record.tasks_per_node),
        Field("", "numtasks", "TASKS", lambda x: x.tasks),
        Field("", "pendingtime", "PENDING_TIME", _pending_seconds),
        Field("", "requeue", "REQUEUE", lambda x: int(not x.job.no_rerun)),
        Field("", "restartcnt", "RESTART_COUNT", lambda x: x.restarts),
        Field("", "stderr", "STDERR", lambda x: x.stderr),
        Field("", "stdin", "STDIN", lambda x: x.stdin),
        Field("", "stdout", "STDOUT", lambda x: x.stdout),
        Field("", "tres-alloc tres", "TRES_ALLOC", lambda x: format_tres(tres(x, size))),
    ]
    return Fields("job", fields)
