import os

import pytest

from headway.files.cache import Cache

PAGE = 4096


@pytest.fixture
def cache(tmp_path):
    return Cache(bytes(tmp_path), 3 * PAGE)


def keep(cache, *digests, pages=1):
    for digest in digests:
        with cache.reserve(pages * PAGE) as temporary:
            if temporary:
                cache.admit(temporary, digest, pages * PAGE)


def test_the_least_recently_used_goes_first(cache, tmp_path):
    keep(cache, "a", "b", "c")
    with cache.pinned("a"):
        pass

    keep(cache, "d")

    assert sorted(cache) == sorted(os.listdir(tmp_path)) == ["a", "c", "d"]


def test_a_file_in_use_stays_and_nothing_is_evicted_in_vain(cache):
    keep(cache, "a", "b", "c")

    with cache.pinned("a"):
        keep(cache, "huge", pages=3)
        assert sorted(cache) == ["a", "b", "c"]
        keep(cache, "large", pages=2)

    assert sorted(cache) == ["a", "large"]


def test_what_is_on_its_way_counts_and_leaves_nothing_if_it_fails(cache, tmp_path):
    with cache.reserve(2 * PAGE) as first, cache.reserve(2 * PAGE) as second:
        assert (bool(first), second) == (True, None)

    assert (cache.used, os.listdir(tmp_path)) == (0, [])


def test_a_folders_name_is_lost_with_any_of_its_files(cache):
    keep(cache, "a", "b", "c")
    assert cache.add_name(7, ["a", "b"])
    assert not cache.add_name(8, ["a", "z"])

    keep(cache, "d")

    assert cache.lost_names == [7]
