import pytest

from tests.matrices import MEGATRON, check, check_script, job, marked, only, sbatch

TWO_NODES = "--nodes=2 --gres=gpu:8"
TORCHRUN = "torchrun --nnodes 2 --nproc_per_node 8"
ACCELERATE = "accelerate launch --num_machines 2 --num_processes 16"
LIGHTNING = "srun python fit.py --trainer.num_nodes 2 --trainer.devices"


def problems(command, options):
    found = check_script(sbatch(command, options)).problems
    return [problem for problem in found if problem.rule != "unchecked"]


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (f"srun torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON}", TWO_NODES),
        (f"srun torchrun --nnodes $SLURM_NNODES --nproc_per_node gpu {MEGATRON}", TWO_NODES),
        (f"srun torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON}", "-N2 -n2 --gpus-per-task=8"),
        (f"srun python {MEGATRON}", f"{TWO_NODES} --ntasks-per-node=8"),
        (f"srun python {MEGATRON}", "--nodes=2 --ntasks=16 --gpus=16"),
        (f"srun accelerate launch --num_machines 2 --num_processes 16 {MEGATRON}", TWO_NODES),
        (f"{TORCHRUN} --node_rank 1 {MEGATRON}", ""),
        (f"{TORCHRUN} --node_rank 2 --rdzv_backend c10d {MEGATRON}", ""),
        (f"{ACCELERATE} --use_deepspeed --deepspeed_hostfile hosts {MEGATRON}", TWO_NODES),
        (f"mpirun -np 16 python {MEGATRON}", f"{TWO_NODES} --ntasks-per-node=8"),
        (f"deepspeed --num_nodes 2 --num_gpus 8 {MEGATRON}", TWO_NODES),
        (
            f"srun --ntasks-per-node=1 torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON}",
            f"{TWO_NODES} --ntasks-per-node=8",
        ),
    ],
)
def test_sixteen_ranks_on_sixteen_gpus(command, options):
    report = check_script(sbatch(command, options))
    assert (report.problems, report.jobs[0].dp) == ((), 16)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (
            f"srun torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON}",
            "--nodes=2 --gres=gpu:a100:4",
            "torchrun starts 8 ranks a node on 4 GPUs",
        ),
        (
            f"srun torchrun --nnodes 4 --nproc_per_node 8 {MEGATRON}",
            TWO_NODES,
            "torchrun is told 4 nodes, but the job has 2",
        ),
        (f"srun torchrun --nproc_per_node 8 {MEGATRON}", TWO_NODES, "is not told so, and takes 1"),
        (
            f"srun torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON}",
            f"{TWO_NODES} --ntasks-per-node=8",
            "srun starts 8 copies of torchrun on each node",
        ),
        (
            f"srun accelerate launch --num_machines 2 --num_processes 8 {MEGATRON}",
            TWO_NODES,
            "counts all nodes' ranks; write 16",
        ),
        (
            f"srun accelerate launch --num_machines 2 --num_processes 15 {MEGATRON}",
            TWO_NODES,
            "15 does not divide among 2 nodes",
        ),
        (f"{TORCHRUN} {MEGATRON}", TWO_NODES, "torchrun waits for 2 nodes, but the script runs on"),
        (
            f"HEAD=$(srun -N1 hostname -I | head -1)\n{ACCELERATE} {MEGATRON}",
            TWO_NODES,
            "accelerate waits for 2 nodes, but the script runs on the first only",
        ),
        (f"{TORCHRUN} --node_rank 2 {MEGATRON}", "", "node rank 2, but is told of only 2 nodes"),
        (f"{ACCELERATE} --machine_rank=3 {MEGATRON}", "", "count from 0, so the last is 1"),
        (f"mpirun -np 32 python {MEGATRON}", TWO_NODES, "mpirun starts 16 ranks a node on 8"),
        (f"deepspeed --num_nodes 2 --num_gpus 16 {MEGATRON}", TWO_NODES, "16 ranks a node on 8"),
        (f"srun -N 4 python {MEGATRON}", TWO_NODES, "srun asks for 4 nodes, but the job has 2"),
        (
            f"srun python {MEGATRON}",
            "--nodes=1 --gres=gpu:2 --ntasks-per-node=2 --ntasks=1",
            "--ntasks 1 is not 1 node x 2 tasks a node = 2",
        ),
        (f"{LIGHTNING} 8", f"{TWO_NODES} --ntasks-per-node=1", "8 GPUs a node, but srun starts 1"),
        (f"{LIGHTNING} 8", "-N4 --gres=gpu:8 --ntasks-per-node=8", "Lightning is told 2 nodes"),
        (
            f"export WORLD_SIZE=8\nsrun python {MEGATRON}",
            f"{TWO_NODES} --ntasks-per-node=8",
            "WORLD_SIZE is 8, but srun starts 16 ranks",
        ),
        (f"CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node 4 {MEGATRON}", "", "4 ranks a node"),
    ],
)
def test_counts_that_disagree(command, options, message):
    assert message in only(problems(command, options), "allocation").full_message


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"srun torchrun --nnodes 2 --nproc_per_node 4 {MEGATRON}", "so 4 stay idle"),
        (f"pdsh -w $OTHERS ./worker &\n{TORCHRUN} {MEGATRON}", "start it with srun"),
        (f"{ACCELERATE} --config_file site.yaml {MEGATRON}", "start it with srun"),
        (f"srun torchrun --nnodes ${{N:-1}} --nproc_per_node 8 {MEGATRON}", "only by default"),
    ],
)
def test_what_may_be_meant_is_a_warning(command, message):
    assert message in only(problems(command, TWO_NODES), "allocation", "warning").hint


def test_a_ci_job_s_scheduler_parameters():
    script = f"srun torchrun --nnodes 1 --nproc_per_node 8 {MEGATRON}"
    text = job(script=script, SCHEDULER_PARAMETERS="--nodes=1 --gres=gpu:4")
    assert marked(only(check(text), "allocation")) == "8"
