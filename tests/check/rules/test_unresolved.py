import pytest

from tests.matrices import (
    beside_a_sound_job,
    only,
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ".base: {script: x}\na: {extends: .bsae}\n",
            'names ".bsae", which is not a job or a template; did you mean ".base"?',
        ),
        (".a: {extends: .b}\n.b: {extends: .a}\n", "cycle: .a -> .b -> .a"),
        (".t0: {}\n" + "".join(f".t{n + 1}: {{extends: .t{n}}}\n" for n in range(12)), "11 levels"),
        (
            "a: {script: !reference [.none, script]}\n",
            "!reference [.none, script] points at nothing",
        ),
        (".a: {x: !reference [.b, x]}\n.b: {x: !reference [.a, x]}\n", "forms a cycle"),
        ("a: {script: x, variables: {A: $B, B: $A}}\n", "variables form a cycle: A -> B -> A"),
        ("include: nowhere.yml\n", '"nowhere.yml" does not exist'),
        (
            "spec: {inputs: {size: {default: 1}}}\n---\na:\n  script: $[[ inputs.sise ]]\n",
            'no input "sise"',
        ),
    ],
)
def test_what_gitlab_cannot_put_together(text, message):
    assert message in only(beside_a_sound_job(text), "unresolved").full_message


def test_a_remote_include_may_define_the_parent():
    text = """
    include: {remote: 'https://example.com/ci.yml'}
    a: {extends: .theirs, needs: [b], stage: z}
    """
    assert "is not read" in only(beside_a_sound_job(text), "unchecked", "note").message
