"""Which guests' tasks may run under an account that is not their own."""


class Guests:
    def __init__(self, sudo_is_in_use: bool, shared_accounts: frozenset[str]) -> None:
        self.sudo_is_in_use = sudo_is_in_use
        """Whether any worker has had `--run-as-user`. Headway's account is then not shared."""
        self._shared_accounts = shared_accounts

    @property
    def shared_accounts(self) -> frozenset[str]:
        """The accounts of the guests whose tasks run under their worker's account."""
        return frozenset() if self.sudo_is_in_use else self._shared_accounts

    def set_shared_accounts(self, accounts: frozenset[str]) -> None:
        self._shared_accounts = accounts

    def on_sudo_seen(self) -> None:
        self.sudo_is_in_use = True
