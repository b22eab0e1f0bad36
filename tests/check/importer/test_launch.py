import shlex

import pytest
import yaml

SCRIPT = """
    #!/bin/bash
    #SBATCH --nodes={nodes}
    #SBATCH --gres=gpu:8
    #SBATCH -p gpu
    #SBATCH --qos={qos}
    #SBATCH --cpus-per-task=64
    #SBATCH --time=12:00:00
    module load cuda
    export NCCL_DEBUG=WARN
    CKPT=$SCRATCH/llama
    ARGS="--micro-batch-size 2 --global-batch-size 512 --lr 3e-4 --train-iters 1000 {more}"
    srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 pretrain_gpt.py $ARGS \\
      --save $CKPT --load $CKPT --data-path $SCRATCH/web --wandb-exp-name "it's mine"
"""


@pytest.fixture
def family(write):
    def write_family(**more):
        for nodes in (2, 4, 8):
            text = SCRIPT.format(nodes=nodes, qos=f"q{nodes}", more=more.get(f"on_{nodes}", ""))
            write(f"jobs/llama_{nodes}n.sbatch", text)

    return write_family


def test_a_folder_of_scripts_becomes_a_spec_that_starts_the_same_command(jobmatrix, family):
    family()
    result = jobmatrix("import", "jobs", "--strict")
    spec = yaml.safe_load(result.out)
    assert result.status == 0
    assert "renders 3 of 3 jobs as written" in result.err
    assert shlex.split(spec["launch"]["command"]) == [
        *("pretrain_gpt.py", "--micro-batch-size", "$MBS", "--global-batch-size", "$GBS"),
        *("--lr", "$LR", "--train-iters", "$TRAIN_ITERS"),
        *("--save", "$CHECKPOINT_DIR", "--load", "$CHECKPOINT_DIR"),
        *("--data-path", "$SCRATCH/web", "--wandb-exp-name", "it's mine"),
    ]
    assert spec["variables"] == {"NCCL_DEBUG": "WARN"}
    assert spec["slurm"] == {
        "partition": "gpu",
        "time_limit": "12:00:00",
        "options": ["--cpus-per-task=64"],
    }


def test_the_imported_spec_renders_scripts_with_the_same_batches(jobmatrix, family):
    family()
    jobmatrix("import", "jobs", "-o", "spec.yaml")
    assert jobmatrix("render", "spec.yaml", "--format", "slurm", "-o", "new").status == 0
    old, new = (jobmatrix("validate", d, "--format", "json").json["jobs"] for d in ("jobs", "new"))
    sizes = [
        sorted((j["nodes"], j["micro_batch"], j["global_batch"]) for j in x) for x in (old, new)
    ]
    assert sizes == [[(2, 2, 512), (4, 2, 512), (8, 2, 512)]] * 2


@pytest.mark.parametrize(
    ("more", "said"),
    [("--log-interval 5", "the flags --log-interval"), ("$EXTRA", "known only when it runs")],
)
def test_what_the_command_loses_is_a_warning(jobmatrix, family, more, said):
    family(on_4=more)
    result = jobmatrix("import", "jobs", "--strict")
    assert result.status == 1
    assert said in result.err


def test_a_folder_with_no_job_is_named(jobmatrix, write):
    write("jobs/clean.sh", "rm -r build\n")
    result = jobmatrix("import", "jobs")
    assert result.status == 2
    assert "jobs: error: found no training job in this directory" in result.err
