"""What users see of a job's snapshot."""

from headway.core.queries import Job
from headway.model.snapshots import NOTE_PREFIX, Snapshot
from headway.model.text import readable
from headway.model.views import SnapshotInfo
from headway.store.reader import Reader

NOTES_SHOWN = 5


def snapshot_info(snapshot: Snapshot | None) -> SnapshotInfo | None:
    if snapshot is None:
        return None
    return SnapshotInfo(snapshot.id, readable(snapshot.root), snapshot.files, snapshot.size)


def snapshot_notes(reader: Reader, job: Job) -> list[str]:
    """What the first few attempts have said of files that they were kept from replacing."""
    if not job.spec.declares_files:
        return []
    messages = reader.messages_with(job.id, NOTE_PREFIX, NOTES_SHOWN)
    return [message.partition(NOTE_PREFIX)[2] for message in messages]
