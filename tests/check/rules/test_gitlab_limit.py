import pytest

from tests.matrices import (
    beside_a_sound_job,
    only,
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x" * 256 + ": {script: x}\n", "255 characters"),
        (f"a: {{script: x, needs: [{'sound, ' * 51}]}}\n", "limit is 50"),
        ("a: {script: x, parallel: 201}\n", "limit is 200"),
        (
            f"a: {{script: x, parallel: {{matrix: [{{A: {[*range(15)]}, B: {[*range(15)]}}}]}}}}\n",
            "225 jobs",
        ),
        ("a: {script: x, timeout: '1-12:00:00'}\n", "write 1d 12h"),
        ("a: {script: x, timeout: 5 weeks}\n", "one month"),
        ("a: {script: x, timeout: forever}\n", "cannot read the time"),
    ],
)
def test_limits(text, message):
    assert message in only(beside_a_sound_job(text), "gitlab-limit").full_message


@pytest.mark.parametrize("time", ["3h 30m", "2 hours and 20 mins", "two hours", "90", "4:30:00"])
def test_times_that_gitlab_reads(time):
    assert not beside_a_sound_job(f"a: {{script: x, timeout: '{time}'}}\n")
