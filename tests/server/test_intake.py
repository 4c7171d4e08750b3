"""The sizes of a submission, and its environment."""

import pytest

from headway.model.errors import BadInputError
from headway.model.limits import MAX_COMMAND_BYTES
from headway.model.requests import Binary, Submission
from headway.model.users import Account, Caller
from headway.server.submission.intake import (
    EnvironmentEncoder,
    check_command_size,
    parse_submission,
)


def parse(submission, encoder=None):
    return parse_submission(submission, Caller("ada", Account()), int, "/checkpoints", encoder)


def of_size(size):
    argv, env = ["echo", "é"], {"É": "é", "RAW": Binary(b"\xff" * (size - 13))}
    return Submission(argv=argv, cwd="/", env=env)


@pytest.mark.parametrize("check", [parse, check_command_size])
def test_arguments_names_and_values_count_together(check):
    check(of_size(MAX_COMMAND_BYTES))

    with pytest.raises(BadInputError, match="Pass the data in a file"):
        check(of_size(MAX_COMMAND_BYTES + 1))


def test_only_jobs_with_the_same_environment_share_its_encoding():
    encoder = EnvironmentEncoder()

    def env_of(**env):
        return parse(Submission(argv=["true"], cwd="/", env=env), encoder)[1].command.env

    assert env_of(A="1") is env_of(A="1")
    for _ in range(2):
        with pytest.raises(BadInputError, match="variable A has a NUL"):
            env_of(A="\0")
    assert [env_of(A="1"), env_of(A="2"), env_of()] == [{b"A": b"1"}, {b"A": b"2"}, {}]


def test_a_job_has_the_width_of_its_rows():
    spec, _ = parse(Submission(argv=["echo", "{a}"], cwd="/", columns=["a"], rows=[["x" * 5000]]))

    assert spec.row_bytes == pytest.approx(5000, abs=20)
