from tests.release import deputy


def test_deputies_of_this_protocol_are_still_understood():
    assert deputy.current() == set(deputy.PINNED.read_text().splitlines()), deputy.__doc__
