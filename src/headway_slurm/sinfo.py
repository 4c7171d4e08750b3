"""sinfo: lists partitions and nodes, with one line for the nodes that look alike."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from headway import Client
from headway_slurm import CLUSTER_NAME, DEFAULT_PARTITION, hostlist, query_options, selection
from headway_slurm.columns import Field, Fields, Layout, print_table
from headway_slurm.errors import SlurmError
from headway_slurm.getopt import Option, flag
from headway_slurm.nodes import STATES, Node, natural, partitions, read_nodes, read_reservations
from headway_slurm.times import format_time
from headway_slurm.units import format_duration

OPTIONS = (
    *query_options.COMMON,
    flag("all", "a"),
    flag("dead", "d"),
    flag("exact", "e"),
    Option("format", "o"),
    Option("Format", "O"),
    flag("help"),
    flag("helpformat", "", "helpFormat"),
    flag("hide"),
    Option("iterate", "i"),
    flag("list-reasons", "R"),
    flag("long", "l"),
    flag("noconvert"),
    flag("Node", "N"),
    Option("nodes", "n"),
    flag("noheader", "h"),
    Option("partition", "p", aliases=("partitions",)),
    flag("reservation", "T"),
    flag("responding", "r"),
    Option("sort", "S"),
    Option("states", "t"),
    flag("summarize", "s"),
)

_VARIABLES = {"SINFO_FORMAT": "format", "SINFO_PARTITION": "partition", "SINFO_SORT": "sort"}

_OTHER_STATES = (
    *("unknown", "future", "reserved", "resv", "perfctrs", "cloud", "completing", "comp", "fail"),
    *("powering_down", "powered_down", "power_down", "powering_up", "maint", "reboot", "planned"),
)
"""A filter may name these, and no node is ever in one."""


class Group(NamedTuple):
    """The nodes of one line. A partition without any still has a line."""

    partition: str
    nodes: list[Node]


def main(arguments: list[str]) -> int:
    parsed = query_options.read(arguments, OPTIONS)
    options = parsed.last()
    if "Format" not in options:
        options = query_options.from_environment(_VARIABLES) | options
    if query_options.print_help("sinfo [OPTIONS]", OPTIONS, options):
        return 0
    if "helpformat" in options:
        print(_FIELDS.describe())
        return 0
    show = _show_reservations if "reservation" in options else _show_nodes
    client = Client()
    query_options.repeat(lambda: show(client, options), options)
    return 0


def _show_nodes(client: Client, options: Mapping[str, str]) -> None:
    is_wanted = _node_filter(options)
    found = partitions(read_nodes(client))
    if "partition" in options:
        found = {x: found[x] for x in found if x in selection.split(options["partition"])}
    found = {name: list(filter(is_wanted, nodes)) for name, nodes in found.items()}
    layout = _layout(options, found)
    groups = _groups(found, layout, options)
    if "Node" in options:
        _FIELDS.sort(groups, "N")
    # `#P` is the order in which partitions are configured, which the groups are in already.
    _FIELDS.sort(groups, options.get("sort", "").replace("#P", ""))
    print_table(layout, groups, header="noheader" not in options)


def _node_filter(options: Mapping[str, str]) -> Callable[[Node], bool]:
    tests: list[Callable[[Node], bool]] = []
    if "nodes" in options:
        names = set(selection.parse_nodes(options["nodes"]))
        tests.append(lambda node: node.name in names or node.host in names)
    if "dead" in options:
        tests.append(lambda node: not node.responds)
    if "responding" in options:
        tests.append(lambda node: node.responds)
    if "list-reasons" in options:
        tests.append(lambda node: bool(node.reason))
    if options.get("states", "all").lower() != "all":
        states = [_state_filter(name) for name in selection.split(options["states"])]
        tests.append(lambda node: any(is_in(node) for is_in in states))
    return lambda node: all(test(node) for test in tests)


def _state_filter(given: str) -> Callable[[Node], bool]:
    name = given.lower()
    if name == "no_respond":
        return lambda node: not node.responds
    if name == "drain":
        return lambda node: node.state in ("drained", "draining")
    if name not in (*STATES, *STATES.values(), *_OTHER_STATES):
        raise SlurmError(
            f'Bad state string: "{given}"\nvalid states: {",".join(STATES)},drain,no_respond'
        )
    return lambda node: name in (node.state, STATES[node.state])


def _layout(options: Mapping[str, str], found: Mapping[str, list[Node]]) -> Layout[Group]:
    if "Format" in options:
        return _FIELDS.long_format(options["Format"])
    if "format" in options:
        return _FIELDS.short_format(options["format"])
    is_long = "long" in options
    partition = max([9, *(len(name) + 1 for name in found)])
    node = max([8, *(len(node.name) for nodes in found.values() for node in nodes)]) + 1
    if "summarize" in options:
        text = f"%{partition}P %.5a %.10l %.16F %N"
    elif "Node" in options:
        details = "%.11T %4c %.8z %.6m %.8d %.6w %.8f %20E" if is_long else "%6t"
        text = f"%{node}N %.6D %.{partition}P {details}"
    elif "list-reasons" in options:
        text = "%20E %12U %19H %6t %N" if is_long else "%20E %9u %19H %N"
    else:
        details = "%.10s %.4r %.8h %.10g %.6D %.11T" if is_long else "%.6D %.6t"
        text = f"%{partition}P %.5a %.10l {details} %N"
    return _FIELDS.short_format(text)


def _groups(
    found: Mapping[str, list[Node]], layout: Layout[Group], options: Mapping[str, str]
) -> list[Group]:
    """Nodes share a line if they agree in every field that is shown and cannot be summed up."""
    shown = [column.field for column in layout.columns]
    summed = _SUMS if "exact" in options else _SUMS | _RANGES
    telling = [field for field in shown if field not in summed]
    by_partition = any(field.header == "PARTITION" for field in shown)
    shows_empty = by_partition and not options.keys() & {"Node", "list-reasons"}
    groups: dict[object, tuple[str, dict[str, Node]]] = {}
    for name, nodes in found.items():
        if not nodes and shows_empty:
            groups[name] = (name, {})
        for node in sorted(nodes, key=_state_order):
            key: object = tuple(field.text(Group(name, [node])) for field in telling)
            if "Node" in options:
                key = (name, node.name)
            groups.setdefault(key, (name, {}))[1][node.name] = node
    return [
        Group(name, sorted(nodes.values(), key=lambda node: natural(node.name)))
        for name, nodes in groups.values()
    ]


def _show_reservations(client: Client, options: Mapping[str, str]) -> None:
    reservations = read_reservations(client)
    if not reservations:
        print("No reservations in the system")
        return
    width = max(9, *(len(each.name) for each in reservations))
    line = f"{{:{width}}}  {{:>8}}  {{:>19}}  {{:>19}}  {{:>11}}  {{}}".format
    if "noheader" not in options:
        print(line("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"))
    for each in reservations:
        times = format_time(each.start), format_time(each.end)
        duration = format_duration(each.seconds, padded=True)
        print(line(each.name, each.state, *times, duration, hostlist.compress(each.nodes)))


def _state_order(node: Node) -> int:
    return list(STATES).index(node.state)


def _shared(text: Callable[[Node], object], empty: str = "n/a") -> Callable[[Group], object]:
    """A field in which all of a group's nodes agree."""
    return lambda group: text(group.nodes[0]) if group.nodes else empty


def _state(letter: str, names: str, word: Callable[[str], str]) -> Field[Group]:
    def text(node: Node) -> str:
        return word(node.state) + ("" if node.responds else "*")

    def key(group: Group) -> int:
        return -max(map(_state_order, group.nodes), default=len(STATES))

    return Field(letter, names, "STATE", _shared(text), key)


def _least(
    letter: str, names: str, header: str, amount: Callable[[Node], int], suffix: str = ""
) -> Field[Group]:
    """The least that its nodes have, with `+` if some have more."""

    def key(group: Group) -> int:
        return min(map(amount, group.nodes), default=0)

    def text(group: Group) -> str:
        more = any(amount(node) > key(group) for node in group.nodes)
        return f"{key(group)}{'+' * more}{suffix}"

    return Field(letter, names, header, text, key)


def _span(values: list[float], style: str) -> str:
    if not values:
        return "N/A"
    low, high = format(min(values), style), format(max(values), style)
    return low if low == high else f"{low}-{high}"


def _node_counts(group: Group) -> list[int]:
    """Allocated, idle, other and total."""
    allocated = sum(node.state in ("allocated", "mixed", "draining") for node in group.nodes)
    idle = sum(node.state == "idle" for node in group.nodes)
    return [allocated, idle, len(group.nodes) - allocated - idle, len(group.nodes)]


def _cpu_counts(group: Group) -> list[int]:
    allocated = sum(node.used_cpus for node in group.nodes)
    idle = sum(node.cpus - node.used_cpus for node in group.nodes if not node.reason)
    total = sum(node.cpus for node in group.nodes)
    return [allocated, idle, total - allocated - idle, total]


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))


def _gres(node: Node, count: int) -> str:
    return f"gpu:{count}" if node.gpus else "(null)"


def _since(node: Node) -> str:
    return format_time(node.since) if node.since else "Unknown"


_SUMS: set[Field[Group]] = {
    Field("A", "nodeai", "NODES(A/I)", lambda x: _slashed(_node_counts(x)[:2])),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", lambda x: _slashed(_cpu_counts(x))),
    Field("D", "nodes", "NODES", lambda x: len(x.nodes)),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda x: _slashed(_node_counts(x))),
    Field(
        "N",
        "nodelist",
        "NODELIST",
        lambda x: hostlist.compress(node.name for node in x.nodes),
        lambda x: [natural(node.name) for node in x.nodes],
    ),
}
_RANGES: set[Field[Group]] = {
    _least("c", "cpus", "CPUS", lambda node: node.cpus),
    _least("m", "memory", "MEMORY", lambda node: node.megabytes),
    # Each CPU counts as a socket, as it does for a node that Slurm knows by its CPUs alone.
    _least("z", "socketcorethread", "S:C:T", lambda node: node.cpus, ":1:1"),
    Field(
        "e",
        "freemem",
        "FREE_MEM",
        lambda x: _span([node.megabytes - node.used_megabytes for node in x.nodes], "d"),
    ),
    Field("O", "cpusload", "CPU_LOAD", lambda x: _span([n.load or 0 for n in x.nodes], ".2f")),
}
_OF_NODES: list[Field[Group]] = [
    Field("b", "features_act", "ACTIVE_FEATURES", _shared(lambda x: x.features)),
    Field("f", "features", "AVAIL_FEATURES", _shared(lambda x: x.features)),
    Field("n", "nodehost", "HOSTNAMES", _shared(lambda x: x.host)),
    Field("o", "nodeaddr", "NODE_ADDR", _shared(lambda x: x.address)),
    _state("t", "statecompact", STATES.__getitem__),
    Field("v", "version", "VERSION", _shared(lambda x: x.version)),
    Field("E", "reason", "REASON", _shared(lambda x: x.reason or "none", "none")),
    Field("G", "gres", "GRES", _shared(lambda x: _gres(x, x.gpus), "(null)")),
    Field("H", "timestamp", "TIMESTAMP", _shared(_since, "Unknown")),
    Field("P", "partition", "PARTITION", lambda x: x.partition + "*" * _is_default(x)),
    Field("R", "partitionname", "PARTITION", lambda x: x.partition),
    _state("T", "statelong", str),
    Field("", "allocmem", "ALLOCMEM", _shared(lambda x: x.used_megabytes, "0")),
    Field("", "gresused", "GRES_USED", _shared(lambda x: _gres(x, x.used_gpus), "(null)")),
]
_FIXED = (
    ("a", "available", "AVAIL", "up"),
    ("d", "disk", "TMP_DISK", "0"),
    ("g", "groups", "GROUPS", "all"),
    ("h", "oversubscribe", "OVERSUBSCRIBE", "NO"),
    ("l", "time", "TIMELIMIT", "infinite"),
    ("r", "root", "ROOT", "no"),
    ("s", "size", "JOB_SIZE", "1-infinite"),
    ("u", "user", "USER", "Unknown"),
    ("w", "weight", "WEIGHT", "1"),
    ("B", "maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    ("L", "defaulttime", "DEFAULTTIME", "n/a"),
    ("U", "userlong", "USER", "Unknown"),
    ("V", "cluster", "CLUSTER", CLUSTER_NAME),
)
"""What Headway has no setting for, with the value that Slurm shows where that is not set."""


def _is_default(group: Group) -> bool:
    return group.partition == DEFAULT_PARTITION


def _fixed(letter: str, names: str, header: str, text: str) -> Field[Group]:
    return Field(letter, names, header, lambda _: text)


_FIELDS = Fields(
    "node",
    sorted([*_SUMS, *_RANGES, *_OF_NODES, *(_fixed(*x) for x in _FIXED)], key=lambda x: x.names),
)
