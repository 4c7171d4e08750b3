"""Who the users are: telling them by their tokens, adding and removing them, and their limits."""

import time
from contextlib import suppress
from hmac import compare_digest
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import asdict, replace

from headway.files.accounts import own_account
from headway.model.access import new_token
from headway.model.errors import BadInputError, ForbiddenError, NotFoundError, UnauthorizedError
from headway.model.home import Home
from headway.model.names import check_user_name
from headway.model.requests import NewLimits, NewUser, UserChange
from headway.model.units import listed
from headway.model.users import Account, Allowance, Caller, User
from headway.model.views import Invitation, KeyOffer, RevokedKey, UserInfo, moment
from headway.server.driver import Driver
from headway.server.services.accounts import AccountService
from headway.server.services.cluster import Cluster
from headway.store.users import Users

_NO_WAY_IN = (
    "Other users come in over TLS, which is off. Run `headway cluster start --host HOST`, "
    "with localhost if they all work on this machine."
)


class UserService:
    def __init__(
        self, home: Home, users: Users, driver: Driver, cluster: Cluster, accounts: AccountService
    ) -> None:
        self._accounts = accounts
        self._home = home
        self._users = users
        self._driver = driver
        self._cluster = cluster
        self.admin = Caller(name := own_account(), Account(name))

    def identify(self, token: bytes) -> Caller:
        if user := self._users.with_token(token):
            return Caller(user.name, Account(user.account, guest=True), user.read_only)
        with suppress(OSError):
            if token and compare_digest(token, Path(self._home.token).read_bytes()):
                return self.admin
        raise UnauthorizedError(
            "The token is missing or no longer valid. Use `headway login` with a new one."
        )

    def is_current(self, owner: Caller) -> bool:
        """Whether a job's owner is still a user, with the same account."""
        if not owner.account.guest:
            return True
        user = self._users.named(owner.name)
        return bool(user and user.account == owner.account.name and not user.read_only)

    def allowance(self, name: str) -> Allowance:
        if name == self.admin.name:
            return Allowance()
        own = asdict(user.allowance) if (user := self._users.named(name)) else {}
        return replace(
            self._users.default_allowance(), **{k: v for k, v in own.items() if v is not None}
        )

    def listing(self) -> list[UserInfo]:
        admin = UserInfo(
            name=self.admin.name,
            account=self.admin.account.name,
            admin=True,
            read_only=False,
            added=None,
            limits=Allowance(),
            authorized=False,
            shared_account=False,
        )
        return [admin, *map(self._info, self._users.all())]

    def add(self, request: NewUser) -> Invitation:
        name = check_user_name(request.name)
        account = check_user_name(request.account or name, "account")
        if name == self.admin.name:
            raise BadInputError(f"{name} is the administrator's name. Choose another.")
        if self._users.named(name):
            raise BadInputError(
                f"{name} is a user already. For a new token: `headway user token {name}`."
            )
        if request.read_only and (request.account or request.shared_account):
            option = "--account" if request.account else "--shared-account"
            raise BadInputError(f"A --read-only user runs nothing. Leave out {option}.")
        user = User(
            name,
            account,
            added=time.time(),
            read_only=request.read_only,
            shared_account=request.shared_account,
        )
        self._accounts.check_new(user)
        warnings = []
        has_own_account = not (user.read_only or user.shared_account)
        if has_own_account and account in ("root", self.admin.account.name):
            warnings.append(f"Nothing runs for a user whose account is {account}.")
        invitation = self._invite(user, warnings)
        self._accounts.on_change(account)
        return invitation

    def change(self, name: str, change: UserChange) -> UserInfo:
        self._accounts.set_shared(self._find(name), change.shared_account)
        return self._info(self._find(name))

    def offer_key(self, caller: Caller, name: str) -> KeyOffer:
        return self._accounts.offer_key(self._key_owner(caller, name))

    async def confirm_key(self, caller: Caller, name: str) -> UserInfo:
        await self._accounts.confirm_key(self._key_owner(caller, name))
        return self._info(self._find(name))

    def revoke_key(self, caller: Caller, name: str) -> RevokedKey:
        user, warnings = self._key_owner(caller, name), []
        if self._accounts.is_authorized(user) and (
            running := self._accounts.running_jobs(user.account)
        ):
            warnings.append(
                f"These jobs run on, and fail if Headway must reach their files: {running}."
            )
        self._accounts.revoke_key(user)
        return RevokedKey(self._accounts.key_comment, warnings)

    def renew(self, caller: Caller, name: str) -> Invitation:
        if not caller.may_access(name):
            raise ForbiddenError(f"Only {name} and the administrator may replace that token.")
        if name == self.admin.name and caller.admin:
            token, url = self._cluster.renew_admin_token(), self._cluster.info().url
            return Invitation(name, token, url, [] if url else [_NO_WAY_IN])
        return self._invite(self._find(name), [])

    def remove(self, name: str) -> UserInfo:
        user, queries = self._find(name), self._driver.queries
        info = self._info(user)
        self._accounts.revoke_key(user)
        self._users.remove(name)
        self._accounts.on_change(user.account)
        left = [str(id) for id, x in queries.jobs.items() if x.spec.user == name and not x.finished]
        left += (x.label for x in queries.bookings.values() if x.spec.user == name)
        warning = (
            f"Their unfinished jobs and bookings stay until you cancel them: {listed(left, 10)}."
        )
        warnings = [warning] if left else []
        if info.authorized:
            warnings.append(
                f"The key to {user.account} is deleted. To take its line out of that account too, "
                "they run `headway authorize --undo`."
            )
        return replace(info, warnings=warnings)

    def limit(self, request: NewLimits) -> list[UserInfo]:
        changes = {k: v for k, v in asdict(request).items() if k != "user" and v is not UNSET}
        if not changes:
            raise BadInputError("Nothing to change. Give --ahead, --cpu-hours or --gpu-hours.")
        if request.user is None:
            self._users.set_default_allowance(replace(self._users.default_allowance(), **changes))
        else:
            user = self._find(request.user)
            self._users.amend(replace(user, allowance=replace(user.allowance, **changes)))
        return self.listing()

    def _invite(self, user: User, warnings: list[str]) -> Invitation:
        token, url = new_token(self._cluster.pin()), self._cluster.info().url
        self._users.put(user, token)
        if url is None:
            warnings = [*warnings, _NO_WAY_IN]
        return Invitation(user.name, token, url, warnings)

    def _key_owner(self, caller: Caller, name: str) -> User:
        if not caller.may_access(name):
            raise ForbiddenError(f"Only {name} and the administrator may deal with that key.")
        if name == self.admin.name:
            raise BadInputError(f"{name} is the administrator, whose tasks need no key.")
        return self._find(name)

    def _find(self, name: str) -> User:
        if name == self.admin.name:
            raise BadInputError(f"{name} is the administrator, who comes with the state folder.")
        if (user := self._users.named(name)) is None:
            raise NotFoundError(f"There is no user {name}. `headway user list` shows them.")
        return user

    def _info(self, user: User) -> UserInfo:
        return UserInfo(
            name=user.name,
            account=user.account,
            admin=False,
            read_only=user.read_only,
            added=moment(user.added),
            limits=self.allowance(user.name),
            authorized=self._accounts.is_authorized(user),
            shared_account=user.shared_account,
        )
