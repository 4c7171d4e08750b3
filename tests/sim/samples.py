"""Small traces in each format."""

import json


def swf(*jobs, header="; MaxProcs: 4\n"):
    """A job is its submit time, run time, CPUs and limit."""
    lines = (
        f"{id} {submit} -1 {run} {cpus} -1 -1 -1 {limit} -1 1 7 -1 -1 -1 -1 -1 -1\n"
        for id, (submit, run, cpus, limit) in enumerate(jobs, 1)
    )
    return header + "".join(lines)


def nodes(count, cpus=1, memory=1024):
    resources = f'<res type="CPU" amount="{cpus * 100}"/><res type="Memory" amount="{memory}"/>'
    return f'<node-set numnodes="{count}">{resources}</node-set>'


def lease(id, sets, duration, arrival="0:00:00", start="", more="", preemptible="true"):
    return (
        f'<lease-request arrival="{arrival}"><lease id="{id}" preemptible="{preemptible}">'
        f'<nodes>{sets}</nodes><start>{start}</start><duration time="{duration}"/>{more}'
        "</lease></lease-request>\n"
    )


def lwf(site, *leases):
    return (
        f'<?xml version="1.0"?>\n<lease-workload>\n<site><nodes>{site}</nodes></site>\n'
        f"<lease-requests>\n{''.join(leases)}</lease-requests>\n</lease-workload>\n"
    )


SACCT = """\
JobID|JobName|User|Submit|Start|End|Elapsed|Timelimit|NCPUS|State
10_1|a|b|ann|2026-01-05T09:00:00|2026-01-05T09:00:00|2026-01-05T10:00:00|01:00:00|1-00:00:00|4|COMPLETED
10_1.batch|batch||2026-01-05T09:00:00|2026-01-05T09:00:00|2026-01-05T10:00:00|01:00:00||4|COMPLETED
11|c|bob|2026-01-05T09:10:00|2026-01-05T09:30:00|2026-01-05T09:30:30|00:30|UNLIMITED|2|FAILED
12|d|bob|2026-01-05T09:20:00|None|2026-01-05T09:21:00|00:00:00|10:00|2|CANCELLED by 5
13|e|bob|2026-01-05T09:20:00|2026-01-05T09:40:00|Unknown|00:20:00|01:00:00|2|RUNNING
"""


def sacct_with_gpus(*jobs):
    """A job is its hour of submission, its hour of start, and its AllocTRES. Each takes an hour."""
    day = "2026-01-05T"
    return "JobID|Partition|Submit|Start|Elapsed|Timelimit|NCPUS|AllocTRES\n" + "".join(
        f"{id}|gpu|{day}{submit:02}:00|{day}{start:02}:00|01:00:00|02:00:00|{tres[4]}|{tres}\n"
        for id, (submit, start, tres) in enumerate(jobs, 1)
    )


def workflow(*tasks, **sizes):
    """A task is its id, run time, inputs, outputs and parents, the last three as words."""
    ids = [
        {"id": id, "inputFiles": i.split(), "outputFiles": o.split(), "parents": parents.split()}
        for id, _, i, o, parents in tasks
    ]
    runs = [
        {"id": id, "runtimeInSeconds": run, "command": {"program": id[0]}} for id, run, *_ in tasks
    ]
    files = [{"id": id, "sizeInBytes": size} for id, size in sizes.items()]
    parts = {"specification": {"tasks": ids, "files": files}, "execution": {"tasks": runs}}
    return json.dumps({"name": "flow", "workflow": parts}, indent=1)
