import pytest

from headway.model.errors import BadInputError
from headway.model.signals import describe_signal, parse_signal


@pytest.mark.parametrize("text", ["USR1", "usr1", "SIGUSR1", "10"])
def test_a_signal_is_read_by_its_name_or_its_number(text):
    assert describe_signal(parse_signal(text)) == "SIGUSR1"


@pytest.mark.parametrize("text", ["", "0", "65", "-9", "SIG", "_DFL", "\N{FULLWIDTH DIGIT NINE}"])
def test_what_is_no_signal_is_refused(text):
    with pytest.raises(BadInputError, match="is not a signal"):
        parse_signal(text)
