"""How busy each GPU was in the last weeks, whoever used it: a byte for every five minutes.

Slots and days are counted from the epoch. A row has one day of one GPU.
"""

from collections.abc import Mapping
from functools import partial

from headway.store.past_work import KEPT_SECONDS
from headway.store.transactions import Transactions

SLOT_SECONDS = 300
UNKNOWN = b"\xff"
"""What a slot has in place of a percentage if the GPU was not measured."""
_SLOTS_PER_DAY = 86400 // SLOT_SECONDS


class GpuUseTable:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def write(self, slot: int, percents: Mapping[tuple[str, str], int]) -> None:
        """Store one slot of many GPUs, each known by its worker's name and its id."""
        self._transactions.run(partial(self._write, slot, percents), may_spend=False)

    def read(self, worker: str, gpu: str, slots: range) -> bytearray:
        first_day, skipped = divmod(slots.start, _SLOTS_PER_DAY)
        last_day = (slots.stop - 1) // _SLOTS_PER_DAY
        query = """
            SELECT day, percents FROM gpu_use WHERE worker = ? AND gpu = ? AND day BETWEEN ? AND ?
        """
        stored = dict(self._transactions.read(query, worker, gpu, first_day, last_day))
        unknown_day = UNKNOWN * _SLOTS_PER_DAY
        days = bytearray().join(stored.get(x, unknown_day) for x in range(first_day, last_day + 1))
        return days[skipped : skipped + len(slots)]

    def _write(self, slot: int, percents: Mapping[tuple[str, str], int]) -> None:
        database = self._transactions.database
        day, place = divmod(slot, _SLOTS_PER_DAY)
        slots_of_day = range(day * _SLOTS_PER_DAY, (day + 1) * _SLOTS_PER_DAY)
        for (worker, gpu), percent in percents.items():
            row = self.read(worker, gpu, slots_of_day)
            row[place] = percent
            database.execute("REPLACE INTO gpu_use VALUES (?, ?, ?, ?)", (worker, gpu, day, row))
        database.execute("DELETE FROM gpu_use WHERE day < ?", (day - KEPT_SECONDS // 86400,))
