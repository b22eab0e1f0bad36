import pytest

from matrix.check.launch.solution import check_launch
from matrix.run.targets.own_shell import read_script
from tests.specs import solved


@pytest.fixture
def launch(write, tmp_path, monkeypatch):
    """The solution for 2 nodes of 8 GPUs with this script."""
    monkeypatch.chdir(tmp_path)

    def solve(script, node=None, **keys):
        write("run.sh", f"{script}\n")
        keys = keys if "command" in keys else {"script": "run.sh", **keys}
        return solved(node={"nodes": [2], **(node or {})}, launch=keys)

    return solve


def said(solution):
    return [
        f"{p.severity}: {p.full_message}" for p in check_launch(solution) if p.severity != "note"
    ]


@pytest.mark.parametrize(
    "start", ["$PYTHON -m torch.distributed.run", "./unseen.sh torchrun", "$(which torchrun)"]
)
def test_torchrun_behind_something_else_gets_one_task_a_node(start, launch):
    solution = launch(f"srun {start} --nnodes 2 --nproc_per_node 8 t.py --lr $LR")
    assert read_script(solution.spec, solution.jobs).launcher == "torchrun"
    assert said(solution) == []


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("srun torchrun --nnodes 2 --nproc_per_node 4", "torchrun starts 4 ranks a node on 8 GPUs"),
        ("srun torchrun --nnodes 2 --nproc_per_node 16", "starts 16 ranks a node on 8 GPUs"),
        ("srun torchrun --nnodes 2", "gives torchrun no --nproc_per_node"),
        ("srun torchrun --nnodes 1 --nproc_per_node 8", "is told 1 node, but the job has 2"),
        ("srun -N1 torchrun --nnodes 1 --nproc_per_node 8", "gives torchrun 1 as --nnodes"),
        ("srun torchrun --standalone --nproc_per_node 8", "torchrun is not told so"),
        ("torchrun --standalone --nproc_per_node 8", "start it with srun"),
        ("torchrun --nnodes 2 --nproc_per_node 8", "the script runs on the first only"),
        ("python", "shows no srun"),
        ("deepspeed --num_gpus 8", "shows no srun"),
        ("srun --ntasks-per-node=4 python", "srun starts 4 ranks a node on 8 GPUs"),
        ("srun accelerate launch --num_processes 8", "write 16"),
        ("#SBATCH --ntasks-per-node=4\nsrun python", "your own task count gives run.sh 8 tasks"),
        ("#SBATCH --ntasks=3\nsrun torchrun --nnodes 2 --nproc_per_node 8", "2 copies of torchrun"),
    ],
)
def test_too_few_or_too_many_ranks_are_one_error(start, expected, launch):
    [problem] = said(launch(f"{start} t.py --lr $LR"))
    assert problem.startswith("error")
    assert expected in problem


@pytest.mark.parametrize(
    "start",
    [
        "srun python",
        "#SBATCH --nodes=64 --gres=gpu:4\nsrun python",
        "srun torchrun --nnodes $SLURM_NNODES --nproc_per_node $GPUS_PER_NODE",
        "srun torchrun --nnodes $NNODES --nproc_per_node gpu",
        "export PET_NNODES=$NNODES PET_NPROC_PER_NODE=8\nsrun torchrun",
        "mpirun -np $((NNODES * GPUS_PER_NODE)) python",
        "deepspeed --hostfile hosts",
        "#SBATCH --ntasks=7\ndeepspeed --hostfile hosts",
        "#SBATCH --ntasks-per-node=8\nsrun --ntasks-per-node=1 "
        "torchrun --nnodes 2 --nproc_per_node 8",
    ],
)
def test_one_rank_a_gpu(start, launch):
    assert said(launch(f"{start} t.py --lr $LR")) == []


def test_a_script_that_may_reach_the_nodes_by_ssh_gets_no_error(launch):
    script = 'for host in $HOSTS; do ssh "$host" ./worker & done\npython t.py --lr $LR'
    assert [text.split(":")[0] for text in said(launch(script))] == ["warning"]


def test_a_wrong_command_on_one_of_two_ways_gets_no_error(launch):
    script = """if [ -f /tmp/debug ]; then torchrun --standalone t.py --lr $LR
        else srun torchrun --nnodes 2 --nproc_per_node 8 t.py --lr $LR; fi"""
    assert [text.split(":")[0] for text in said(launch(script))] == ["warning"]


def test_a_script_that_does_not_settle_its_launcher_asks_for_it(launch):
    script = "srun bash /opt/site/start.sh"
    [problem] = said(launch(script))
    assert problem.startswith("error: run.sh does not show how it starts its ranks")
    assert "set launch.launcher" in problem
    assert said(launch(script, launcher="torchrun")) == []
    assert said(launch(f"#SBATCH --ntasks-per-node=8\n{script}")) == []
    assert said(launch(script, node={"gpus": 1})) == []  # every launcher then has one task a node


def test_a_launcher_that_contradicts_the_script(launch):
    script = "srun torchrun --nnodes 2 --nproc_per_node 8 t.py --lr $LR"
    assert "error: srun starts 8 copies of torchrun" in said(launch(script, launcher="srun"))[0]


@pytest.mark.parametrize("setting", ["GPUS_PER_NODE=4", "CUDA_VISIBLE_DEVICES=0,1"])
def test_setup_lines_that_take_gpus_away(setting, launch):
    [problem] = said(launch("", command="t.py", setup=[f"export {setting}"]))
    assert problem.startswith(f"error: the trainer gets {setting}, but demo--DGX1_2x8x16 is solved")


def test_a_wrapper_that_starts_a_second_launcher(launch):
    start = 'torchrun --nproc_per_node 8 t.py "$@"'
    assert "error: the command leads to torchrun" in said(launch(start, command="bash run.sh"))[0]
    guarded = f'[ -z "$RANK" ] || exec python t.py "$@"\n{start}'
    assert said(launch(guarded, command="bash run.sh"))[0].startswith("warning")


@pytest.mark.parametrize("script", ["", "#!/bin/bash\rsrun python t.py"])
def test_a_script_that_shows_no_program_does_not_pass_in_silence(script, launch):
    [problem] = said(launch(script))
    assert problem.startswith("warning: run.sh starts no program")
