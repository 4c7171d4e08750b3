import pytest
from msgspec.structs import replace

from headway.client import authorized_keys
from headway.model.errors import RefusedError
from headway.model.views import KeyOffer

OFFER = KeyOffer("alice", "headway", "ssh-ed25519 AAAA", "exec '/a \"b\"/python'", "headway-0a")


@pytest.fixture
def file(tmp_path, monkeypatch):
    path = tmp_path / ".ssh/authorized_keys"
    monkeypatch.setattr(authorized_keys, "path", lambda: path)
    return path


def test_quotes_in_the_command_cannot_end_it():
    assert authorized_keys.line_for(OFFER) == (
        b'restrict,from="127.0.0.1,::1",command="exec \'/a \\"b\\"/python\'" '
        b"ssh-ed25519 AAAA headway-0a\n"
    )


@pytest.mark.parametrize(
    "change",
    [
        {"command": "a\nssh-ed25519 BBBB"},
        {"command": 'a\\",pty,command="b'},
        {"public_key": "ssh-ed25519 AAAA\nssh-ed25519 BBBB"},
        {"comment": "headway-0a\n"},
        {"comment": "mine@laptop"},
    ],
)
def test_an_offer_cannot_add_a_line_or_an_option(change):
    with pytest.raises(RefusedError):
        authorized_keys.line_for(replace(OFFER, **change))


def test_a_new_file_and_its_folder_are_private(file):
    authorized_keys.put([authorized_keys.line_for(OFFER)], OFFER.comment)

    assert [x.stat().st_mode & 0o777 for x in (file.parent, file)] == [0o700, 0o600]


def test_a_link_other_lines_and_another_servers_key_stay(file, tmp_path):
    others = b"# caf\xe9\r\nssh-ed25519 CCCC headway-laptop\n"
    others += authorized_keys.line_for(replace(OFFER, comment="headway-0b"))
    (target := tmp_path / "dotfile").write_bytes(others)
    file.parent.mkdir()
    file.symlink_to(target)
    newer = authorized_keys.line_for(replace(OFFER, public_key="ssh-ed25519 BBBB"))

    authorized_keys.put([authorized_keys.line_for(OFFER)], OFFER.comment)
    authorized_keys.put([newer], OFFER.comment)
    assert target.read_bytes() == others + newer

    assert authorized_keys.put([], OFFER.comment) == [newer]
    assert (file.is_symlink(), target.read_bytes()) == (True, others)
