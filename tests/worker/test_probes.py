import select
import threading

from headway.files import operations, probes
from headway.model.messages import ProbeReply
from headway.worker.probes import ProbeResponder


def probe(id, folder):
    return operations.run(operations.CreateProbe(id, bytes(folder), with_token=False)).probe


def test_a_folder_that_is_yet_to_be_made_is_judged_by_the_one_above(tmp_path):
    assert probe(1, tmp_path / "results/new").folder == bytes(tmp_path)


def test_a_look_that_hangs_holds_up_no_other(tmp_path, monkeypatch):
    stuck, real = threading.Event(), probes.matches
    monkeypatch.setattr(
        probes,
        "matches",
        lambda folder, proof: stuck.wait() if folder == b"/" else real(folder, proof),
    )
    responder = ProbeResponder(poller := select.epoll())

    responder.check(probe(1, b"/"))
    responder.check(probe(2, tmp_path))

    assert (len(poller.poll(60)), responder.take()) == (1, [ProbeReply(2, True)])
    stuck.set()
