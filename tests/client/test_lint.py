import pytest

from headway.client.lint import check_placeholders, check_script, check_unfilled


@pytest.mark.parametrize(
    ("text", "columns", "advice"),
    [
        (b"{indx}", [], "Did you mean {index}?"),
        (b"{name} {lrr}", ["name", "lr"], "Did you mean {lr}?"),
        (b"gzip {}", ["line"], "Write {line}."),
        (b"{/.}", ["line"], "Write {line:stem}."),
        (b"{seed}", [], "This sweep fills in {index}."),
        (b"train", ["lr"], "uses no value"),
        (b"{index}", None, "Add --array."),
    ],
)
def test_a_likely_slip_draws_a_warning_with_the_right_form(text, columns, advice):
    (warning,) = check_placeholders([text], columns)

    assert advice in warning


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (b"awk '{print $1}' {line}", ["line"]),
        (b"awk '{print}' ${HOME} a{1,2}", []),
        (b"find -exec rm {} ;", None),
        (b"print(f'{total}', {index})", []),
    ],
)
def test_other_programs_braces_draw_none(text, columns):
    assert list(check_placeholders([text], columns)) == []


def test_slurm_options_in_a_script_draw_a_warning(tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --gpus=2\n")

    (warning,) = check_script([b"bash", b"job.sh"], bytes(tmp_path))

    assert "#SBATCH" in warning


def test_an_argument_that_is_one_unknown_placeholder_draws_a_warning():
    (warning,) = check_placeholders([b"{name}", b"{sample}"], ["name"])

    assert "{sample} is left as it is" in warning


def test_a_placeholder_where_none_is_filled_draws_a_warning():
    (warning,) = check_unfilled("--env", [b"{lr}", b"{other}"], ["lr"])

    assert "{lr} is not filled in under --env" in warning
