"""The credential policies, over users and credentials that come and go in any order."""

import json
from itertools import pairwise
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.core.pilots.credentials import CREDENTIAL_POLICIES, Situation


def some(letters):
    return st.lists(st.sampled_from(letters), unique=True).map(tuple)


HISTORIES = st.lists(st.tuples(some("abcd"), some("uvwxy"), some("abcd")), max_size=12)
seeded = settings(derandomize=True, max_examples=150, deadline=None)


class Step(NamedTuple):
    credentials: tuple
    users: tuple
    busy: frozenset
    in_use: dict


def follow(policy, history):
    """Only a credential that was in use can have pilots. Memory passes through JSON."""
    steps, memory, last = [], {}, set()
    for credentials, users, lingering in history:
        busy = frozenset(last.intersection(lingering))
        in_use, memory = CREDENTIAL_POLICIES[policy](Situation(credentials, users, busy, memory))
        memory, last = json.loads(json.dumps(memory)), {*busy, *in_use}
        steps.append(Step(credentials, users, busy, in_use))
    return steps


def visits(policy, *users, credentials="abc"):
    history = [(tuple(credentials), tuple(each), ()) for each in users]
    return [step.in_use for step in follow(policy, history)]


@pytest.mark.parametrize("policy", CREDENTIAL_POLICIES)
@seeded
@given(HISTORIES)
def test_as_many_valid_credentials_are_in_use_as_the_policy_says(policy, history):
    for step in follow(policy, history):
        names, count = step.credentials, len(step.users)
        assert step.in_use.keys() <= set(names)
        if policy == "rotate":
            assert len(step.in_use) == min(count, len(names))
        elif policy != "per-user":
            assert (*step.in_use,) == names[: {"first": 1, "all": None}.get(policy, count)]


@pytest.mark.parametrize("policy", ["rotate", "per-user"])
@seeded
@given(HISTORIES, some("abcd"), some("uvwxy"), st.randoms())
def test_reordering_or_adding_credentials_takes_none_away(policy, history, names, users, chance):
    others = (*chance.sample([*names, "e"], len(names) + 1),)

    *_, before, after = follow(policy, [*history, (names, users, ()), (others, users, ())])

    assert before.in_use.items() <= after.in_use.items()


def test_the_window_moves_round_the_list():
    windows = visits("rotate", "u", "uv", "v", "vw", "w", "wx", "wxyz", "", "u")

    assert ["".join(x) for x in windows] == ["a", "ab", "b", "bc", "c", "ca", "cab", "", "c"]


@seeded
@given(HISTORIES)
def test_per_user_takes_no_credential_from_a_user_or_a_pilot_and_leaves_none_idle(history):
    steps, holders = follow("per-user", history), {}
    for step in steps:
        served = [*step.in_use.values()]
        assert len(set(served)) == len(served)
        assert set(served) <= set(step.users)
        assert all(holders[name] == step.in_use[name] for name in step.busy & step.in_use.keys())
        if len(served) < len(step.users):
            assert set(step.credentials) <= step.busy | step.in_use.keys()
        holders |= step.in_use
    for before, after in pairwise(steps):
        for name, user in before.in_use.items():
            if name in after.credentials and user in after.users:
                assert after.in_use[name] == user


def test_per_user_keeps_a_credential_from_visit_to_visit_and_recycles_the_oldest():
    chosen = visits("per-user", "u", "v", "w", "u", "x", "vu")

    assert chosen == [
        {"a": "u"},
        {"b": "v"},
        {"c": "w"},
        {"a": "u"},
        {"b": "x"},
        {"a": "u", "c": "v"},
    ]
