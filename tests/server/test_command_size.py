"""The limit on a command and its environment, which counts bytes."""

import pytest

from headway.model.errors import BadInputError
from headway.model.limits import MAX_COMMAND_BYTES
from headway.model.requests import Binary, Submission
from headway.model.users import Account, Caller
from headway.server.submission.intake import check_command_size, parse_submission


def parse(submission):
    parse_submission(submission, Caller("ada", Account()), int, "/checkpoints")


def of_size(size):
    argv, env = ["echo", "é"], {"É": "é", "RAW": Binary(b"\xff" * (size - 13))}
    return Submission(argv=argv, cwd="/", env=env)


@pytest.mark.parametrize("check", [parse, check_command_size])
def test_arguments_names_and_values_count_together(check):
    check(of_size(MAX_COMMAND_BYTES))

    with pytest.raises(BadInputError, match="Pass the data in a file"):
        check(of_size(MAX_COMMAND_BYTES + 1))
