"""The options of sbatch, and those that srun shares. Each is honoured, a label, or refused."""

from collections.abc import Sequence

from headway_slurm.getopt import Option, Takes, flag


def label(name: str, letter: str = "", takes: Takes = Takes.VALUE) -> Option:
    return Option(name, letter, takes, label=True)


def refused(name: str, cause: str, letter: str = "", takes: Takes = Takes.VALUE) -> Option:
    return Option(name, letter, takes, refusal=cause)


HETEROGENEOUS = "all nodes of a job hold the same. Submit each part as a job of its own"

_NO_BURST_BUFFERS = "it has no burst buffers. Copy the files in the script"
_NO_CONTAINERS = "it starts no containers. Call the container's runtime in the script"
_NO_SOCKETS = "it does not know a worker's sockets. Use --gpus-per-node"
_OWN_ACCOUNT = "a job runs under the account of the user who submits it"

# The aliases are older spellings, which scripts still have.
SHARED = (
    Option("begin", "b"),
    Option("chdir", "D", aliases=("workdir",)),
    Option("constraint", "C"),
    Option("cpus-per-gpu"),
    Option("cpus-per-task", "c", aliases=("cpus",)),
    Option("deadline"),
    Option("dependency", "d"),
    Option("distribution", "m"),
    Option("error", "e"),
    Option("exclude", "x"),
    Option("exclusive", takes=Takes.OPTIONAL),
    Option("export"),
    Option("gpu-bind"),
    Option("gpus", "G"),
    Option("gpus-per-node"),
    Option("gpus-per-task"),
    Option("gres"),
    flag("help", "h"),
    flag("hold", "H"),
    Option("input", "i"),
    Option("job-name", "J"),
    Option("licenses", "L"),
    Option("mail-type"),
    Option("mem"),
    Option("mem-per-cpu"),
    Option("mem-per-gpu"),
    Option("mincpus"),
    Option("nice", takes=Takes.OPTIONAL),
    Option("nodefile", "F"),
    Option("nodelist", "w"),
    Option("nodes", "N"),
    Option("ntasks", "n"),
    Option("ntasks-per-gpu"),
    Option("ntasks-per-node", aliases=("tasks-per-node",)),
    Option("open-mode"),
    Option("output", "o"),
    flag("overcommit", "O"),
    Option("partition", "p"),
    Option("prefer"),
    Option("priority"),
    Option("propagate", takes=Takes.OPTIONAL),
    flag("quiet", "Q"),
    Option("reservation"),
    Option("signal"),
    flag("test-only"),
    Option("time", "t"),
    Option("tres-per-task"),
    flag("usage"),
    flag("version", "V"),
    label("account", "A"),
    label("acctg-freq"),
    label("cluster-constraint"),
    Option("clusters", "M", aliases=("cluster",), label=True),
    label("comment"),
    label("contiguous", takes=Takes.NOTHING),
    label("core-spec", "S"),
    label("cores-per-socket"),
    label("cpu-freq"),
    label("delay-boot"),
    label("extra"),
    label("extra-node-info", "B"),
    label("gpu-freq"),
    label("gres-flags"),
    label("hint"),
    label("mail-user"),
    label("mcs-label"),
    label("mem-bind"),
    label("network"),
    label("no-kill", "k", Takes.OPTIONAL),
    label("ntasks-per-core"),
    label("ntasks-per-socket"),
    Option("oversubscribe", "s", Takes.NOTHING, ("share",), label=True),
    label("power"),
    label("profile"),
    label("qos", "q"),
    label("sockets-per-node"),
    label("spread-job", takes=Takes.NOTHING),
    label("switches"),
    label("thread-spec"),
    label("threads-per-core"),
    label("time-min"),
    label("tmp"),
    label("use-min-nodes", takes=Takes.NOTHING),
    label("verbose", "v", Takes.NOTHING),
    label("wckey"),
    refused("bb", _NO_BURST_BUFFERS),
    refused("bbf", _NO_BURST_BUFFERS),
    refused("container", _NO_CONTAINERS),
    refused("container-id", _NO_CONTAINERS),
    refused("container-image", _NO_CONTAINERS),
    refused("gid", _OWN_ACCOUNT),
    refused("gpus-per-socket", _NO_SOCKETS),
    refused("reboot", "it does not reboot workers", takes=Takes.NOTHING),
    refused("uid", _OWN_ACCOUNT),
)

SBATCH = (
    *SHARED,
    Option("array", "a"),
    Option("export-file"),
    flag("ignore-pbs"),
    flag("no-requeue"),
    flag("parsable"),
    flag("requeue"),
    flag("wait", "W"),
    Option("wrap"),
    label("get-user-env", takes=Takes.OPTIONAL),
    label("kill-on-invalid-dep"),
    label("oom-kill-step", takes=Takes.OPTIONAL),
    label("segment"),
    label("stepmgr", takes=Takes.NOTHING),
    label("wait-all-nodes"),
    refused("batch", "the script runs on the job's first node. Use --constraint"),
)

_LIKE_THEIR_OPTIONS = (
    "account acctg-freq batch clusters constraint container core-spec cpus-per-gpu delay-boot "
    "distribution error exclusive export get-user-env gpu-bind gpu-freq gpus gpus-per-node "
    "gpus-per-task gres gres-flags hint ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu "
    "network no-kill no-requeue open-mode output overcommit partition power profile qos requeue "
    "reservation signal spread-job thread-spec threads-per-core tres-per-task use-min-nodes wait "
    "wait-all-nodes wckey"
)

SBATCH_VARIABLES = {
    **{f"SBATCH_{x.upper().replace('-', '_')}": x for x in _LIKE_THEIR_OPTIONS.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
}
"""The input variables of sbatch, and the option that each stands for."""


def describe(usage: str, table: Sequence[Option]) -> str:
    """The text of `--help`."""
    from textwrap import fill

    groups = {
        "As in Slurm": [x for x in table if not (x.label or x.refusal)],
        "Accepted, and only labels": [x for x in table if x.label],
        "Refused": [x for x in table if x.refusal],
    }
    paragraphs = [f"Usage: {usage}", "This is Headway's front. docs/slurm.md has the differences."]
    for title, options in groups.items():
        names = ", ".join(_spelling(option) for option in sorted(options, key=lambda x: x.name))
        lines = fill(names, 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        if options:
            paragraphs.append(f"{title}:\n{lines}")
    return "\n\n".join(paragraphs)


def _spelling(option: Option) -> str:
    return f"-{option.letter}/--{option.name}" if option.letter else f"--{option.name}"
