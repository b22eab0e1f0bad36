import pytest

from tests.matrices import (
    beside_a_sound_job,
    check,
    job,
    only,
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {scirpt: x}\n", 'no keyword "scirpt"; did you mean "script"?'),
        ("a: {script: x, NNODES: 2}\n", "belongs under `variables`"),
        ("image: {script: x}\n", "is a keyword"),
        ("default: {variables: {A: b}}\n", "move it to the top level"),
        ("default: {tag: [gpu]}\n", 'did you mean "tags"?'),
        ("nil: {script: x}\n", "cannot name a job"),
        ("stagse: [test]\n", 'did you mean "stages"?'),
        ("Raw Blame History: 201 lines\n", "pasted"),
        ("a: {script: x, variables: {N: [1, 2]}}\n", "parallel:matrix"),
        ("a: {script: x, variables: [A=1]}\n", "must be a mapping"),
        ("a:\n  script:\n    - echo step: 1\n", "quote the whole line"),
        ("a: {script: x, tags: gpu}\n", "write [gpu]"),
        ("a: {script: x, needs: sound}\n", "`needs` must be a list"),
        ("a: {script: x, only: [main], rules: [when: always]}\n", "cannot stand beside `rules`"),
        ("a: {script: x, when: manually}\n", 'did you mean "manual"?'),
        ("a: {script: x, rules: [when: nevr]}\n", 'did you mean "never"?'),
        ("a: {script: x, variables: {A: {value: b, description: c}}}\n", "only a top-level"),
        ("a: {script: x, parallel: {matrix: [{R: [0.1, 0.2]}]}}\n", "only text and whole numbers"),
    ],
)
def test_refusals(text, message):
    assert message in only(beside_a_sound_job(text), "invalid-job").full_message


def test_what_a_misspelt_keyword_would_have_brought_is_not_missed_again():
    text = job(NODE_TYPE=None, BATCHSIZE=8, GRADIENT_STEPS=1) + "  extend: .a\n.a: {tags: [dgx1]}\n"
    only(check(text), "invalid-job")
