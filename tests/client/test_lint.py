import pytest

from headway.client.lint import check_folder, check_job_number, check_placeholders


@pytest.mark.parametrize(
    ("text", "columns", "advice"),
    [
        (b"gzip {}", ["line"], "Write {line}."),
        (b"{/.}", ["line"], "Write {line:stem}."),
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


def test_a_placeholder_where_none_is_filled_draws_a_warning():
    (in_folder,) = check_folder(b"/runs/{lr}/{other}", ["lr"])
    (in_command,) = check_job_number([b"train", b"--out=model-{job}"])

    assert "{lr} is not filled in under --cwd" in in_folder
    assert "$HEADWAY_JOB_ID" in in_command
