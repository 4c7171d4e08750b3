"""Lists of hosts, such as `n[1-3,7],login`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

_MAX_HOSTS = 1 << 17


def expand(text: str) -> list[str]:
    """Raises ValueError for what is no list of hosts."""
    parts = re.split(r"[,\s]+(?![^\[]*\])", text)
    hosts = list(islice((host for part in parts if part for host in _expand(part)), _MAX_HOSTS + 1))
    if len(hosts) > _MAX_HOSTS:
        raise ValueError(text)
    return hosts


def compress(hosts: Iterable[str]) -> str:
    """Join neighbours that differ only in their last digits. The order is kept."""
    parts = []
    for (prefix, numbered), same in groupby(hosts, _kind):
        names = list(same)
        if numbered and len(names) > 1:
            parts.append(f"{prefix}[{_ranges([name[len(prefix) :] for name in names])}]")
        else:
            parts += names
    return ",".join(parts)


def _expand(name: str) -> Iterator[str]:
    if "[" not in name and "]" not in name:
        yield name
        return
    match = re.fullmatch(r"([^\[\]]*)\[([^\[\]]+)\](.*)", name)
    if not match:
        raise ValueError(name)
    for run in match[2].split(","):
        ends = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", run)
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise ValueError(name)
        for number in range(int(ends[1]), int(ends[2] or ends[1]) + 1):
            for rest in _expand(match[3]):
                yield f"{match[1]}{number:0{len(ends[1])}}{rest}"


def _kind(host: str) -> tuple[str, bool]:
    prefix = host.rstrip("0123456789")
    is_address = host.replace(".", "").isdigit() or ":" in host
    return prefix, prefix != host and not is_address


def _ranges(numbers: list[str]) -> str:
    runs: list[tuple[str, str]] = []
    for number in numbers:
        if runs and number == f"{int(runs[-1][1]) + 1:0{len(runs[-1][0])}}":
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
