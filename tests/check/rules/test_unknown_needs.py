import pytest

from tests.matrices import (
    beside_a_sound_job,
    only,
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {script: x, needs: [suond]}\n", 'did you mean "sound"?'),
        ("a: {script: x, dependencies: [gone]}\n", "`dependencies` names"),
        ("a: {script: x, stage: build, needs: [{job: sound}]}\n", "a later stage"),
        ("a: {script: x, needs: [b]}\nb: {script: x, needs: [a]}\n", "cycle"),
    ],
)
def test_refusals(text, message):
    assert message in only(beside_a_sound_job(text), "unknown-needs").full_message


def test_needs_that_gitlab_accepts():
    text = """
    m: {script: x, parallel: {matrix: [{N: [1, 2]}]}}
    a: {script: x, needs: [m, "m: [2]", {job: gone, optional: true}, {project: p, job: j, ref: r}]}
    """
    assert not beside_a_sound_job(text)
