import pytest

from tests.matrices import check, job, marked, only, repaired


def matrix(*jobs):
    return "".join(job(f"gpt-n{n}", NNODES=n, GBS=batch, MBS=2, LR=lr) for n, batch, lr in jobs)


@pytest.mark.parametrize(
    ("second", "message", "mark"),
    [
        ((4, 512, "6e-4"), "global batch is 512, but gpt-n1 uses 256", '"512"'),
        ((4, 256, "6e-3"), "learning rate is 0.006, but gpt-n1 uses 0.0006", '"6e-3"'),
    ],
)
def test_two_jobs_that_disagree(second, message, mark):
    text = matrix((1, 256, "6e-4"), second)
    problem = only(check(text), "no-majority", "warning")
    assert (problem.message, marked(problem), repaired(text)) == (message, mark, text)


def test_three_against_two_is_one_message():
    text = matrix(*((n, 512 if n in (4, 8) else 256, 1) for n in (1, 2, 4, 8, 16)))
    assert only(check(text), "no-majority", "warning").job == "gpt-n4"


@pytest.mark.parametrize("second", [(4, 256, "6e-4"), (4, 1024, "6e-4"), (4, 512, "1.2e-3")])
def test_agreement_weak_scaling_and_a_scaled_rate(second):
    assert not check(matrix((1, 256, "6e-4"), second)).problems


def test_two_values_on_the_same_nodes_are_a_sweep():
    text = "".join(job(f"gpt-run{lr}", GBS=256, MBS=2, LR=lr) for lr in (1, 2))
    assert not check(text).problems
