"""Showing from its axes alone that no two tasks of a grid write to one path.

That is so if a path can be read back into its values, and those into their task. Where this
cannot be shown, `collisions` works out the path of every task.
"""

import os
from collections.abc import Sequence
from itertools import combinations, pairwise

from headway.model.grids import GridRows
from headway.model.templates import INDEX_COLUMN, Placeholder, Template


def all_differ(templates: Sequence[Template], rows: GridRows) -> bool:
    return all(_tells_apart(template, rows) for template in templates) and all(
        _never_meet(one, other) for one, other in combinations(templates, 2)
    )


def all_differ_by_index(templates: Sequence[Template]) -> bool:
    """The same for an array. The `stem` and the `name` of an index are that index."""
    return all(map(_has_whole_index, templates)) and all(
        _never_meet(one, other) for one, other in combinations(templates, 2)
    )


def _has_whole_index(template: Template) -> bool:
    text, modifiers = template.text.removeprefix(b"./"), {x.modifier for x in template.placeholders}
    is_plain = os.path.normpath(text) == text and b".." not in text
    return is_plain and bool(modifiers) and b"dir" not in modifiers


def _tells_apart(template: Template, rows: GridRows) -> bool:
    text = template.text.removeprefix(b"./")
    if os.path.normpath(text) != text or b".." in text:
        return False
    values: dict[Placeholder, list[bytes]] = {}
    for factor in rows.factors:
        own = {
            placeholder: [placeholder.value(0, rows[position]) for position in factor.positions]
            for placeholder in template.placeholders
            if placeholder.column in factor.columns
        }
        distinct = set(zip(*own.values(), strict=True))
        if factor.size > 1 and len(distinct) < factor.size and not template.has_index:
            return False
        values |= own
    if not all(_is_plain_path(value) for each in values.values() for value in each):
        return False
    if any(x.column == INDEX_COLUMN and x.modifier for x in template.placeholders):
        return False
    return all(
        _ends_a_number(after) if x.column == INDEX_COLUMN else _ends_each(after, values[x])
        for x, after in zip(template.placeholders[:-1], template.literals[1:-1], strict=True)
    )


def _is_plain_path(value: bytes) -> bool:
    """Whether it stays as it is when a path that has it is normalised."""
    return not any(part in (b"", b".", b"..") for part in value.split(b"/"))


def _ends_a_number(after: bytes) -> bool:
    return bool(after) and not after[:1].isdigit()


def _ends_each(after: bytes, values: list[bytes]) -> bool:
    """Whether no value, with the text after it, is the beginning of another."""
    ordered = sorted({value + after for value in values})
    return not any(later.startswith(earlier) for earlier, later in pairwise(ordered))


def _never_meet(one: Template, other: Template) -> bool:
    """Whether one task's path by one template is sure not to be another task's by the other."""
    if one.text == other.text:
        return True
    if _diverge(one.literals[-1][::-1], other.literals[-1][::-1]):
        return True
    starts = [template.literals[0].removeprefix(b"./") for template in (one, other)]
    return os.path.isabs(starts[0]) == os.path.isabs(starts[1]) and _diverge(*starts)


def _diverge(one: bytes, other: bytes) -> bool:
    return not (one.startswith(other) or other.startswith(one))
