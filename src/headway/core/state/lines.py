"""One user's waiting jobs in order, in a B-tree whose branches know their jobs' least demands.

A pass skips each branch whose least demands could not start, so its cost grows with the logarithm
of the number of jobs that wait.
"""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from headway.core.state.demands import NO_DEMANDS, Demand, Demands, Kind, least_of
from headway.core.state.job import Job

MAX_CHILDREN = 16

_POSITION = attrgetter("position")


class Position(NamedTuple):
    """What sorts a line."""

    negated_priority: float
    cost: float
    id: int


class Node:
    """A job, or a branch with children. A branch's children are all jobs or all branches."""

    __slots__ = ("_greatest_cost", "children", "demands", "job", "parent", "position")

    def __init__(self, position: Position, job: Job | None = None) -> None:
        self.position = position
        """For a branch, where it begins. That of a first child is never looked at."""
        self.job = job
        self.parent: Node | None = None
        self.children: list[Node] = []
        self.demands = NO_DEMANDS
        self._greatest_cost: tuple[float, int] | None = None

    @property
    def greatest_cost(self) -> tuple[float, int]:
        """The cost and id of whichever of its jobs would let most jobs of others go first."""
        if self.job:
            return self.position.cost, self.position.id
        if self._greatest_cost is None:
            self._greatest_cost = max(child.greatest_cost for child in self.children)
        return self._greatest_cost

    def forget_costs(self) -> None:
        if self._greatest_cost is not None:
            self._greatest_cost = None
            if self.parent:
                self.parent.forget_costs()

    def adopt(self, children: list["Node"]) -> None:
        self.children = children
        for child in children:
            child.parent = self
        self.demands = self.summed_up()
        self.forget_costs()

    def has_child_with(self, demands: Demands) -> bool:
        """Jobs that are alike share one value, and one more or less of them changes no sum."""
        return any(child.demands is demands for child in self.children)

    def summed_up(self) -> Demands:
        kinds = dict.fromkeys(kind for child in self.children for kind in child.demands)
        return {kind: self._least(kind) for kind in kinds}

    def sum_up_again(self, kinds: Iterable[Kind | None]) -> None:
        """Follow a change in its children's demands of these kinds."""
        changed = {x: least for x in kinds if (least := self._least(x)) != self.demands.get(x, ())}
        if changed:
            self.demands = {x: least for x, least in {**self.demands, **changed}.items() if least}
            if self.parent:
                self.parent.sum_up_again(changed)

    def _least(self, kind: Kind | None) -> tuple[Demand, ...]:
        return least_of(each for child in self.children for each in child.demands.get(kind, ()))


Wanted = Callable[[Demands], bool]
"""Says whether any job with one of these demands, or with a greater one, needs its turn."""


class Line:
    def __init__(self) -> None:
        self._root = Node(Position(0, 0, 0))

    def __bool__(self) -> bool:
        return bool(self._root.children)

    def add(self, node: Node) -> None:
        """Insert a node, which has no demands until `describe` gives it some."""
        branch = self._root
        while branch.children and not branch.children[0].job:
            after = bisect_right(branch.children, node.position, lo=1, key=_POSITION)
            branch = branch.children[after - 1]
        insort(branch.children, node, key=_POSITION)
        node.parent = branch
        branch.forget_costs()
        if len(branch.children) > MAX_CHILDREN:
            self._split(branch)

    def describe(self, node: Node, demands: Demands) -> None:
        assert node.parent
        if demands != (old := node.demands):
            changes_nothing = not old and node.parent.has_child_with(demands)
            node.demands = demands
            if not changes_nothing:
                node.parent.sum_up_again({**old, **demands})

    def remove(self, node: Node) -> None:
        assert node.parent
        kinds, branch = node.demands, node.parent
        branch.children.remove(node)
        changes_nothing = not kinds or branch.has_child_with(kinds)
        while not branch.children and branch.parent:
            empty, branch = branch, branch.parent
            branch.children.remove(empty)
        branch.forget_costs()
        if not changes_nothing:
            branch.sum_up_again(kinds)
        while len(self._root.children) == 1 and not self._root.children[0].job:
            self._root = self._root.children[0]
            self._root.parent = None

    def walk(self, wanted: Wanted | None) -> Iterator[Node]:
        """Its jobs in order, with a branch that is not wanted in the place of all its jobs."""
        return _walk(self._root, wanted)

    def check(self) -> None:
        """Raise AssertionError if a branch is out of date."""
        branches = [self._root]
        for branch in branches:
            assert branch.demands == branch.summed_up()
            assert branch.greatest_cost == max(child.greatest_cost for child in branch.children)
            assert all(child.parent is branch for child in branch.children)
            branches += (child for child in branch.children if not child.job)
        positions = [node.position for node in self.walk(None)]
        assert positions == sorted(positions)

    def _split(self, branch: Node) -> None:
        half = len(branch.children) // 2
        sibling = Node(branch.children[half].position)
        sibling.adopt(branch.children[half:])
        kinds = branch.demands
        branch.adopt(branch.children[:half])
        if (parent := branch.parent) is None:
            self._root = Node(branch.position)
            self._root.adopt([branch, sibling])
            return
        parent.children.insert(parent.children.index(branch) + 1, sibling)
        sibling.parent = parent
        parent.forget_costs()
        parent.sum_up_again(kinds)
        if len(parent.children) > MAX_CHILDREN:
            self._split(parent)


def _walk(branch: Node, wanted: Wanted | None) -> Iterator[Node]:
    if wanted and not wanted(branch.demands):
        yield branch
    elif branch.children[0].job:
        yield from branch.children
    else:
        for child in branch.children:
            yield from _walk(child, wanted)
