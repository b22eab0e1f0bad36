from tests.matrices import MEGATRON, check_script, only, sbatch

TORCHRUN = "torchrun --nnodes 2 --nproc_per_node 8"


def test_the_batch_shell_gives_every_node_rank_0():
    report = check_script(sbatch(f"srun {TORCHRUN} --node_rank $SLURM_PROCID {MEGATRON}"))
    assert only(report, "rank-variable").location.line == 4


def test_each_task_s_own_shell_is_right():
    command = f'srun bash -c "{TORCHRUN} --node_rank \\$SLURM_PROCID {MEGATRON}"'
    assert not check_script(sbatch(command)).problems


def test_a_rendezvous_that_hands_out_the_ranks_survives_it():
    command = f"srun {TORCHRUN} --rdzv_backend c10d --node_rank $SLURM_NODEID {MEGATRON}"
    only(check_script(sbatch(command)), "rank-variable", "warning")
