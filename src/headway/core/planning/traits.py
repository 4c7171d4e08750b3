"""What, apart from room, decides whether a request may use a worker and how gladly."""

from math import inf

from headway.model.messages import Profile
from headway.model.resources import Shape


class Traits:
    __slots__ = ("_assumed", "closed", "failing", "folders", "names", "priority", "until")

    def __init__(self, profile: Profile, until: float = inf) -> None:
        self.names = frozenset(filter(None, (profile.name, profile.rack, *profile.labels)))
        self.priority = profile.priority
        self.until = until
        """The end of its lifetime, from which its column has no room."""
        self.closed = False
        """It keeps what was promised on it, and takes nothing else."""
        self.failing = False
        """The last task that ended on it failed."""
        self.folders: dict[bytes, bool] = {}
        """Whether it shares each of the server's folders that it has been asked about."""
        self._assumed = False if profile.no_shared_fs else None if profile.joined else True

    @property
    def needs_proof(self) -> bool:
        return self._assumed is None

    def shares(self, folder: bytes) -> bool | None:
        """None until that is known."""
        return self.folders.get(folder, self._assumed)

    def is_among(self, names: tuple[str, ...]) -> bool:
        return not self.names.isdisjoint(names)

    def suits(self, shape: Shape) -> bool:
        if shape.on and self.names.isdisjoint(shape.on):
            return False
        if shape.portable and self.shares(shape.portable) is None:
            return False
        return not shape.folders or all(map(self.shares, shape.folders))

    def bars(self, shape: Shape) -> bool:
        """Whether it is known not to suit."""
        unshared = any(self.shares(folder) is False for folder in shape.folders)
        return unshared or bool(shape.on and self.names.isdisjoint(shape.on))

    def liking(self, shape: Shape) -> tuple[bool, bool]:
        """A sort key: the workers that a request would rather have come first."""
        return self.names.isdisjoint(shape.prefer), self.failing
