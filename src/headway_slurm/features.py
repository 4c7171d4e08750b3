"""The expressions of `--constraint` and `--prefer`, whose features are workers' labels."""

import re
from itertools import product

from headway_slurm.machines import Target

_MAX_ALTERNATIVES = 1000


def alternatives(expression: str) -> list[Target]:
    """The sets of features of which any one satisfies it. Raises ValueError for bad text.

    As in Slurm, `&` and `|` are taken from left to right, and a comma is `&`.
    """
    tokens = re.findall(r"[^&,|()\[\]\s]+|\S", expression)[::-1]
    found = _expression(tokens)
    if tokens:
        raise ValueError(expression)
    return found


def both(first: list[Target], second: list[Target]) -> list[Target]:
    return list(dict.fromkeys(one | other for one, other in product(first, second)))


def _expression(tokens: list[str]) -> list[Target]:
    found = _term(tokens)
    while tokens and tokens[-1] in "&,|":
        is_either = tokens.pop() == "|"
        found = found + _term(tokens) if is_either else both(found, _term(tokens))
        if len(found) > _MAX_ALTERNATIVES:
            raise ValueError("too many alternatives")
    return found


def _term(tokens: list[str]) -> list[Target]:
    token = tokens.pop() if tokens else "&"
    if token in "&,|)]":
        raise ValueError(token)
    if token not in "([":
        return [frozenset([token])]
    found = _expression(tokens)
    if not tokens or token + tokens.pop() not in ("()", "[]"):
        raise ValueError(token)
    return found
