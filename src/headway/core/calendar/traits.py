"""What, apart from room, decides whether a request may use a worker, and how gladly."""

from bisect import bisect_left
from collections.abc import Mapping
from math import inf
from typing import Final

from headway.core.reasons import fit
from headway.model.files import Input
from headway.model.messages import Profile
from headway.model.names import is_targeted
from headway.model.resources import Shape
from headway.model.users import Account

WILDCARD = b"\0"
"""No path has this byte. At the end of a folder, it stands for any that begins with the rest."""


class Traits:
    def __init__(self, profile: Profile, until: float = inf) -> None:
        self.names: Final = frozenset(filter(None, (profile.name, profile.rack, *profile.labels)))
        self.priority: Final = profile.priority
        self.owner: Final = profile.owner
        self.roots: Final = frozenset(profile.roots)
        self.until = until
        """The end of the worker's lifetime, from which its timeline has no room."""
        self.closed = False
        """Whether the worker takes nothing but what was already promised on it."""
        self.failing = False
        """Whether the last task that ended on the worker failed."""
        self._takes_guests = True
        """False for a pilot that would run guests' commands under an account not meant for them."""
        self._shared_accounts: frozenset[str] = frozenset()
        """The guests whose commands may run under the worker's own account in any case."""
        self._unusable: dict[Account, str] = {}
        self.unusable: Final[Mapping[Account, str]] = self._unusable
        """The accounts under which the worker cannot run commands, and why."""
        self._probed: dict[tuple[Account, bytes], bool] = {}
        self._ever_shared: list[bytes] = []
        """The folders that any probe has found it to share, in order."""
        self._shares_nothing = profile.no_shared_fs
        self._is_borrowed = bool(profile.pilot) or not profile.identity
        """Whether it is a pilot, or stands for a site's next one."""
        self._assumed_shared: bool | None = None
        if not profile.run_as_user and (profile.no_shared_fs or not profile.joined):
            self._assumed_shared = not profile.no_shared_fs

    def needs_probe(self, account: Account, folder: bytes) -> bool:
        return self._assume(account, folder) is None and self.admits(account)

    def shares(self, account: Account, folder: bytes) -> bool | None:
        """None until that is known."""
        if (known := self._probed.get((account, folder))) is not None:
            return known
        if folder.endswith(WILDCARD):
            return self._may_share_any(folder.removesuffix(WILDCARD))
        return self._assume(account, folder)

    def lacks(self, account: Account, folder: bytes) -> bool:
        """Whether there is such a folder, and the worker is not known to share it."""
        return bool(folder) and not self.shares(account, folder)

    def admits(self, account: Account) -> bool:
        return self._takes_guests or not account.guest or account.name in self._shared_accounts

    def serves(self, account: Account) -> bool:
        return self.admits(account) and not (self._unusable and account in self._unusable)

    def is_among(self, targets: tuple[str, ...]) -> bool:
        return is_targeted(self.names, targets)

    def suits(self, shape: Shape) -> bool:
        """Whether the worker is known to be fit for a request."""
        if shape.on and not self.is_among(shape.on):
            return False
        if shape.not_on and self.is_among(shape.not_on):
            return False
        if self.owner and self.owner != shape.user:
            return False
        if not shape.is_command:
            return True
        account = shape.account
        if not self.serves(account):
            return False
        for optional in (shape.portable, shape.checkpoints):
            if optional and self.shares(account, optional) is None:
                return False
        return all(self.shares(account, folder) for folder in shape.folders)

    def bars(self, shape: Shape) -> bool:
        """Whether the worker is known to be unfit for a request."""
        return (bool(shape.on) and not self.is_among(shape.on)) or self.barrier(shape) is not None

    def barrier(self, shape: Shape) -> fit.Barrier | None:
        """What keeps a request from the worker, and would not pass with time."""
        if shape.not_on and self.is_among(shape.not_on):
            return fit.Excluded()
        if self.owner and self.owner != shape.user:
            return fit.ServesAnotherUser(self.owner)
        if not self.admits(shape.account):
            return fit.TakesNoGuests()
        if problem := self._unusable.get(shape.account):
            return fit.AccountUnusable(problem)
        for folder in shape.folders:
            if self.shares(shape.account, folder) is False:
                return fit.LacksFolder(folder)
        return None

    def preference(self, shape: Shape) -> tuple[bool, bool]:
        """A sort key: the workers that a request would rather have come first."""
        return not (shape.prefer and self.is_among(shape.prefer)), self.failing

    def record_probe(
        self, account: Account, folder: bytes, shared: bool, problem: str | None
    ) -> bool:
        """Record what a probe has found, and return whether that changes anything."""
        if self._shares_nothing and folder.startswith(b"/"):
            shared = False
        if (self._probed.get((account, folder)), self._unusable.get(account)) == (shared, problem):
            return False
        self._probed[account, folder] = shared
        if shared:
            self._record_shared(folder)
        self._unusable.pop(account, None)
        if problem:
            self._unusable[account] = problem
        return True

    def forget_probe(self, account: Account, folder: bytes) -> None:
        self._probed.pop((account, folder), None)

    def forget_account(self, account: Account) -> None:
        self._probed = {key: shared for key, shared in self._probed.items() if key[0] != account}
        self._unusable.pop(account, None)

    def learn_from(self, other: "Traits") -> None:
        """Take over what probes have shown of another worker that is like this one."""
        self._probed.update(other._probed)
        for folder in other._ever_shared:
            self._record_shared(folder)
        self._unusable.update(other._unusable)

    def set_closed(self, closed: bool) -> None:
        self.closed = closed

    def set_failing(self, failing: bool) -> None:
        self.failing = failing

    def set_guests(self, takes_guests: bool, shared_accounts: frozenset[str]) -> None:
        self._takes_guests = takes_guests
        self._shared_accounts = shared_accounts

    def shift(self, seconds: float) -> None:
        self.until += seconds

    def _record_shared(self, folder: bytes) -> None:
        place = bisect_left(self._ever_shared, folder)
        if self._ever_shared[place : place + 1] != [folder]:
            self._ever_shared.insert(place, folder)

    def _may_share_any(self, prefix: bytes) -> bool:
        place = bisect_left(self._ever_shared, prefix)
        found = any(folder.startswith(prefix) for folder in self._ever_shared[place : place + 1])
        return found or bool(self._assumed_shared)

    def _assume(self, account: Account, folder: bytes) -> bool | None:
        """A worker that must change accounts is always probed, to see whether it can."""
        if folder.startswith(b"/"):
            needs_own = account.guest and account.name not in self._shared_accounts
            return None if needs_own and not self._is_borrowed else self._assumed_shared
        return None if Input.parse(folder).root in self.roots else False
