import pytest

from headway.worker.processes.revalidation import MAX_PATHS_NAMED, paths_named

ENV = {b"HOME": b"/home/ann", b"DATA": b"/data", b"N": b"3", b"KEY": b"secret/key"}


@pytest.mark.parametrize(
    ("text", "path"),
    [
        (b"--data=runs/a", b"/job/runs/a"),
        (b"my runs/a", b"/job/my runs/a"),
        (b"sort <in/a|uniq", b"/job/in/a"),
        (b'cat "$DATA/${N}/a"', b"/data/3/a"),
        (b"cd $DATA;", b"/data"),
        (b"cat ~/a", b"/home/ann/a"),
        (b"--data=file:///runs/a", b"///runs/a"),
        (b"cat runs/$unknown/a", b"/job/runs/$unknown/a"),
        (b"python -c \"open('runs/a')\"", b"/job/runs/a"),
    ],
)
def test_a_path_is_found_in_an_argument_or_a_script(text, path):
    assert path in paths_named([text], b"/job", ENV)


def test_other_words_are_no_paths():
    assert paths_named([b"echo", b"$N", b"--lr=0.1", b"a/" * 3000], b"/job", ENV) == []


@pytest.mark.parametrize(
    "text",
    [
        b"login --key $KEY",
        b'bin/login -H "Bearer ${KEY}"',
        b"postgres://ann:secret@db/runs",
        b"bin/get 'https://example.org/hook/secret'",
    ],
)
def test_a_secret_in_a_variable_or_a_url_is_not_looked_up(text):
    assert not [path for path in paths_named([text], b"/job", ENV) if b"secret" in path]


def test_only_the_first_paths_of_a_long_script_count():
    script = b"".join(b"cat in/%d in/0\n" % number for number in range(5000))

    paths = paths_named([script], b"/job", ENV)

    assert paths == [b"/job/in/%d" % number for number in range(MAX_PATHS_NAMED)]
