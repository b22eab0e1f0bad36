import pytest

from tests.check.readers.gitlab.helpers import read, variables


@pytest.mark.parametrize(
    ("lines", "winner"),
    [
        (["<<: *a", "<<: *b"], "b"),
        (["<<: [*a, *b]"], "a"),
        (["X: own", "<<: *a"], "a"),
        (["<<: *a", "X: own"], "own"),
        (["<<: *a", "X: own", "<<: *b"], "b"),
        (["X: first", "X: last"], "last"),
        (['"<<": *a'], "a"),
    ],
)
def test_keys_apply_in_written_order(lines, winner):
    body = "".join(f"    {line}\n" for line in lines)
    text = f".old: &a {{X: old}}\n.a: &a {{X: a}}\n.b: &b {{X: b}}\njob:\n  variables:\n{body}"
    assert variables(read(text)) == {"job": {"X": winner}}
