import pytest

from headway.model.sites import Credential, Validity
from headway.sites.credentials import check_validity
from tests.stand_ins.credentials import proxy, token


@pytest.mark.parametrize(
    ("key", "content", "mode", "expires", "problem"),
    [
        ("x509_proxy", proxy(2e9, 1.9e9), 0o600, 1.9e9, None),
        ("x509_proxy", b"text", 0o600, None, "holds no X.509 certificate"),
        ("token_file", b"# a comment\n" + token(exp=5), 0o600, 5, None),
        ("token_file", token(sub="a") + b"op.aq.ue", 0o600, None, None),
        ("token_file", b"\n", 0o600, None, "is empty"),
        ("ssh_key", b"key", 0o644, None, "others can read it"),
        ("ssh_key", None, 0, None, "cannot be read (No such file"),
    ],
    ids=range(7),
)
def test_a_file_tells_when_it_expires_or_what_is_wrong(
    tmp_path, key, content, mode, expires, problem
):
    if content:
        (tmp_path / "file").write_bytes(content)
        (tmp_path / "file").chmod(mode)

    validity = check_validity(Credential("x", **{key: str(tmp_path / "file")}))

    assert validity == Validity(expires, problem and validity.problem)
    assert (problem or "") in (validity.problem or "")
