"""Under which account each user's work is done: their own, by a key or by sudo, or a shared one.

A task under the server's account could read the users' keys, and use its sudo rule. So that account
is either shared with users, or can become theirs, and never both.
"""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from math import inf

from msgspec.structs import replace

from headway.core import events
from headway.core.queries import SENT
from headway.files import accounts, loopback_ssh
from headway.files.access import FileAccess
from headway.files.accounts import AccountError, own_account
from headway.files.keyring import Keyring
from headway.files.operations import CheckFolder
from headway.model.errors import BadInputError, RefusedError
from headway.model.home import Home
from headway.model.sites import Site, check_site
from headway.model.units import listed
from headway.model.users import Account, AccountAccess, User
from headway.model.views import KeyOffer
from headway.server.background.folder_probes import FolderProber
from headway.server.background.key_delivery import KeyDelivery
from headway.server.driver import Driver
from headway.sites import ADAPTERS
from headway.sites.environment import check_pass_env
from headway.sites.logins import has_other_account
from headway.store.users import Users

logger = logging.getLogger(__name__)


class AccountService:
    def __init__(
        self,
        home: Home,
        users: Users,
        driver: Driver,
        folder_prober: FolderProber,
        cluster: str,
        ssh_port: int,
    ) -> None:
        self._home = home
        self._users = users
        self._driver = driver
        self._folder_prober = folder_prober
        self._cluster = cluster
        self._ssh_port = ssh_port
        self._keyring = Keyring(home.keyring)
        self._keys = self._keyring.read().keys
        """The private key of each account that has authorized one."""
        self._offered: dict[str, str] = {}
        """The same, for keys that sshd has not accepted yet."""
        self._sites_being_applied: list[list[Site]] = []
        self._delivery = KeyDelivery(driver, lambda: self._keys)
        self._situation = self._current_situation()
        driver.after_commit.append(self._on_commit)
        self._write_keyring()

    def is_authorized(self, user: User) -> bool:
        return user.account in self._keys and not user.read_only

    # Keys

    def offer_key(self, user: User) -> KeyOffer:
        self._check_may_authorize(user)
        key = self._keys.get(user.account) or self._offered.setdefault(user.account, _new_key())
        return KeyOffer(
            account=user.account,
            server_account=own_account(),
            public_key=_public_key(key),
            command=loopback_ssh.forced_command(accounts.COMMAND),
            comment=self.key_comment,
        )

    @property
    def key_comment(self) -> str:
        return f"{KeyOffer.COMMENT_PREFIX}{self._cluster[:8]}"

    async def confirm_key(self, user: User) -> None:
        """Take an offered key into use if sshd accepts it, as only the account can bring about."""
        self._check_may_authorize(user)
        account = user.account
        key = self._keys.get(account) or self._offered.get(account)
        if key is None:
            raise BadInputError(f"No key was offered to {user.name}. Run `headway authorize`.")
        await asyncio.to_thread(self._try_key, account, key)
        if key not in (self._keys.get(account), self._offered.get(account)):
            raise RefusedError("The key was revoked meanwhile. Run `headway authorize` again.")
        self._check_may_authorize(user)
        self._set_keys(self._keys | {account: key})
        self._offered.pop(account, None)
        self.on_change(account)

    def revoke_key(self, user: User) -> None:
        if user.read_only:
            return
        self._offered.pop(user.account, None)
        if user.account in self._keys:
            self._set_keys({name: x for name, x in self._keys.items() if name != user.account})
            self.on_change(user.account)

    # Sharing

    def check_new(self, user: User) -> None:
        if user.read_only:
            return
        if user.shared_account:
            self._check_may_share(f"Tasks of {user.name}")
        for other in self._users_of(user.account):
            if self.is_authorized(other) or other.shared_account != user.shared_account:
                raise RefusedError(
                    f"The account {user.account} is {other.name}'s. Give another with --account."
                )

    def set_shared(self, user: User, shared: bool) -> None:
        """It holds for all users who have that account, and for their waiting jobs."""
        if user.read_only:
            raise BadInputError(f"{user.name} is a read-only user, and runs nothing.")
        if shared:
            self._check_may_share(f"Tasks of {user.name}")
        elif user.shared_account and (running := self.running_jobs(user.account)):
            raise RefusedError(
                f"Jobs of {user.name} are running under the shared account: {running}. "
                "Wait for them, or cancel them."
            )
        for each in self._users_of(user.account):
            self._users.amend(replace(each, shared_account=shared))
        self.on_change(user.account)

    @asynccontextmanager
    async def applying(self, sites: list[Site]) -> AsyncIterator[list[Site]]:
        """The sites with `other_account` filled in. No key that they expose is taken meanwhile."""
        for site in sites:
            check_site(site)
            check_pass_env(site)
            _check_with_adapter(site)
        sites = [
            replace(x, other_account=x.shared_account and await has_other_account(x, own_account()))
            for x in sites
        ]
        for site in sites:
            if site.shares_servers_account:
                self._check_may_share(f"Tasks in the pilots of {site.name}")
        self._sites_being_applied.append(sites)
        try:
            yield sites
        finally:
            self._sites_being_applied.remove(sites)
            self._follow_cluster()

    def on_change(self, account: str) -> None:
        """Have the scheduler, the workers and the server's keyring follow a change of a user."""
        self._driver.tell(events.AccountChanged(account, self._users.shared_accounts()))
        self._folder_prober.forget(account)
        self._delivery.refresh()
        self._write_keyring()

    def running_jobs(self, account: str) -> str:
        jobs, theirs = self._driver.queries.jobs.values(), Account(account, guest=True)
        ids = [str(x.id) for x in jobs if x.spec.account == theirs and x.tasks.count(SENT)]
        return listed(ids, 10)

    def _check_may_share(self, subject: str) -> None:
        start = f"{subject} cannot run as {own_account()}, who"
        if self._driver.queries.run_as_user:
            raise RefusedError(
                f"{start} can become other users through sudo. To end that, take away the rule "
                "and --run-as-user, and put `run_as_user = false` in config.toml."
            )
        if authorized := [x.name for x in self._users.all() if self.is_authorized(x)]:
            raise RefusedError(
                f"{start} holds the keys to the accounts of {listed(authorized, 10)}. Use each "
                "user's own account, or have those users run `headway authorize --undo` first."
            )

    def _check_may_authorize(self, user: User) -> None:
        if user.read_only:
            raise BadInputError(f"{user.name} is a read-only user, and runs nothing.")
        try:
            accounts.check_usable(Account(user.account, guest=True))
        except AccountError as error:
            raise RefusedError(
                f"On the server's host, {error}. The administrator can remove {user.name}, and "
                "add them again with another --account."
            ) from None
        start = f"The key to {user.account} could be read by other people's tasks, since"
        shared = [x.name for x in self._users.all() if x.shared_account]
        if shared:
            raise RefusedError(
                f"{start} those of {listed(shared, 10)} run as {own_account()}. The administrator "
                "ends that with `headway user set NAME --own-account`."
            )
        if sites := self._sites_on_servers_account():
            raise RefusedError(
                f"{start} the pilots of {listed(sites, 10)} run them as {own_account()}. The "
                "administrator takes `shared_account` out of the site, and lets its pilots end."
            )
        if others := [x.name for x in self._users_of(user.account) if x.name != user.name]:
            raise RefusedError(
                f"The tasks of {listed(others, 10)} would run as {user.account} too. "
                "The administrator can remove them, and add them again with another --account."
            )
        if user.account not in self._keys and (left := self._jobs_of_removed_users(user)):
            raise RefusedError(
                f"Jobs of removed users could run as {user.account}, or read its key: "
                f"{listed(left, 10)}. The administrator must cancel them first."
            )

    def _jobs_of_removed_users(self, user: User) -> list[str]:
        """Those that have this user's account, or may still be running under a shared one."""
        added = {(x.name, x.account): x.added for x in self._users.all() if not x.read_only}
        may_be_shared = not (self._keys or self._driver.queries.run_as_user)
        ids = []
        for job in self._driver.queries.jobs.values():
            name, account = job.spec.user, job.spec.account
            if job.finished or not account.guest:
                continue
            is_anothers = account.name == user.account and name != user.name
            was_removed = added.get((name, account.name), inf) > job.progress.submitted
            if is_anothers or (was_removed and may_be_shared and job.tasks.count(SENT)):
                ids.append(str(job.id))
        return ids

    def _sites_on_servers_account(self) -> list[str]:
        """Pilots on a site's earlier terms count too."""
        queries = self._driver.queries
        if queries.run_as_user:
            return []
        sites = [status.site for status in queries.sites.values()]
        sites += (pilot.site for pilot in queries.pilots.values())
        sites += (site for each in self._sites_being_applied for site in each)
        return sorted({site.name for site in sites if site.shares_servers_account})

    def _users_of(self, account: str) -> Iterable[User]:
        return (x for x in self._users.all() if x.account == account and not x.read_only)

    def _try_key(self, account: str, key: str) -> None:
        with tempfile.TemporaryDirectory(dir=self._home.path) as folder:
            Keyring(folder).replace(AccountAccess({account: key}))
            files = FileAccess(accounts.Chooser(folder, self._ssh_port).choose)
            try:
                files.run(Account(account, guest=True), CheckFolder(b"/"))
            finally:
                files.stop_idle_deputies()

    def _set_keys(self, keys: dict[str, str]) -> None:
        try:
            self._keyring.replace(AccountAccess(keys))
        except OSError as error:
            raise self._home.unusable(error) from None
        self._keys = keys

    def _write_keyring(self) -> None:
        """Where a site lends the server's account to all users, their files are reached with it."""
        shared: frozenset[str] = frozenset()
        has_sudo, is_lent = self._situation
        if is_lent:
            shared = frozenset(x.account for x in self._users.all() if not x.read_only)
        elif not has_sudo:
            shared = self._users.shared_accounts()
        try:
            self._keyring.replace(AccountAccess(self._keys, shared))
        except OSError as error:
            logger.error("%s", self._home.unusable(error))

    def _on_commit(self, changes: events.Changes) -> None:
        if changes.workers or changes.sites or changes.pilots:
            self._follow_cluster()

    def _follow_cluster(self) -> None:
        if (situation := self._current_situation()) != self._situation:
            self._situation = situation
            for account in {user.account for user in self._users.all()}:
                self.on_change(account)

    def _current_situation(self) -> tuple[bool, bool]:
        """Whether sudo is in use, and whether a site lends the server's account to all users."""
        return self._driver.queries.run_as_user, bool(self._sites_on_servers_account())


def _new_key() -> str:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = Ed25519PrivateKey.generate()
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def _public_key(private: str) -> str:
    from cryptography.hazmat.primitives import serialization

    key = serialization.load_ssh_private_key(private.encode(), None).public_key()
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_bytes(*form).decode()


def _check_with_adapter(site: Site) -> None:
    try:
        ADAPTERS[site.kind].check(site)
    except BadInputError as error:
        raise BadInputError(f"sites.{site.name}.{error}") from None
