"""A private folder that says how its owner may act for other users.

`NAME.key` is the SSH key that the account NAME has authorized. `NAME.shared` says that its work is
done under the owner's account. The server has a keyring of all users. Each worker has one of the
users whose work it is given, which outlasts a restart of that worker.
"""

import os
from contextlib import suppress
from pathlib import Path

from headway.model.home import write_private
from headway.model.users import AccountAccess

_KEY = ".key"
_SHARED = ".shared"


class Keyring:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def key_file(self, account: str) -> str | None:
        path = self._folder / (account + _KEY)
        return str(path) if os.path.exists(path) else None

    def is_shared(self, account: str) -> bool:
        return os.path.exists(self._folder / (account + _SHARED))

    def read(self) -> AccountAccess:
        keys = {path.stem: path.read_text() for path in self._folder.glob("*" + _KEY)}
        shared = frozenset(path.stem for path in self._folder.glob("*" + _SHARED))
        return AccountAccess({account: key for account, key in keys.items() if key}, shared)

    def replace(self, access: AccountAccess) -> None:
        """Hold this and nothing else. Removals come first, so a full disk cannot prevent them."""
        files = {account + _KEY: key for account, key in access.keys.items()}
        files |= {account + _SHARED: "" for account in access.shared}
        for path in [*self._folder.glob("*" + _KEY), *self._folder.glob("*" + _SHARED)]:
            if path.name not in files:
                path.unlink(missing_ok=True)
        for name, text in files.items():
            with suppress(FileNotFoundError):
                if (self._folder / name).read_text() == text:
                    continue
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            write_private(str(self._folder / name), text.encode(), durable=bool(text))
