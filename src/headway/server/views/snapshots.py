"""What users see of a job's snapshot."""

from headway.model.snapshots import CHANGED_SINCE, Snapshot, shown
from headway.model.views import SnapshotInfo
from headway.store.reader import Reader

WARNINGS_SHOWN = 5


def snapshot_info(reader: Reader, job: int, snapshot: Snapshot | None) -> SnapshotInfo | None:
    if snapshot is None:
        return None
    return SnapshotInfo(
        id=snapshot.id,
        folder=shown(snapshot.root),
        files=snapshot.files,
        size=snapshot.size,
        warnings=reader.messages_with(job, CHANGED_SINCE, WARNINGS_SHOWN),
    )
