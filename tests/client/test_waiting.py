import pytest

from headway.client import waiting
from headway.client.transport import Transport
from headway.model.home import Home


def test_a_wait_that_is_sent_again_asks_only_for_the_time_that_is_left(tmp_path, monkeypatch):
    now, sent = [100.0], []

    def die_after_4_seconds(method, target, payload):
        sent.append(payload)
        now[0] += 4
        raise ConnectionResetError if len(sent) < 3 else KeyboardInterrupt

    transport = Transport(Home(tmp_path))
    monkeypatch.setattr(waiting.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(transport, "_exchange_once", die_after_4_seconds)
    monkeypatch.setattr(transport, "_start_server", lambda: None)

    with pytest.raises(KeyboardInterrupt):
        waiting.poll(transport, [7], 5)

    assert sent == [b'{"jobs":[7],"timeout":%.1f}' % left for left in (5, 1, 0)]
