import pytest

from tests.matrices import check, job, only, repaired


def last_differs(names):
    return "".join(
        job(name, NNODES=nodes, GBS=batch, MBS=2, LR="3e-4")
        for name, nodes, batch in zip(names.split(), (1, 2, 8), (256, 256, 512), strict=True)
    )


@pytest.mark.parametrize(
    "names",
    [
        "gpt2-small gpt2-medium gpt2-large",
        "gpt-125m gpt-1.3b gpt-6.7b",
        "bert t5 llama",
        "pretrain anneal finetune",
        "gpt-1.3b-n1 gpt-1.3b-n2 gpt-2.3b-n8",
        "resnet-50-n1 resnet-50-n2 resnet-101-n8",
        "llama-2-n1 llama-2-n2 llama-3-n8",
    ],
)
def test_names_that_tell_recipes_apart(names):
    assert not check(last_differs(names)).problems


@pytest.mark.parametrize("names", ["red green blue", "bert-a bert-b bert-c", "x-50 x-101 x-152"])
def test_a_guess_at_the_workload_is_never_repaired(names):
    text = last_differs(names)
    assert only(check(text), "global-batch").job == names.split()[-1]
    assert repaired(text) == text


@pytest.mark.parametrize(
    "names", ["t-a100-n1 t-a100-n2 t-h100-n8", "t-n1 t-n2 t-n8-fsdp", "job-1 job-2 job-3"]
)
def test_a_card_or_a_serial_number_makes_no_other_workload(names):
    text = last_differs(names)
    assert repaired(text) == text.replace("512", "256")


def test_jobs_with_other_config_files_are_not_repaired():
    text = last_differs("t-n1 t-n2 t-n8") + "    CONFIG: larger.json\n"
    only(check(text), "global-batch", "warning")
    assert repaired(text) == text


def test_a_job_that_is_compared_with_none_is_named():
    said = "found no similar job to compare with t-n8-new"
    assert f"ci.yml: {said}" in check(last_differs("t-n1 t-n2 t-n8-new")).assumptions


def test_matrix_rows_on_one_size_are_a_sweep():
    rows = "[{SEED: [1, 2, 3], LR: 2e-5}, {SEED: 1, LR: 1e-5}]"
    assert not check(job(GBS=64, MBS=1) + f"  parallel: {{matrix: {rows}}}\n").problems
