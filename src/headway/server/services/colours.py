"""The number of each user's colour on the web page. Once given, a number never changes."""

from contextlib import suppress

import msgspec

from headway.model.home import Home, write_private


class Colours:
    def __init__(self, home: Home) -> None:
        self._path = home.colours
        self._numbers = home.read(home.colours, dict[str, int]) or {}

    def of(self, users: list[str]) -> dict[str, int]:
        """A removed user's number stays theirs, so a newcomer is not taken for them."""
        newcomers = [user for user in users if user not in self._numbers]
        for user in newcomers:
            self._numbers[user] = len(self._numbers)
        if newcomers:
            with suppress(OSError):  # On a full disk, the numbers last until the server stops.
                write_private(self._path, msgspec.json.encode(self._numbers))
        return {user: self._numbers[user] for user in users}
