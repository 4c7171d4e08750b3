import pytest

from headway.model.errors import BadInputError
from headway.server.submission.pairing import Sweep, pair_rows


def sweep(text):
    """A number is an array of that size. Text is a header and rows, parted by spaces."""
    if isinstance(text, int):
        return Sweep(text, (), ())
    header, *rows = text.split()
    return Sweep(len(rows), header.split(","), [row.encode().split(b",") for row in rows])


@pytest.mark.parametrize(
    ("theirs", "ours", "partners"),
    [
        ("sample a b c", "sample a c", (1, 3)),
        ("sample a b c", "Sample c b a", (3, 2, 1)),
        ("sample,file a,a.fq b,b.fq", "file,sample b.bam,b", (2,)),
        ("sample,group a,x b,x c,y", "sample,group b,y", (2,)),
        ("id,sample 1,a 2,b 3,c", "id,sample 1,b 2,c", (2, 3)),
        ("id 1 2 3", "id 3", (3,)),
        ("sample,lane a,1 a,2 b,1", "sample,lane b,1 a,2", (3, 2)),
        ("sample a b", "sample,lane a,1 a,2 b,1", (1, 1, 2)),
        ("line a b c", "line c", (3,)),
        ("lr,name 1,a 1,b", "line b", (2,)),
        ("line a b", "name,lr b,1", (2,)),
    ],
)
def test_rows_are_paired_by_what_identifies_them(theirs, ours, partners):
    assert tuple(pair_rows(sweep(ours), sweep(theirs), 7).partners) == partners


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (3, 2),
        ("sample a b c", 2),
        (2, "sample a b"),
        ("sample a b c", "sample a b"),
        ("group x x y", "group x x y"),
        ("seed 1 2 3", "seed 1 2"),
        ("sample,file a,a.fq b,b.fq", "sample,file a,a.fq b,b.trimmed.fq"),
        ("sample,file a,a.fq b,b.fq", "sample,file a,a.bam b,b.bam"),
        ("id,file 1,a.fq 2,b.fq", "id,file 1,a.bam 2,b.bam"),
        ("line a.fq b.fq", "line a.bam b.bam"),
        ("sample a b", "line a.bam b.bam"),
    ],
)
def test_sweeps_that_agree_pair_by_index(theirs, ours):
    assert pair_rows(sweep(ours), sweep(theirs), 7) is None


@pytest.mark.parametrize(
    ("theirs", "ours", "cause"),
    [
        ("sample a b c", "sample a d", "it has no sample 'd', which is in row 2"),
        ("id,sample 1,a 2,b", "id,sample 1,a 2,d", "it has no sample 'd'"),
        ("id,sample 1,a 2,b", "id,sample 1,d", "no column identifies"),
        ("group x x y", "group x y", "no column identifies"),
        ("group x x y", "group x x", "no column identifies"),
        ("group x x y", "group y x x", "no column identifies"),
        ("sample a b", "name b a", "no column identifies"),
        ("line a.fq b.fq", "line b.bam", "no column identifies"),
        ("sample,well a,p b,q", "sample,well a,q", "its row 1 by sample, and its row 2 by well"),
        (3, "sample a b", "it has 3 tasks"),
        ("sample a b", "line bam/b.bam bam/a.bam", "no column identifies"),
        ("fq,threads a.fq,4 b.fq,8", "bam,threads a.bam,8 b.bam,8", "here it is repeated"),
        ("lane,sample 5,a 6,b 7,c", "lane,sample 5,a 6,x", "it has no sample 'x'"),
        ("sample,genome a,hg b,hg", "id,genome b,hg a,hg", "no column identifies"),
        ("n,sample 1,a 2,a 3,b", "n,sample 1,b 2,a 3,a", "no column identifies"),
        ("n,sample 1,a 2,b 3,c", "n,name 1,b 2,c", "no column identifies"),
    ],
)
def test_a_pairing_that_is_not_certain_is_refused(theirs, ours, cause):
    with pytest.raises(BadInputError, match=cause):
        pair_rows(sweep(ours), sweep(theirs), 7)
