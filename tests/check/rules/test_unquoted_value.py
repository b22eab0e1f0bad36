import pytest

from tests.matrices import (
    SOUND,
    bert,
    check,
    only,
    repaired,
)


@pytest.mark.parametrize(
    ("written", "received"),
    [("04:00:00", "14400"), ("010", "8"), ("off", "false"), ("3.10", "3.1")],
)
def test_values_that_gitlab_rewrites(written, received):
    text = f"{SOUND}    WALLTIME: {written}\n"
    report = check(text)
    assert f'receives "{received}"' in only(report, "unquoted-value", "warning").message
    assert report.jobs[0].variables["WALLTIME"] == received
    assert repaired(text) == f'{SOUND}    WALLTIME: "{written}"\n'


@pytest.mark.parametrize("written", ["6.0e-3", "1.0e-5", "1_024", "0.10", "true", "08", "6e-3"])
def test_values_that_keep_their_meaning(written):
    assert not check(f"{SOUND}    OTHER: {written}\n").problems


def test_an_octal_setting_is_one_error_and_is_not_guessed_at():
    text = bert().replace('NNODES: "16"', "NNODES: 016", 1)
    assert 'receives "14"' in only(check(text), "unquoted-value").message
    assert repaired(text) == text


def test_a_date_sinks_the_file():
    assert (
        "refuses the file" in only(check(SOUND + "    DAY: 2024-01-01\n"), "unquoted-value").message
    )
