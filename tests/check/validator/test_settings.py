import pytest

from tests.matrices import MEGATRON

WRONG = f"torchrun --nproc_per_node 6 {MEGATRON}\n"


@pytest.fixture(autouse=True)
def repository(write):
    write(".git/HEAD", "")
    write("runs/right.sh", WRONG.replace("node 6", "node 8"))
    write("vendor/old/wrong.sh", WRONG)


@pytest.mark.parametrize(
    "settings",
    [
        "exclude: [vendor]",
        "exclude: ./vendor/old/",
        "exclude: ['**/wrong.sh']",
        "ignore: [batch-split]",
        "\ufeffignore:\r\n- batch-split\r\nexclude:\r\n",
    ],
)
@pytest.mark.parametrize("arguments", [["."], ["--changed", "vendor/old/wrong.sh"]])
def test_settings_silence_a_problem(jobmatrix, write, settings, arguments):
    assert jobmatrix("validate", *arguments).status == 1
    write(".jobmatrix.yaml", settings)
    assert jobmatrix("validate", *arguments).status == 0


def test_an_excluded_file_is_checked_when_it_is_named(jobmatrix, write):
    write(".jobmatrix.yaml", "exclude: [vendor]")
    assert jobmatrix("validate", "vendor/old/wrong.sh").status == 1


def test_the_runner_s_folder_is_skipped(jobmatrix, write):
    write("runs/.jobmatrix/wrong.sh", WRONG)
    assert jobmatrix("validate", "runs").status == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("excludes: [a]", '"exclude"'),
        ("ignore: [batch-splt]", '"batch-split"'),
        ("- vendor", "must be a mapping"),
        ("exclude: {a: b}", "must be a list"),
    ],
)
def test_a_mistake_in_the_settings_is_named(jobmatrix, write, settings, message):
    write(".jobmatrix.yaml", settings)
    result = jobmatrix("validate", ".")
    assert result.status == 2
    assert ".jobmatrix.yaml:1" in result.err
    assert message in result.err
