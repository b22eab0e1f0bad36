import pytest

from tests.matrices import MEGATRON, bert, sbatch


def test_the_spec_goes_to_standard_output_and_validates_the_file(jobmatrix, write):
    result = jobmatrix("import", write("ci.yml", bert()))
    assert "renders 14 of 14 jobs as written" in result.err
    assert (
        jobmatrix("validate", "ci.yml", "--strict", "--spec", write("bert.yaml", result.out)).status
        == 0
    )


def test_an_outlier_fails_only_under_strict(jobmatrix, write):
    write("ci.yml", bert(changes={"bert--DGX1": {"LR": 1}}))
    assert [jobmatrix("import", "ci.yml", *flags).status for flags in ([], ["--strict"])] == [0, 1]


def test_it_overwrites_nothing_unasked(jobmatrix, write):
    path = write("ci.yml", bert())
    assert (jobmatrix("import", path, "-o", path).status, path.read_text()) == (2, bert())
    assert jobmatrix("import", path, "-o", path, "--force").status == 0
    assert "max_micro_batch" in path.read_text()


def test_the_spec_says_which_of_its_values_stand_in(jobmatrix, write):
    job = "a: {script: train, variables: {NNODES: 2, BATCHSIZE: 64, GRADIENT_STEPS: 2, LR: 1e-3}}"
    spec = jobmatrix("import", write("ci.yml", job), "--gpus-per-node", 4).out
    assert "until then jobs submit run.sub" in spec
    assert "a100-sxm4-80gb is a stand-in" in spec
    assert "stand-in" not in jobmatrix("import", write("bert.yml", bert())).out


def test_the_only_rate_is_that_of_a_job_whose_batch_does_not_divide(jobmatrix, write):
    write(
        "ci.yml",
        """
        .t: {script: srun train.py, variables: {GPUS_PER_NODE: 8, MBS: 4, GBS: 512}}
        gpt-n2: {extends: .t, variables: {NUM_NODES: 2}}
        gpt-n13: {extends: .t, variables: {NUM_NODES: 13, GBS: 1024, LR: 6e-4}}
        """,
    )
    result = jobmatrix("import", "ci.yml")
    assert (result.status, "a learning rate that a spec can hold" in result.err) == (1, True)


@pytest.mark.parametrize(
    "script",
    [
        f"srun torchrun {MEGATRON} --note \x1b[31m",
        f'if [ -d /data ]; then\n  mkdir "\x1b[31m"\nfi\nsrun torchrun {MEGATRON}',
    ],
    ids=["command", "setup"],
)
def test_a_control_code_in_a_script_is_escaped_and_named(jobmatrix, write, script):
    result = jobmatrix("import", write("job.sh", sbatch(script)))
    assert ("\\e[31m" in result.out, "\x1b" in result.out + result.err) == (True, False)
    assert "invisible character" in result.err
