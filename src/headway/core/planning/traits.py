"""What, apart from room, decides whether a request may use a worker and how gladly."""

from math import inf

from headway.model.files import Input
from headway.model.messages import Profile
from headway.model.resources import Shape
from headway.model.users import Account


class Traits:
    __slots__ = (
        *("_assumed", "apart", "closed", "failing", "folders", "names", "owner"),
        *("priority", "roots", "takes_guests", "unusable", "until"),
    )

    def __init__(self, profile: Profile, until: float = inf) -> None:
        self.names = frozenset(filter(None, (profile.name, profile.rack, *profile.labels)))
        self.priority = profile.priority
        self.owner = profile.owner
        self.roots = frozenset(profile.roots)
        self.until = until
        """The end of its lifetime, from which its column has no room."""
        self.closed = False
        """It keeps what was promised on it, and takes nothing else."""
        self.failing = False
        """The last task that ended on it failed."""
        self.takes_guests = True
        """False where their commands would run under an account that they must not have."""
        self.folders: dict[tuple[Account, bytes], bool] = {}
        """Whether it shares each of the server's folders that it has been asked about."""
        self.unusable: dict[Account, str] = {}
        """Why it cannot run commands under these accounts."""
        self.apart = profile.no_shared_fs
        """It shares nothing. With `--run-as-user` it is still asked, for the account's sake."""
        self._assumed: bool | None = None
        if not profile.run_as_user and (self.apart or not profile.joined):
            self._assumed = not self.apart

    def needs_proof(self, account: Account, folder: bytes) -> bool:
        return self._assume(folder) is None and (self.takes_guests or not account.guest)

    def shares(self, account: Account, folder: bytes) -> bool | None:
        """None until that is known."""
        known = self.folders.get((account, folder))
        return self._assume(folder) if known is None else known

    def _assume(self, folder: bytes) -> bool | None:
        if folder.startswith(b"/"):
            return self._assumed
        return None if Input.parse(folder).root in self.roots else False

    def serves(self, account: Account) -> bool:
        return (self.takes_guests or not account.guest) and not (
            self.unusable and account in self.unusable
        )

    def is_among(self, names: tuple[str, ...]) -> bool:
        return not self.names.isdisjoint(names)

    def suits(self, shape: Shape) -> bool:
        if shape.on and self.names.isdisjoint(shape.on):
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
        """Whether it is known not to suit."""
        if not self.serves(shape.account) or (shape.on and self.names.isdisjoint(shape.on)):
            return True
        if self.owner and self.owner != shape.user:
            return True
        return any(self.shares(shape.account, folder) is False for folder in shape.folders)

    def liking(self, shape: Shape) -> tuple[bool, bool]:
        """A sort key: the workers that a request would rather have come first."""
        return self.names.isdisjoint(shape.prefer), self.failing
