"""A task's values, its result and the versions of its scripts, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from headway.cli.output import plain
from headway.model.cells import as_text, flattened
from headway.model.task_values import label

_SHORT_DIGEST = 8
_NAME_WIDTH = 24


def task_name(job: int, index: int, values: Mapping[str, str]) -> str:
    """Write `Task 7.3 (lr=0.1 seed=2)`."""
    return f"Task {job}.{index} ({label(values)})" if values else f"Task {job}.{index}"


def short_digest(digest: str) -> str:
    return digest[:_SHORT_DIGEST]


def scripts_field(scripts: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({short_digest(digest)})" for name, digest in scripts.items())


def pair_lines(title: str, pairs: Mapping[str, Any] | None) -> Iterator[str]:
    """A field of `show` with a line for each value, or each key of a result, and none cut short."""
    texts = {plain(name): plain(as_text(value)) for name, value in flattened(pairs or {}).items()}
    width = min(max(map(len, texts), default=0), _NAME_WIDTH)
    for name, text in texts.items():
        yield f"  {title:<8} {name:<{width}} = {text}"
        title = ""
