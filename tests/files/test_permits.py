import asyncio

import pytest

from headway.files import permits
from headway.files.permits import Permit, PermitCache, Use
from headway.files.protocol import (
    Answer,
    Base,
    Entry,
    FindFresh,
    ListFiles,
    OpenUpload,
    ReadFile,
    WriteUpload,
)
from headway.model.users import Account

JOB = Base(Account(), folder=b"/job")
SAVED = Base(Account(), folder=b"/saved")
UP = b".headway-up"
HELD = [
    Permit(Use.INPUT, JOB, b"in"),
    Permit(Use.SAVED, SAVED, b"1"),
    Permit(Use.UPLOAD, JOB, UP, parts=(b"runs/out",)),
    Permit(Use.UPLOAD, SAVED, UP, parts=(b".",)),
]


def opening(*entries, base=JOB):
    return OpenUpload(base, UP, [*entries], makes_base=False)


def folder(path, mode=0o755):
    return Entry(path, mode)


def link(path):
    return Entry(path, 0, link=b"/etc")


def find(request):
    async def fetch(*_):
        return HELD

    return asyncio.run(PermitCache(fetch).find("w", request))


@pytest.mark.parametrize(
    "asked",
    [
        ListFiles("", JOB, b"in"),
        ListFiles("", SAVED, b"1", keep_links=True),
        ReadFile(JOB, b"in/a/b", 0),
        FindFresh(JOB, [(b"in", None)]),
        opening(folder(b"."), folder(b"runs"), folder(b"runs/out/a"), link(b"runs/out/latest")),
        WriteUpload(JOB, UP + b"/runs/out/a/b", 0, 0o755),
        WriteUpload(SAVED, UP + b"/anything", 0, None),
    ],
)
def test_what_a_task_needs_is_permitted(asked):
    assert find(asked)


@pytest.mark.parametrize(
    "asked",
    [
        ListFiles("", JOB, b"."),
        ListFiles("", SAVED, b"1", keep_links=False),
        ListFiles("", SAVED, b"1/link/below", keep_links=True),
        ReadFile(JOB, b"input", 0),
        ReadFile(JOB, b"in/../secret", 0),
        ReadFile(JOB, b"/job/in", 0),
        ReadFile(Base(Account("bob", guest=True), folder=b"/job"), b"in", 0),
        FindFresh(JOB, [(b"in", None), (b"secret", None)]),
        opening(folder(b"other")),
        opening(folder(b"../runs/out")),
        opening(folder(b"runs/out", 0o2755)),
        opening(link(b"runs")),
        opening(link(b"runs/out/a"), link(b"runs/out/./a/b")),
        opening(link(b"."), base=SAVED),
        opening(link(b".headway-partial"), base=SAVED),
        WriteUpload(JOB, UP + b"/runs/other", 0, None),
        WriteUpload(JOB, UP + b"/../runs/out", 0, None),
        WriteUpload(JOB, UP + b"/runs/out", 0, 0o4755),
        WriteUpload(JOB, UP + b"2/runs/out", 0, None),
    ],
)
def test_nothing_else_is(asked):
    assert find(asked) is None


@pytest.mark.parametrize(
    "entry",
    [
        Entry(b"/home/x/.bashrc", 0o644, 1, "a" * 64),
        Entry(b"in/../../x", 0o644, 1, "a" * 64),
        Entry(b"other", 0o644, 1, "a" * 64),
        Entry(b"in/x", 0o4755, 1, "a" * 64),
        Entry(b"in/x", 0o644, 1, "../x"),
        link(b"in/x"),
    ],
)
def test_a_peers_listing_may_have_only_plain_files_below_what_was_asked_for(entry):
    asked, sound = ListFiles("", JOB, b"in"), [folder(b"in"), Entry(b"in/a", 0o644, 1, "a" * 64)]

    assert permits.is_sound_listing(asked, Answer(entries=sound))
    assert not permits.is_sound_listing(asked, Answer(entries=[*sound, entry]))


def test_a_permit_is_fetched_once_is_one_callers_and_expires(monkeypatch):
    held, fetches = {"w": HELD}, []

    async def fetch(caller, _):
        fetches.append(caller)
        await asyncio.sleep(0)
        return held.pop(caller, [])

    async def scenario():
        cache, read = PermitCache(fetch), ReadFile(JOB, b"in", 0)
        assert all(await asyncio.gather(*(cache.find("w", read) for _ in range(5))))
        assert (await cache.find("other", read), fetches) == (None, ["w", "other"])
        later = permits.time.monotonic() + permits.VALID_SECONDS
        monkeypatch.setattr(permits.time, "monotonic", lambda: later)
        assert await cache.find("w", read) is None

    asyncio.run(scenario())
