import pytest

from tests.check.readers.shell.bombs import BOMBS, LAUNCH


@pytest.mark.parametrize(("text", "message"), BOMBS.values(), ids=BOMBS)
@pytest.mark.slow
def test_a_bomb_meets_a_limit_or_is_left_unknown(text, message, jobmatrix, write):
    write("job.sh", text + LAUNCH)
    result = jobmatrix("validate", "job.sh")
    assert message in result.out + result.err


def test_nothing_is_run(jobmatrix, write, tmp_path):
    write("job.sh", "touch a; A=$(touch b); echo 1 > c; eval 'touch d'" + LAUNCH)
    jobmatrix("validate", "job.sh")
    assert [path.name for path in tmp_path.iterdir()] == ["job.sh"]
