"""The files that a worker has told the server it holds, so that a new `Hello` can list them."""

from itertools import islice

from headway.model.files import Name
from headway.model.messages import InventoryUpdate

MAX_NAMES = 100_000


class Inventory:
    def __init__(self) -> None:
        self.sizes: dict[Name, int] = {}
        self.bytes_fetched = 0

    def update(self, update: InventoryUpdate) -> InventoryUpdate | None:
        """Apply an update, and return the part that the server does not know, if there is any."""
        sizes = self.sizes
        gained = {
            name: size
            for name, size in update.gained.items()
            if update.made or sizes.get(name) != size
        }
        sizes.update(gained)
        oldest = list(islice(sizes, max(len(sizes) - MAX_NAMES, 0)))
        lost = []
        for name in (*update.lost, *oldest):
            if name in sizes:
                del sizes[name]
                lost.append(name)
        self.bytes_fetched += sum(transfer.size for transfer in update.transfers)
        if not (gained or lost or update.transfers):
            return None
        return InventoryUpdate(
            gained=gained, lost=tuple(lost), made=update.made, transfers=update.transfers
        )
