import pytest

from tests.matrices import (
    beside_a_sound_job,
    only,
)

ANCHORS = ".a: &a {script: x, image: one}\n.b: &b {image: two}\n.c: &c {tags: [c]}\n"


def test_two_merges_that_conflict():
    problem = only(
        beside_a_sound_job(ANCHORS + "j:\n  <<: *a\n  <<: *b\n"), "merge-conflict", "warning"
    )
    assert problem.message == "*a and *b both set image"
    assert "[*b, *a]" in problem.hint


@pytest.mark.parametrize(
    "body", ["<<: *a\n  <<: *c", "<<: [*a, *b]", "<<: *a\n  <<: *b\n  image: own"]
)
def test_merges_that_every_tool_reads_alike(body):
    assert not beside_a_sound_job(f"{ANCHORS}j:\n  {body}\n")
