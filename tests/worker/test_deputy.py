import logging
import os
from types import SimpleNamespace

from headway.worker.deputies.messages import FromDeputy
from msgspec import msgpack

from headway.worker.deputies.pool import DeputyPool
from headway.worker.deputy import _ForwardingHandler


def test_what_a_deputy_logs_reaches_the_workers_log_under_its_accounts_name(caplog):
    sent = []
    handler = _ForwardingHandler(SimpleNamespace(send=sent.append))
    pool = DeputyPool(config=None, worker_folders=None, poller=None, wall_time=None)

    handler.emit(logging.makeLogRecord({"msg": os.fsdecode(b"caf\xe9\nJoined")}))
    message = msgpack.decode(msgpack.encode(sent[0]), type=FromDeputy)
    pool._on_message(SimpleNamespace(account=SimpleNamespace(name="alice")), message)

    assert caplog.messages == ["The deputy of alice logged: caf\\udce9\n    Joined"]
