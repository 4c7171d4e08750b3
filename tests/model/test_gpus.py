import pytest

from headway.model.errors import BadInputError
from headway.model.gpus import GpuNeeds, GpuSpec, describe_gpus, is_model, parse_gpus
from headway.model.names import check_target
from headway.model.resources import gpu_needs

G = 1 << 30


@pytest.mark.parametrize(
    ("typed", "gpus"),
    [
        ("2", 2),
        ("0", 0),
        ("1.0", 1),
        (".5", 0.5),
        ("0.29", 0.29),
        ("1/3", 0.333),
        ("0.6667", 0.666),
    ],
)
def test_a_number_of_gpus_is_read_and_a_part_is_rounded_down(typed, gpus):
    assert parse_gpus(typed) == gpus
    assert gpu_needs(parse_gpus(typed), None, ()).gpu_amount == gpus


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("1.5", "Ask for 1 or 2"),
        ("0.0004", "smallest part"),
        ("9" * 400, "must be from 0"),
        *((typed, "not a number of GPUs") for typed in ("0,5", "-1", "1/0", "nan", "", "a100:1")),
    ],
)
def test_any_other_number_of_gpus_is_refused(typed, cause):
    with pytest.raises(BadInputError, match=cause):
        parse_gpus(typed)


@pytest.mark.parametrize(
    ("name", "chosen_by", "not_by"),
    [
        ("NVIDIA A100-SXM4-80GB", ["a100", "A100-80GB", "nvidia_a100"], ["a10", "a100-40gb"]),
        ("NVIDIA RTX A1000", ["a1000"], ["a100"]),
        ("NVIDIA L40S", ["l40s"], ["l4", "l40"]),
        ("NVIDIA GeForce RTX 2080 Ti", ["2080", "2080ti", "rtx2080ti", "RTX 2080"], ["080"]),
        ("", [], ["a100"]),
    ],
)
def test_a_model_is_matched_by_whole_words_of_the_name(name, chosen_by, not_by):
    assert [model for model in chosen_by + not_by if is_model(name, model)] == chosen_by


def test_a_gpu_has_the_memory_that_it_is_sold_with_and_no_more():
    h100 = GpuSpec("NVIDIA H100 80GB HBM3", 81_559 << 20)

    assert [GpuNeeds(memory=size * G).amount_of(h100) for size in (80, 81)] == [1000, 0]
    assert GpuNeeds(memory=G).amount_of(GpuSpec()) == 0


@pytest.mark.parametrize(
    ("card_megabytes", "part", "count"),
    [(24_576, 8, 3), (24_564, 12, 2), (81_559, 10, 8), (81_559, 40, 2), (81_559, 41, 1)],
)
def test_a_gpu_holds_as_many_parts_as_the_memory_that_it_is_sold_with(card_megabytes, part, count):
    card = GpuSpec(memory=card_megabytes << 20)

    assert gpu_needs(None, part * G, ()).each_gpu.count_in([(card, 1000)]) == count


def test_no_part_has_more_than_a_hundredth_less_than_was_asked_for():
    card = GpuSpec(memory=81_559 << 20)

    for memory in range(1 << 20, 80 * G, 37 << 20):
        amount = gpu_needs(None, memory, ()).each_gpu.amount_of(card)
        assert amount <= 1000
        assert memory / 1.01 <= amount * card.memory / 1000 < memory + card.memory / 1000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((2, None, ()), "2 GPUs"),
        ((0.25, None, ()), "0.25 of a GPU"),
        ((None, 10 * G, ()), "10G of a GPU"),
        ((0.5, 10 * G, ()), "0.5 of a GPU (at least 10G)"),
        ((2, 40 * G, ["a100", "h100"]), "2 GPUs (a100 or h100, at least 40G)"),
        ((None, None, ["t4"]), "1 GPU (t4)"),
    ],
)
def test_what_the_options_ask_for_together(options, words):
    needs = gpu_needs(*options)

    assert describe_gpus(needs.gpus, needs.each_gpu) == words


@pytest.mark.parametrize(
    "options", [(0, G, ()), (0, None, ["t4"]), (1, None, ["--"]), (1, None, ["a100,t4"])]
)
def test_options_that_make_no_sense_together_are_refused(options):
    with pytest.raises(BadInputError):
        gpu_needs(*options)


@pytest.mark.parametrize("typed", ["a,b", "a&b", "a b"])
def test_two_labels_written_another_way_are_refused_with_both_spellings(typed):
    with pytest.raises(BadInputError, match=r"repeat the option.*'\+'"):
        check_target(typed)


@pytest.mark.parametrize("typed", ["ssd+", "+ssd", "c++"])
def test_a_plus_that_joins_nothing_is_refused_as_it_was_typed(typed):
    with pytest.raises(BadInputError) as caught:
        check_target(typed)

    assert str(caught.value).startswith(f"'{typed}' cannot be")


def test_a_part_that_was_worked_out_in_floats_loses_nothing():
    assert gpu_needs(1 - 0.9, None, ()).gpu_amount == 0.1
