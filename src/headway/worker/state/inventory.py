"""What a worker has told the server that it has at hand, so that a new `Hello` can say it again."""

from itertools import islice

from headway.model.files import Name
from headway.model.messages import InventoryUpdate

MAX_NAMES = 100_000


class Inventory:
    def __init__(self) -> None:
        self.sizes: dict[Name, int] = {}
        self.bytes_fetched = 0

    def note(self, news: InventoryUpdate) -> list[InventoryUpdate]:
        """Returns as much of it as is news to the server."""
        sizes = self.sizes
        gained = {
            name: size for name, size in news.gained.items() if news.made or sizes.get(name) != size
        }
        sizes |= gained
        oldest = islice(sizes, max(len(sizes) - MAX_NAMES, 0))
        lost = tuple(name for name in (*news.lost, *oldest) if sizes.pop(name, None) is not None)
        self.bytes_fetched += sum(transfer.size for transfer in news.transfers)
        return [InventoryUpdate(gained, lost, news.made, news.transfers)] * bool(
            gained or lost or news.transfers
        )
