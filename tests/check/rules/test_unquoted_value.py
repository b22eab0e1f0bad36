import pytest

from tests.matrices import (
    SOUND,
    bert,
    check,
    only,
    repaired,
)


@pytest.mark.parametrize(
    ("written", "received", "quoted"),
    [
        ("04:00:00", "14400", "04:00:00"),
        ("3.10", "3.1", "3.10"),
        ("010", "8", "8"),
        ("off", "false", "false"),
        ("True", "true", "true"),
    ],
)
def test_quoting_keeps_what_the_job_receives_unless_that_is_a_mistake(written, received, quoted):
    text = f"{SOUND}    OTHER: {written}\n"
    report = check(text)
    assert f'receives "{received}"' in only(report, "unquoted-value", "warning").message
    assert report.jobs[0].variables["OTHER"] == received
    assert repaired(text, unsafe=False) == f'{SOUND}    OTHER: "{quoted}"\n'


def test_a_script_that_tests_the_variable_shows_which_value_is_meant():
    def pipeline(tested, written):
        script = f"""'[ "$RESUME" = "{tested}" ] && sbatch run.sub'"""
        return SOUND.replace("sbatch run.sub", script) + f"    RESUME: {written}\n"

    assert not check(pipeline("true", "yes")).problems
    assert repaired(pipeline("yes", "yes"), unsafe=False) == pipeline("yes", '"yes"')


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
