from tests.matrices import check, only
from tests.specs import spec_text


def test_it_is_never_a_pass():
    assert "among 1 job" in only(check("lint: {script: ruff check}"), "no-training-job").message


def test_a_spec_is_recognised():
    assert "this is a spec" in only(check(spec_text()), "no-training-job").message
