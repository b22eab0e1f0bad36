import pytest

from matrix.text.problem import InputError
from tests.matrices import bert, check, only, repaired

WRONG = bert(changes={name: {"LR": "5e-3"} for name in ("bert--DGX1", "bert--DGX2")})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#1 DGX1 phase1", "# jobmatrix: ignore learning-rate\n#1 DGX1 phase1"),
        ("bert--DGX1:", "bert--DGX1:  # jobmatrix: ignore global-batch, learning-rate"),
        ('LR: "5e-3"', 'LR: "5e-3"  # jobmatrix: ignore[learning-rate] tuned by hand'),
    ],
)
def test_a_comment_silences_one_job(old, new):
    text = WRONG.replace(old, new, 1)
    assert only(check(text), "learning-rate").job == "bert--DGX2"
    assert repaired(text).count("5e-3") == 1


def test_a_comment_silences_only_the_rule_that_it_names():
    text = WRONG.replace("bert--DGX1:", "bert--DGX1:  # jobmatrix: ignore global-batch")
    assert len(check(text).problems) == 2


def test_a_misspelt_rule_is_told():
    text = bert() + "  # jobmatrix: ignore global-bach\n"
    assert "global-batch" in only(check(text), "unknown-rule", "warning").hint


def test_ignore_silences_a_run():
    assert not check(WRONG, ignore=["learning-rate"]).problems
    with pytest.raises(InputError, match='did you mean "learning-rate"'):
        check(WRONG, ignore=["learning_rate"])
