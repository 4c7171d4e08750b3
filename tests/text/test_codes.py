from collections import Counter

from headway.core.reasons import base, fit, moves, notices, obstacles, refusals, sites, story, waits

MODULES = [base, fit, moves, notices, obstacles, refusals, sites, story, waits]


def test_every_reason_has_a_code_of_its_own():
    reasons = base.Reason.__subclasses__()
    codes = Counter(reason.__struct_config__.tag for reason in reasons)

    assert {reason.__module__ for reason in reasons} == {module.__name__ for module in MODULES}
    assert [code for code, count in codes.items() if count > 1] == []
    assert all(code.islower() and code.isidentifier() for code in codes)
