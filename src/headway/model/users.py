"""Users: who is calling, whose account runs their commands, and how much they may book."""

from msgspec import Struct

from headway.model.errors import ForbiddenError


class Account(Struct, frozen=True, array_like=True):
    """A Unix account. Every user is a guest but the server's owner, who is the administrator."""

    name: str = ""
    guest: bool = False


class AccountAccess(Struct, frozen=True):
    """How a process may act for guests, by the names of their accounts.

    `keys` are private SSH keys. Work for a `shared` one is done under the process's own account.
    """

    keys: dict[str, str] = {}
    shared: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"AccountAccess(keys of {sorted(self.keys)}, shared={sorted(self.shared)})"


class JobScope(Struct, frozen=True):
    """What a job's token is for: the job, and those of its tasks that one worker holds."""

    job: int
    tasks: frozenset[int]
    joined: bool
    """Whether that worker joined with a ticket, and is not the server's own."""


class Caller(Struct, frozen=True):
    name: str
    account: Account
    read_only: bool = False
    scope: JobScope | None = None
    """Set if a task calls for this user, with only its job's token."""

    @property
    def admin(self) -> bool:
        return not (self.account.guest or self.scope)

    def may_access(self, owner: str, account: Account | None = None) -> bool:
        """Whether the caller is the administrator, or the owner under the same account.

        A name may have been given out again, and must not bring the old account with it. A
        read-only user owns nothing.
        """
        if self.read_only:
            return False
        return self.admin or (owner == self.name and account in (None, self.account))

    def check_owner(self, subject: str, owner: str, verb: str) -> None:
        if self.scope and self.read_only:
            raise self.beyond_token()
        if not self.may_access(owner):
            raise ForbiddenError(
                f"{subject} is {owner}'s. Only they and the administrator may {verb}."
            )

    def beyond_token(self) -> ForbiddenError:
        return ForbiddenError(
            "A job's token does not allow that, and this task has found no login of "
            f"{self.name}'s. Run `headway login` on its machine."
        )

    def check_task(self, index: int) -> None:
        """Keep a worker that joined out of the job's tasks in which it has no part."""
        if (scope := self.scope) and scope.joined and index not in scope.tasks:
            raise self.beyond_token()


class Allowance(Struct, frozen=True):
    """Limits on one user's bookings, in seconds. None is no limit.

    Each booking must end within `ahead`. The time left in all of them together may not exceed
    `cpu_time` and `gpu_time`.
    """

    ahead: float | None = None
    cpu_time: float | None = None
    gpu_time: float | None = None


class User(Struct, frozen=True):
    name: str
    account: str
    added: float
    allowance: Allowance = Allowance()
    read_only: bool = False
    shared_account: bool = False
    """Whether their work is done under the account of the server, or of the worker."""
