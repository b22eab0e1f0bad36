"""What may well be meant is no error, and the pre-commit hook says nothing of it."""

import pytest

from matrix.check.validator.validate import validate
from tests.matrices import MEGATRON, check, job, only, sbatch


def scripts(write, batches, limits=None):
    """A script for each node count, with these global batches and time limits."""
    for nodes, batch in batches.items():
        command = f"srun torchrun --nnodes {nodes} --nproc_per_node 8 {MEGATRON}"
        options = f"--nodes={nodes} --gres=gpu:8 --time={(limits or {}).get(nodes, '48:00:00')}"
        yield write(f"gpt_{nodes}nodes.sh", sbatch(command.replace("256", str(batch)), options))


def assert_only_a_warning(paths, rule):
    assert not validate(paths, changed=True).problems
    return only(validate(paths[0].parent), rule, "warning")


@pytest.mark.parametrize("limit", ["00:10:00", "10", "10:00"])
def test_a_smoke_test_is_known_by_its_time_limit(limit, write):
    paths = list(scripts(write, {1: 16, 2: 1024, 4: 1024, 8: 1024}, {1: limit}))
    assert "differs in its time limit" in assert_only_a_warning(paths, "global-batch").hint


def test_a_large_job_that_needs_less_time_is_no_smoke_test(write):
    paths = list(scripts(write, {1: 1024, 2: 1024, 4: 1024, 16: 2048}, {16: "03:00:00"}))
    only(validate(paths, changed=True), "global-batch", "error")


def test_weak_scaling_may_stop_at_a_largest_batch(write):
    paths = list(scripts(write, {1: 128, 2: 256, 4: 512, 8: 1024, 16: 1024}))
    assert_only_a_warning(paths, "global-batch")


def test_a_ci_job_on_other_data_may_have_another_batch():
    text = "".join(
        job(f"gpt-n{nodes}", NNODES=nodes, GBS=batch, MBS=2, LR="1e-4", CORPUS=corpus)
        for nodes, batch, corpus in ((1, 256, "web"), (2, 256, "web"), (4, 512, "code"))
    )
    only(check(text), "global-batch", "warning")
    only(check(text.replace("code", "web")), "global-batch", "error")


def test_the_name_of_a_lone_script_may_be_out_of_date(write):
    command = f"torchrun --nproc_per_node 8 {MEGATRON} --tensor-model-parallel-size 2"
    assert_only_a_warning([write("gpt_tp4.sh", command)], "name-mismatch")


def test_the_one_node_of_a_script_with_blanks_is_a_guess(write):
    sizes = "--tensor-model-parallel-size 8 --pipeline-model-parallel-size 4"
    command = f"torchrun --nproc_per_node 8 {MEGATRON} {sizes}"
    only(validate(write("gpt.sh", command)), "layout", "error")
    assert_only_a_warning([write("gpt.sh", f'DATA="<your data>"\n{command}')], "layout")


def test_a_name_is_trusted_where_the_other_files_keep_theirs_right(write):
    for named, batch, nodes in ((1, 128, 1), (2, 768, 2), (4, 320, 4), (16, 1280, 8)):
        command = f"srun torchrun --nnodes {nodes} --nproc_per_node 8 {MEGATRON}"
        text = sbatch(command.replace("256", str(batch)), f"--nodes={nodes} --gres=gpu:8")
        path = write(f"gpt_{named}nodes.sh", text)
    only(validate(path.parent), "name-mismatch", "error")


def test_the_one_node_of_a_config_may_be_overridden(write):
    config = """
        trainer: {devices: 8, num_nodes: 1}
        model: {micro_batch_size: 1, global_batch_size: 2, optim: {lr: 1.0e-4}}
        """
    assert_only_a_warning([write("neva.yaml", config)], "batch-split")


def test_a_mistake_at_any_size_is_an_error_even_in_a_script_with_blanks(write):
    command = f'torchrun --nproc_per_node 8 {MEGATRON} --step-batch-size-schedule "0:16 1B:256"'
    path = write("gpt.sh", f'DATA="<your data>"\n{command}')
    only(validate([path], changed=True), "batch-schedule", "error")


def test_a_second_script_of_one_size_may_try_another_learning_rate(write):
    paths = list(scripts(write, {1: 1024, 2: 1024, 4: 1024}))
    paths.append(write("gpt_1node.sh", paths[0].read_text().replace("1e-4", "5e-5")))
    assert_only_a_warning(paths, "learning-rate")


def test_one_size_of_a_family_must_have_its_learning_rate(write):
    paths = list(scripts(write, {1: 1024, 2: 1024, 4: 1024}))
    paths[0].write_text(paths[0].read_text().replace("1e-4", "1e-3"))
    only(validate(paths, changed=True), "learning-rate", "error")


@pytest.mark.parametrize(("usual", "zero"), [("--lr 1e-4", "--lr 0"), ("--nodes=2", "--nodes=0")])
def test_a_zero_that_scripts_use(usual, zero, write):
    command = f"srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 {MEGATRON}"
    assert_only_a_warning([write("gpt.sh", sbatch(command).replace(usual, zero))], "invalid-value")
