"""The tokens with which the tasks of a job with `api_access` call the server.

A token is a signature of a job and a worker. It is added to each grant on its way out, so the
server never stores it, and it holds only while that worker has a lease of that job.
"""

import hmac
import logging
import os
import re
from pathlib import Path

from msgspec.structs import replace

from headway.model.access import JOB_TOKEN_FILE, SERVER_HOME, SERVER_URL
from headway.model.errors import UnauthorizedError
from headway.model.home import Home, write_private
from headway.model.messages import Grant, Order
from headway.model.users import Caller, JobScope
from headway.server.driver import Driver
from headway.server.services.cluster import Cluster
from headway.server.services.users import UserService

_KEY_BYTES = 32
_TOKEN = rb"hwj_([0-9]{1,15})\.([0-9a-f]{64})\.[0-9a-f]*"

logger = logging.getLogger(__name__)


class JobTokens:
    def __init__(self, home: Home, driver: Driver, cluster: Cluster, users: UserService) -> None:
        self._home = home
        self._driver = driver
        self._cluster = cluster
        self._users = users
        self._key = b""
        driver.with_token = self._with_token

    def identify(self, token: bytes, person: Caller | None) -> Caller:
        """Who calls from a task. `person` is whose login it has found on its machine, if any.

        That login counts only if it is the owner's, since a task may run under another's account.
        """
        parts = re.fullmatch(_TOKEN, token)
        if not (parts and self._driver.reader.has_job(id := int(parts[1]))):
            raise UnauthorizedError(f"{JOB_TOKEN_FILE} is of no job of this server. Unset it.")
        spec = self._driver.reader.spec(id)
        owner = Caller(spec.user, spec.account)
        if person == owner:
            return owner
        if not self._users.is_current(owner):
            raise UnauthorizedError(f"Job {id} is of {owner.name}, who is no longer a user.")
        if not (scope := self._scope(id, parts[2].decode())):
            raise UnauthorizedError(
                f"The job's token is not valid, or job {id} no longer runs on its worker. "
                f"Unset {JOB_TOKEN_FILE} to use your own login."
            )
        return replace(owner, scope=scope)

    def _scope(self, id: int, signature: str) -> JobScope | None:
        queries = self._driver.queries
        leases = job.leases.values() if (job := queries.jobs.get(id)) else ()
        for worker in {place.worker for lease in leases for place in lease.places}:
            if hmac.compare_digest(signature, self._sign(id, worker)):
                held = (x for x in leases if any(place.worker == worker for place in x.places))
                tasks = frozenset(index for lease in held for index in lease.tasks)
                return JobScope(id, tasks, joined=queries.workers[worker].profile.joined)
        return None

    def _with_token(self, worker: str, order: Order) -> Order:
        if not (isinstance(order, Grant) and order.command and order.command.api_access):
            return order
        id = order.terms.job
        url, pin = self._cluster.endpoint()
        known = self._driver.queries.workers.get(worker)
        variables = {
            SERVER_URL: url,
            SERVER_HOME: self._home.path if known and not known.profile.joined else "",
        }
        env = {name.encode(): os.fsencode(value) for name, value in variables.items()}
        token = f"hwj_{id}.{self._sign(id, worker)}.{pin}".encode()
        command = replace(order.command, env=order.command.env | env, token=token)
        return replace(order, command=command)

    def _sign(self, job: int, worker: str) -> str:
        self._key = self._key or _read_or_make_key(self._home.job_key)
        return hmac.new(self._key, f"{job} {worker}".encode(), "sha256").hexdigest()


def _read_or_make_key(path: str) -> bytes:
    """A key that cannot be stored serves until the server stops."""
    key = os.urandom(_KEY_BYTES)
    try:
        if os.path.exists(path) and len(stored := Path(path).read_bytes()) == _KEY_BYTES:
            return stored
        write_private(path, key, durable=True)
    except OSError as error:
        logger.error("Cannot use %s: %s. Jobs' tokens end with this server.", path, error.strerror)
    return key
