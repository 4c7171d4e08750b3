"""`scontrol show` and `scontrol ping`. A record is a list of lines of `Key=Value`."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from headway import Client, UnavailableError
from headway_slurm import (
    CLUSTER_NAME,
    DEFAULT_PARTITION,
    VERSION,
    hostlist,
    query_options,
    selection,
)
from headway_slurm.entries import Entry
from headway_slurm.errors import SlurmError, say
from headway_slurm.ids import parse_id
from headway_slurm.job_fields import (
    NULL,
    Lookups,
    format_limit,
    format_moment,
    format_tres,
    owner_ids,
    priority,
    tres,
)
from headway_slurm.nodes import (
    Node,
    Reservation,
    natural,
    partitions,
    read_nodes,
    read_reservations,
)
from headway_slurm.scontrol.keywords import find
from headway_slurm.squeue import UNKNOWN_JOB, unreachable
from headway_slurm.times import format_time
from headway_slurm.units import format_duration, format_megabytes

Lines = list[str]

ENTITIES = (
    *("config", "hostlist", "hostlistsorted", "hostnames"),
    *("jobs", "nodes", "partitions", "reservations"),
)
_OTHER_ENTITIES = (
    *("aliases", "assoc_mgr", "bbstat", "burstbuffer", "daemons", "dwstat", "federation"),
    *("frontend", "licenses", "slurmd", "steps", "topology"),
)

_CONFIG = {
    "ClusterName": CLUSTER_NAME,
    "DependencyParameters": "kill_invalid_depend",
    "JobFileAppend": 0,
    "JobRequeue": 1,
    "MaxArraySize": 10_000_000,
    "MinJobAge": f"{selection.MIN_JOB_AGE} sec",
    "SchedulerType": "sched/backfill",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU_MEMORY",
    "SLURM_VERSION": VERSION.split()[-1],
}
"""The settings under which Slurm does what Headway does."""


def main(words: list[str], *, one_line: bool) -> int:
    word, _, name = words[0].partition("=")
    names = [name, *words[1:]] if name else words[1:]
    if len(names) > 1:
        raise SlurmError("too many arguments for keyword:show", bare=True)
    name = names[0] if names else ""
    entity = "jobs" if word.lower() == "jobid" else find(word, ENTITIES + _OTHER_ENTITIES)
    match entity:
        case None:
            raise SlurmError(f"invalid entity:{word} for keyword:show ", bare=True)
        case "hostnames":
            return _host_names(
                name or os.getenv("SLURM_JOB_NODELIST") or os.getenv("SLURM_NODELIST", "")
            )
        case "hostlist" | "hostlistsorted":
            return _host_list(name, in_order=entity == "hostlistsorted")
        case "config":
            print(f"Configuration data as of {format_time(datetime.now())}")
            print(*(f"{key:23} = {value}" for key, value in _CONFIG.items()), sep="\n")
            return 0
        case _ if entity in _OTHER_ENTITIES:
            raise query_options.refuse(f"show {entity}", f"it shows {', '.join(ENTITIES)}")
    records = _RECORDS[entity](Client(), name)
    if not records:
        missing = f"{entity[:-1].capitalize()} {name} not found"
        print(missing if name else f"No {entity} in the system")
        return int(bool(name))
    for lines in records:
        print(" ".join(lines) if one_line else "\n   ".join(lines) + "\n")
    return 0


def ping() -> int:
    try:
        Client().queue([], tasks="none")
    except UnavailableError as error:
        print(f"Slurmctld(primary) at {CLUSTER_NAME} is DOWN")
        say(str(error))
        return 1
    print(f"Slurmctld(primary) at {CLUSTER_NAME} is UP")
    return 0


def _host_names(text: str) -> int:
    if not text:
        say("scontrol: error: host list is empty")
    for host in _expand(text):
        print(host)
    return 0


def _host_list(text: str, *, in_order: bool) -> int:
    """The hosts may be in a file, whose path begins with a slash."""
    if not text:
        raise SlurmError("invalid encode argument", bare=True)
    if text.startswith("/"):
        with open(text, errors="surrogateescape") as file:
            text = file.read()
    hosts = _expand(text)
    print(hostlist.compress(sorted(hosts, key=natural) if in_order else hosts))
    return 0


def _expand(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError:
        raise SlurmError(f"Invalid hostlist: {text}", bare=True) from None


def _jobs(client: Client, name: str) -> list[Lines]:
    try:
        ids = [parse_id(name)] if name else []
    except ValueError:
        raise SlurmError("scontrol_print_job error: Invalid job id specified", bare=True) from None
    try:
        since = datetime.now(UTC) - timedelta(seconds=selection.MIN_JOB_AGE)
        found = selection.named(client, ids) if ids else selection.listed(client, since=since)
    except UnavailableError as error:
        raise unreachable(error) from None
    entries = [entry for entry in found if selection.is_recent(entry.ended)]
    if ids and not entries and not selection.is_queued(client, ids[0].job):
        raise SlurmError(UNKNOWN_JOB, bare=True)
    lookups = Lookups(client)
    entries.sort(key=lambda entry: (entry.job.id, -entry.order[1]))
    return [_describe_job(entry, lookups) for entry in entries]


def _describe_job(entry: Entry, lookups: Lookups) -> Lines:
    job, record = entry.job, entry.record
    uid, gid, group = owner_ids(entry)
    array = f" ArrayJobId={job.id} ArrayTaskId={entry.array_task}" if entry.is_array else ""
    if entry.is_array and job.max_parallel:
        array += f" ArrayTaskThrottle={job.max_parallel}"
    if record.megabytes_per_cpu:
        memory = f"MinMemoryCPU={format_megabytes(record.megabytes_per_cpu)}"
    else:
        memory = f"MinMemoryNode={format_megabytes(entry.megabytes_per_node)}"
    cpus_per_task = record.cpus_per_task or 1
    lines = [
        f"JobId={entry.number}{array} JobName={job.name}",
        f"UserId={job.user}({uid}) GroupId={group}({gid})",
        f"Priority={priority(entry)} Nice={record.nice} Account={record.account or NULL} "
        f"QOS={record.qos or NULL}",
        f"JobState={entry.state} Reason={entry.reason} Dependency={entry.dependency or NULL}",
        f"Requeue={int(not job.no_rerun)} Restarts={entry.restarts} BatchFlag={int(record.batch)} "
        f"Reboot=0 ExitCode={entry.status[0]}:{entry.status[1]}",
        f"RunTime={format_duration(entry.elapsed, padded=True)} "
        f"TimeLimit={format_limit(entry.limit, padded=True)} TimeMin=N/A",
        f"SubmitTime={format_moment(job.submitted, 'Unknown')} "
        f"EligibleTime={format_moment(entry.eligible, 'Unknown')}",
        f"StartTime={format_moment(lookups.start(entry), 'Unknown')} "
        f"EndTime={format_moment(lookups.end(entry), 'Unknown')} "
        f"Deadline={format_moment(job.deadline)}",
        f"Partition={record.partition} AllocNode:Sid={record.submit_host or NULL}:0",
        f"ReqNodeList={record.nodelist or NULL} ExcNodeList={record.exclude or NULL}",
        f"NodeList={entry.nodelist}",
        entry.nodelist and f"BatchHost={lookups.batch_host(entry)}",
        f"NumNodes={job.nodes} NumCPUs={entry.cpus} NumTasks={entry.tasks} "
        f"CPUs/Task={cpus_per_task}",
        f"TRES={format_tres(tres(entry))}",
        f"MinCPUsNode={cpus_per_task * (record.tasks_per_node or 1)} {memory}",
        f"Features={record.constraint or NULL}",
        entry.reservation and f"Reservation={entry.reservation}",
        f"Command={entry.command or NULL}",
        f"WorkDir={job.cwd}",
        record.comment and f"Comment={record.comment} ",
        entry.stderr and f"StdErr={entry.stderr}",
        entry.stdout and f"StdIn={entry.stdin}",
        entry.stdout and f"StdOut={entry.stdout}",
        entry.gres and f"TresPerNode={entry.gres}",
    ]
    return [line for line in lines if line]


def _nodes(client: Client, text: str) -> list[Lines]:
    nodes = read_nodes(client)
    if text:
        names = _expand(text)
        if not {name for node in nodes for name in (node.name, node.host)}.issuperset(names):
            return []
        nodes = [node for node in nodes if node.name in names or node.host in names]
    return [_describe_node(node) for node in nodes]


def _describe_node(node: Node) -> Lines:
    if node.state == "down":
        state = "DOWN"
    elif not node.used_cpus:
        state = "IDLE"
    elif node.used_cpus == node.cpus:
        state = "ALLOCATED"
    else:
        state = "MIXED"
    if node.state.startswith("drain"):
        state += "+DRAIN"
    if not node.responds:
        state += "+NOT_RESPONDING"
    used = {
        "cpu": node.used_cpus,
        "mem": node.used_megabytes and format_megabytes(node.used_megabytes),
        "gres/gpu": node.used_gpus,
    }
    return [
        f"NodeName={node.name} CoresPerSocket=1",
        f"CPUAlloc={node.used_cpus} CPUEfctv={node.cpus} CPUTot={node.cpus} "
        f"CPULoad={node.load or 0:.2f}",
        f"AvailableFeatures={node.features}",
        f"ActiveFeatures={node.features}",
        f"Gres={f'gpu:{node.gpus}' if node.gpus else NULL}",
        f"NodeAddr={node.address} NodeHostName={node.host} Version={node.version}",
        f"RealMemory={node.megabytes} AllocMem={node.used_megabytes} "
        f"FreeMem={node.megabytes - node.used_megabytes} Sockets={node.cpus} Boards=1",
        f"State={state} ThreadsPerCore=1",
        f"Partitions={','.join(node.partitions)} ",
        f"CfgTRES={_offered([node], with_count=False)}",
        f"AllocTRES={format_tres(used)}",
        *([f"Reason={node.reason}"] if node.reason else []),
    ]


def _offered(nodes: list[Node], *, with_count: bool) -> str:
    cpus = sum(node.cpus for node in nodes)
    amounts = {
        "cpu": cpus,
        "mem": cpus and format_megabytes(sum(node.megabytes for node in nodes)),
        "node": len(nodes) * with_count,
        "billing": cpus,
        "gres/gpu": sum(node.gpus for node in nodes),
    }
    return format_tres(amounts)


def _partitions(client: Client, wanted: str) -> list[Lines]:
    found = partitions(read_nodes(client))
    return [_describe_partition(name, found[name]) for name in found if wanted in ("", name)]


def _describe_partition(name: str, nodes: list[Node]) -> Lines:
    return [
        f"PartitionName={name}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if name == DEFAULT_PARTITION else 'NO'} QoS=N/A",
        "DefaultTime=NONE",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 MaxCPUsPerNode=UNLIMITED",
        f"Nodes={hostlist.compress(node.name for node in nodes) or NULL}",
        f"State=UP TotalCPUs={sum(node.cpus for node in nodes)} TotalNodes={len(nodes)}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={_offered(nodes, with_count=True) or NULL}",
    ]


def _reservations(client: Client, wanted: str) -> list[Lines]:
    return [_describe_reservation(x) for x in read_reservations(client) if wanted in ("", x.name)]


def _describe_reservation(each: Reservation) -> Lines:
    return [
        f"ReservationName={each.name} StartTime={format_time(each.start)} "
        f"EndTime={format_time(each.end)} Duration={format_duration(each.seconds, padded=True)}",
        f"Nodes={hostlist.compress(each.nodes)} NodeCnt={len(each.nodes)} CoreCnt={each.cpus}",
        f"TRES={format_tres({'cpu': each.cpus, 'gres/gpu': each.gpus})}",
        f"Users={each.user} State={each.state}",
    ]


_RECORDS: dict[str, Callable[[Client, str], list[Lines]]] = {
    "jobs": _jobs,
    "nodes": _nodes,
    "partitions": _partitions,
    "reservations": _reservations,
}
