import pytest

from tests.check.readers.shell.helpers import command, rate
from tests.check.readers.shell.snippets import KNOWN, UNKNOWN


@pytest.mark.parametrize(("script", "received"), KNOWN)
def test_the_value_that_is_received(script, received):
    assert rate(script) == received


@pytest.mark.parametrize("script", UNKNOWN)
def test_what_cannot_be_known_is_unknown(script):
    assert rate(script) is None


def test_a_value_keeps_the_place_where_it_was_written():
    value = command('LR=3e-4\nARGS="--lr $LR"\ntorchrun t.py $ARGS\n').flags["--lr"]
    assert (value.name, value.place.start, value.place.written) == ("LR", 3, "3e-4")
    assert value.editable


def test_a_result_cannot_be_edited():
    assert not command("N=2\ntorchrun t.py --lr $((N * 2))\n").flags["--lr"].editable
