"""The mount is a stand-in here. `tests/end_to_end/integrations` has a real one."""

import threading
import time

import pytest

from headway.files import watchdog
from headway.files.watchdog import HungError, Watchdog, waiting_up_to


class Mount:
    """Every call below /mnt/nfs waits until the mount is back."""

    def __init__(self):
        self.is_back = threading.Event()
        self.hung = []
        self.watchdog = Watchdog("here", 2, lambda path, _: self.touch(path))

    def touch(self, path):
        if path.startswith(b"/mnt/nfs") and not self.is_back.is_set():
            self.hung.append(path)
            self.is_back.wait()
        return path

    def call(self, path, patience=0.5):
        with waiting_up_to(lambda: patience):
            return self.watchdog.submit((path,), lambda _: self.touch(path))


@pytest.fixture
def mount():
    mount = Mount()
    yield mount
    mount.is_back.set()


def test_a_hung_mount_is_named_and_costs_a_few_threads_however_many_ask(mount):
    calls = [mount.call(b"/mnt/nfs/%d/out" % number, patience=1.5) for number in range(500)]

    assert mount.call(b"/mnt/local/out").result(60) == b"/mnt/local/out"
    assert {type(call.exception(60)) for call in calls} == {HungError}
    assert str(calls[-1].exception()).startswith("/mnt/nfs has not answered for")
    assert len(mount.hung) < 20


def test_a_patient_call_outlasts_a_hang_that_fails_another(mount):
    patient = [mount.call(b"/mnt/nfs/a", patience=600)]
    assert isinstance(mount.call(b"/mnt/nfs/b").exception(60), HungError)
    patient.append(mount.call(b"/mnt/nfs/c", patience=600))

    mount.is_back.set()

    assert [call.result(60) for call in patient] == [b"/mnt/nfs/a", b"/mnt/nfs/c"]


def test_a_call_that_was_given_up_is_not_overtaken_on_its_own_path(mount):
    stuck, later = threading.Event(), []
    with waiting_up_to(lambda: 0.5):
        first = mount.watchdog.submit((b"/home/fifo",), lambda _: stuck.wait())
        assert isinstance(first.exception(60), HungError)
        second = mount.watchdog.submit((b"/home/fifo",), later.append)

    assert (type(second.exception(60)), later) == (HungError, [])
    assert mount.call(b"/home/other").result(60) == b"/home/other"
    stuck.set()


def test_a_folder_is_tried_again_once_the_mounts_have_changed(mount, monkeypatch):
    assert isinstance(mount.call(b"/mnt/nfs/a").exception(60), HungError)

    monkeypatch.setattr(watchdog, "_table_of_mounts", lambda: b"mounted anew")

    assert mount.watchdog.submit((b"/mnt/nfs/a",), lambda _: "read").result(60) == "read"


def test_a_slow_call_that_makes_progress_is_not_given_up(mount):
    def walk():
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            sum(range(50_000))
            time.sleep(0.02)
        return "walked"

    with waiting_up_to(lambda: 1.0):
        call = mount.watchdog.submit((b"/data",), lambda call: call.run_here(walk))

    assert call.result(60) == "walked"
