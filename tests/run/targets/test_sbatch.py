"""The tasks that a job asks for, by what its script shows."""

import re

import pytest

from tests.specs import spec_text

PER_GPU, PER_NODE = ["--ntasks-per-node=8"], ["--ntasks-per-node=1"]


@pytest.fixture
def render(jobmatrix, write, tmp_path):
    """The task options of a job on two nodes of 8 GPUs, and what was said about them."""

    def run(script, **top):
        if script is not None:
            write("run.sub", f"#!/bin/bash\n{script}\n")
        spec = write("a.yaml", spec_text(node={"nodes": [2]}, **top))
        result = jobmatrix("render", spec, "--format=slurm", "-o", "jobs")
        assert result.status == 0, result.err
        (job,) = tmp_path.glob("jobs/*.sbatch")
        said = result.err.removesuffix("wrote jobs (1 job)\n")
        return re.findall(r"#SBATCH (--ntasks\S*)", job.read_text()), said

    return run


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('srun --ntasks-per-node=1 mkdir -p out\nsrun -l sh -c "$COMMAND"', PER_GPU),
        ("# srun torchrun train.py\nsrun python train.py --deepspeed --zero 2", PER_GPU),
        ("conda activate deepspeed\nmpirun python train.py", PER_GPU),
        ('srun --ntasks-per-node="$GPUS" ./bind.sh python train.py', PER_GPU),
        ("srun \\\n  torchrun --nnodes 2 --nproc_per_node 8 train.py", PER_NODE),
        (
            'RUN="python -m torch.distributed.run --nnodes 2 --nproc_per_node 8"\n'
            'srun bash -c "$RUN train.py"',
            PER_NODE,
        ),
        ("srun accelerate launch train.py", PER_NODE),
        ("deepspeed --hostfile hosts train.py", PER_NODE),
        ("srun --ntasks-per-node=1 python spawns.py", PER_NODE),
        ("srun bash tools/node.sh", PER_NODE),
        ('srun bash "$SLURM_SUBMIT_DIR/tools/node.sh"', PER_NODE),
        ("#SBATCH --ntasks-per-node 8  # one a GPU\nsrun python train.py", []),
        ("#SBATCH -N 2 -n2\r\nsrun torchrun --nnodes 2 --nproc_per_node 8 train.py", []),
        ("set -e\n#SBATCH --ntasks=2\nsrun python train.py", PER_GPU),
    ],
)
def test_the_script_shows_how_it_starts_its_ranks(render, write, script, expected):
    write("tools/node.sh", "torchrun --nnodes 2 --nproc_per_node 8 train.py\n")
    write("bind.sh", 'exec numactl "$@"\n')
    assert render(script, trainer="nvidia-bert") == (expected, "")


@pytest.mark.parametrize(
    ("trainer", "expected", "note"),
    [("nvidia-bert", PER_GPU, "end in a bare srun"), ("hf", PER_NODE, "with srun torchrun")],
)
def test_a_missing_script_goes_by_the_trainer(render, trainer, expected, note):
    options, said = render(None, trainer=trainer)
    assert options == expected
    assert note in said


def test_the_spec_s_launcher_settles_it(render):
    script = "#SBATCH --ntasks=2\nsrun bash /opt/start.sh"
    assert render(script, launch={"launcher": "srun"}) == ([*PER_GPU, "--ntasks=16"], "")


def test_a_count_among_the_options_wins_too(render):
    assert render("srun train.py", slurm={"options": ["--ntasks=16"]}) == (["--ntasks=16"], "")


def test_a_variable_overrides_the_partition_as_it_does_in_a_pipeline(render, tmp_path):
    render("srun a", slurm={"partition": "a"}, variables={"JOBMATRIX_PARTITION": "b"})
    assert "#SBATCH --partition=b\n" in next(tmp_path.glob("jobs/*.sbatch")).read_text()


def test_each_point_of_a_sweep_asks_for_its_own_partition(jobmatrix, write, tmp_path):
    variables = {"JOBMATRIX_PARTITION": ["a", "b"], "JOBMATRIX_ACCOUNT": ["x", "y"]}
    spec = write("a.yaml", spec_text(slurm={"partition": "usual"}, variables=variables))
    assert jobmatrix("render", spec, "--format=slurm", "-o", "jobs").status == 0
    asked = []
    for path in tmp_path.glob("jobs/*.sbatch"):
        text = path.read_text()
        asked.append("".join(re.findall(r"#SBATCH --(?:partition|account)=(.*)", text)))
        assert f"export JOBMATRIX_PARTITION={asked[-1][0]}\n" in text
    assert sorted(asked) == ["ax", "ay", "bx", "by"]


@pytest.mark.parametrize(
    ("variables", "cure"),
    [
        ({"SLURM_CLUSTERS": "other"}, "export it before you run submit.sh"),
        ({"JOBMATRIX_ACCOUNT": {"value": "$USER", "expand": True}}, "write it out"),
    ],
)
def test_a_variable_that_sbatch_cannot_see_gets_a_warning(render, variables, cure):
    assert cure in render("srun python train.py", variables=variables)[1]
