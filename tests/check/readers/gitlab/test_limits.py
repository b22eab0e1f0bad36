import pytest

from matrix.text.problem import InputError
from tests.check.readers.gitlab.bombs import BOMBS
from tests.check.readers.gitlab.helpers import read


@pytest.mark.parametrize(("text", "limit"), BOMBS.values(), ids=BOMBS)
@pytest.mark.slow
def test_a_bomb_is_refused_by_the_name_of_its_limit(text, limit):
    with pytest.raises(InputError, match=limit):
        read(text)


def test_no_tag_runs_code(tmp_path):
    pipeline = read(f"job:\n  script: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n")
    assert len(pipeline.jobs) == 1
    assert not (tmp_path / "made").exists()
