"""The keywords of the Python client that take one name or several."""

import pytest

from headway.client.booking import build_booking
from headway.model.errors import BadInputError


@pytest.mark.parametrize("keyword", ["on", "prefer", "gpu_model"])
@pytest.mark.parametrize("value", [5, 0, ["gpu1", 5], b"gpu1"])
def test_a_name_that_is_not_a_string_is_bad_input(keyword, value):
    with pytest.raises(BadInputError, match="is not a name"):
        build_booking("+1h", {"for_": "1h", keyword: value})


@pytest.mark.parametrize("value", ["gpu1", ["gpu1"], ("gpu1",), {"gpu1"}])
def test_a_name_may_come_alone_or_in_any_collection(value):
    assert build_booking("+1h", {"for_": "1h", "on": value}).on == ["gpu1"]
