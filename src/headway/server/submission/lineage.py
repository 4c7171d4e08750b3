"""Showing in a few steps that one job waits for another, however many lie between them.

Each job's *parent* is the dependency with the longest chain behind it. A job also has a *jump* to
an ancestor further up that chain. The jumps have lengths 1, 1, 3, 1, 1, 3, 7 and so on, as in a
skew-binary list, so any ancestor is reached in a logarithmic number of steps.
"""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from headway.core.queries import Job

_MOST_LINKS = 200_000
_MOST_SIDE_STEPS = 32


class _Link(NamedTuple):
    """The first job of a chain is its own parent and jump."""

    depth: int
    parent: int
    jump: int


class Lineage:
    def __init__(self) -> None:
        self._links: dict[int, _Link] = {}

    def surely_awaited(
        self, jobs: Mapping[int, Job], dependencies: Collection[int], candidates: Iterable[int]
    ) -> set[int]:
        """Those of some unfinished jobs that a job with these dependencies is shown to wait for.

        It finds all on the longest chain, and those that are a few steps to the side of it.
        """
        direct = set(dependencies)
        if len(self._links) > _MOST_LINKS:
            self._links.clear()
        self._link_all(jobs, direct)
        last = self._deepest(direct)

        def is_awaited(candidate: int) -> bool:
            unseen = deque([jobs[candidate]])
            for _ in range(_MOST_SIDE_STEPS):
                job = unseen.popleft()
                if job.id in direct or (last and self._is_behind(job.id, last)):
                    return True
                unseen += islice(job.dependants.values(), _MOST_SIDE_STEPS)
                if not unseen:
                    break
            return False

        return {id for id in candidates if id in jobs and not jobs[id].finished and is_awaited(id)}

    def _link_all(self, jobs: Mapping[int, Job], ids: Iterable[int]) -> None:
        """Link these jobs and all that they wait for, as far as they are unfinished."""
        new: dict[int, list[int]] = {}
        unseen = list(ids)
        while unseen:
            id = unseen.pop()
            if id not in new and id not in self._links and id in jobs and not jobs[id].finished:
                new[id] = jobs[id].spec.dependencies
                unseen += new[id]
        for id in sorted(new):  # A job depends only on older ones.
            parent = self._deepest(new[id])
            self._links[id] = self._link_after(parent) if parent else _Link(0, id, id)

    def _deepest(self, ids: Iterable[int]) -> int | None:
        linked = (id for id in ids if id in self._links)
        return max(linked, key=lambda id: self._links[id].depth, default=None)

    def _link_after(self, parent: int) -> _Link:
        first = self._links[parent]
        second = self._links[first.jump]
        third = self._links[second.jump]
        are_equally_long = first.depth - second.depth == second.depth - third.depth
        return _Link(first.depth + 1, parent, second.jump if are_equally_long else parent)

    def _is_behind(self, ancestor: int, id: int) -> bool:
        while id > ancestor and (link := self._links[id]).depth:
            id = link.jump if link.jump >= ancestor else link.parent
        return id == ancestor
