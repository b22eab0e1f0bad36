import pytest

from tests.matrices import SOUND, bert, check, check_script, only


def test_a_job_twice():
    problem = only(check(SOUND + SOUND), "duplicate-key")
    assert (problem.job, problem.location.line) == ("sound", 9)


def test_a_variable_twice_is_the_only_message():
    text = bert().replace('LR: "6e-3"', 'LR: "6e-3"\n    LR: "6e-4"', 1)
    assert 'GitLab keeps "6e-4"' in only(check(text), "duplicate-key").message


def test_twice_with_one_value_is_harmless():
    assert (
        "same value" in only(check(SOUND + '    LR: "1e-3"\n'), "duplicate-key", "warning").message
    )


@pytest.mark.parametrize("second", [256, 512])
def test_a_key_twice_in_a_deepspeed_config(second):
    report = check(f'{{"train_batch_size": 512, "train_batch_size": {second}}}', gpus=8)
    assert only(report, "duplicate-key").message == "train_batch_size is given twice"


@pytest.mark.parametrize(
    ("repeated", "severity"),
    [
        ("saves: 1000\nsaves: 1000\n", "warning"),
        ("saves: epoch\nsaves: 1000\n", "error"),
        ("data: [a]\ndata: [b]\n", "error"),
    ],
)
def test_in_a_trainer_s_config_only_a_lost_value_is_an_error(repeated, severity):
    text = f"per_device_train_batch_size: 2\nlearning_rate: 3e-4\n{repeated}"
    assert (
        "given twice"
        in only(check_script(text, "sft.yaml", gpus=8), "duplicate-key", severity).message
    )
