"""Haizea's Lease Workload Format, which is XML. A document that declares an entity is refused."""

import re
from collections.abc import Iterator
from math import ceil
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from headway.model.limits import MAX_NODES, MAX_TRACE_NUMBER
from headway.model.resources import Needs, Offer
from headway.sim.traces import File, Kind, Malformed, Nodes, Record, Trace

_LINE = " line"
"""An attribute that no document can have, in which each element keeps its line."""

_CPU_SHARES = 100
_TIME = r"(?:([0-9]{1,5}):)?([0-9]{1,7}):([0-5]?[0-9]):([0-5]?[0-9](?:\.[0-9]+)?)"
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def read_lwf(text: str) -> Trace:
    root = _parse(text)
    trace = Trace()
    if root.tag != "lease-workload":
        _fail(root, f"it begins with <{root.tag}>, and LWF begins with <lease-workload>.")
    if (site := root.find("site")) is not None:
        for needs, count in _nodes(site):
            offer = Offer(cpus=needs.cpus, memory=needs.memory, resources=dict(needs.resources))
            trace.site += [offer] * count
    for number, request in enumerate(_child(root, "lease-requests").iter("lease-request"), 1):
        record = _record(request, number)
        if record.run <= 0:
            trace.dropped["no run time"] += 1
        elif record.kind is Kind.RESERVED and (record.start or 0) < record.submit:
            trace.dropped["reserved for before its arrival"] += 1
        else:
            trace.records.append(record)
    return trace


def _parse(text: str) -> Element:
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")

    def line() -> int:
        return parser.CurrentLineNumber + blank_lines

    def refuse_entity(name: str, *_: object) -> None:
        raise Malformed(line(), f"it declares the entity {name!r}. Headway expands none.")

    parser.StartElementHandler = lambda tag, given: builder.start(tag, given | {_LINE: str(line())})
    parser.EndElementHandler = builder.end
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise Malformed(error.lineno + blank_lines, f"it is not valid XML: {cause}.") from None
    return builder.close()


def _record(request: Element, number: int) -> Record:
    lease = _child(request, "lease")
    arrival = _time(request, "arrival")
    nodes = _nodes(lease)
    limit = _time(_child(lease, "duration"))
    real = request.find("realduration")
    deadline = lease.find("deadline")
    for start in lease.findall("start/*"):
        if start.tag not in ("exact", "now"):
            _fail(start, f"<start> holds <now>, <exact> or nothing, and not <{start.tag}>.")
    exact = lease.find("start/exact")
    if deadline is not None:
        kind = Kind.DEADLINE
    elif exact is not None:
        kind = Kind.RESERVED
    elif lease.find("start/now") is not None:
        kind = Kind.IMMEDIATE
    else:
        kind = Kind.BEST_EFFORT
    if (preemptible := _BOOLEANS.get(_attribute(lease, "preemptible").lower())) is None:
        _fail(lease, f"preemptible is true or false, and not {lease.get('preemptible')!r}.")
    return Record(
        id=lease.get("id", str(number)),
        user=lease.get("user", ""),
        submit=arrival,
        run=limit if real is None else min(_time(real), limit),
        limit=limit,
        cpus=sum(needs.cpus * count for needs, count in nodes),
        nodes=nodes,
        preemptible=preemptible,
        kind=kind,
        start=None if exact is None else _time(exact),
        deadline=None if deadline is None else _time(deadline),
        inputs=tuple(
            File(_attribute(image, "id"), _number(image, "size") << 20)
            for image in lease.findall("software/disk-image")
        ),
    )


def _nodes(parent: Element) -> Nodes:
    nodes = _child(parent, "nodes")
    sets = [(_needs(each), _number(each, "numnodes")) for each in nodes.findall("node-set")]
    if not 0 < sum(count for _, count in sets) <= MAX_NODES:
        _fail(nodes, f"<nodes> must have between 1 and {MAX_NODES:,} nodes.")
    return tuple((needs, count) for needs, count in sets if count)


def _needs(node_set: Element) -> Needs:
    """What each node of a set needs. A part of a core counts as a whole one."""
    amounts = {_attribute(res, "type"): sum(_amounts(res)) for res in node_set.findall("res")}
    if not (shares := amounts.pop("CPU", 0)):
        _fail(node_set, 'a node needs a <res type="CPU">.')
    memory = amounts.pop("Memory", 0) << 20
    named = tuple(sorted((name, amount) for name, amount in amounts.items() if amount))
    return Needs(cpus=ceil(shares / _CPU_SHARES), memory=memory, resources=named)


def _amounts(res: Element) -> Iterator[int]:
    return (_number(each, "amount") for each in res.findall("instance") or [res])


def _time(element: Element, name: str = "time") -> float:
    if not (match := re.fullmatch(_TIME, text := _attribute(element, name))):
        _fail(element, f"{text!r} is not a time of the form [D:]HH:MM:SS[.ff].")
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _number(element: Element, name: str) -> int:
    text = _attribute(element, name)
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) > MAX_TRACE_NUMBER >> 10:
        _fail(element, f"{name} cannot be {text!r}.")
    return int(text)


def _attribute(element: Element, name: str) -> str:
    if (text := element.get(name)) is None:
        _fail(element, f"<{element.tag}> has no {name}.")
    return text.strip()


def _child(parent: Element, tag: str) -> Element:
    if (child := parent.find(tag)) is None:
        _fail(parent, f"<{parent.tag}> has no <{tag}>.")
    return child


def _fail(element: Element, cause: str) -> NoReturn:
    raise Malformed(int(element.attrib[_LINE]), cause)
