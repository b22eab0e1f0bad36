import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.matrices import MEGATRON, sbatch

SCRIPT = """
    #!/bin/bash
    #SBATCH --nodes={nodes}
    #SBATCH --gres=gpu:8
    #SBATCH -p h100
    #SBATCH --qos=high
    #SBATCH --cpus-per-task=64
    #SBATCH --time=12:00:00
    module load cuda
    export NCCL_DEBUG=WARN
    CKPT=$SCRATCH/llama_{nodes}n
    ARGS="--micro-batch-size 2 --global-batch-size 512 --lr 3e-4 --train-iters 1000 {more}"
    srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 pretrain_gpt.py $ARGS \\
      --save $CKPT --load $CKPT --data-path $SCRATCH/web --wandb-exp-name "it's mine"
"""


@pytest.fixture
def family(write):
    def write_family(**more):
        for nodes in (2, 4, 8):
            text = SCRIPT.format(nodes=nodes, more=more.get(f"on_{nodes}", ""))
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
        *("--lr", "$LR", "--train-iters", "$TRAIN_ITERS", "--save", "$CKPT", "--load", "$CKPT"),
        *("--data-path", "$SCRATCH/web", "--wandb-exp-name", "it's mine"),
    ]
    assert spec["launch"]["setup"] == ["module load cuda", "CKPT=$SCRATCH/llama_${NUM_NODES}n"]
    assert spec["variables"] == {"NCCL_DEBUG": "WARN"}
    assert spec["node_types"] == {
        "8xh100": {"nodes": [2, 4, 8], "gpu": "h100-sxm5-80gb", "gpus": 8}
    }
    assert spec["slurm"] == {
        "partition": "h100",
        "time_limit": "12:00:00",
        "gpu_request": "gres",
        "options": ["--qos=high", "--cpus-per-task=64"],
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


@pytest.fixture
def one(jobmatrix, write):
    """Import one script under --strict. Returns the result and the spec."""

    def import_script(before="", flags="", srun="", after="", directives=""):
        launch = f"srun {srun} torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON} {flags}"
        options = f"--nodes=2 --gres=gpu:8 {directives}"
        write("a.sbatch", sbatch(f"{before}\n{launch}\n{after}", options))
        result = jobmatrix("import", "a.sbatch", "--strict")
        return result, yaml.safe_load(result.out)

    return import_script


def test_the_container_and_its_mounts(one):
    pyxis = "--container-image $IMAGE --container-mounts=/a:/a,$SCRATCH:/data"
    result, spec = one(
        "IMAGE=$HOME/torch.sqsh", srun=pyxis, directives="--exclude=node[1,2] --exclusive"
    )
    assert result.status == 0
    assert spec["launch"]["container"] == {"image": "$IMAGE", "mounts": ["/a:/a", "$SCRATCH:/data"]}
    assert spec["launch"]["setup"] == ["IMAGE=$HOME/torch.sqsh", "export IMAGE"]
    assert spec["slurm"]["options"] == ["--exclude=node[1,2]", "--exclusive"]


@pytest.mark.parametrize(
    ("change", "line", "said"),
    [
        ({"after": "python evaluate.py"}, 6, "this line"),
        ({"srun": "--cpu-bind=none"}, 5, "srun's --cpu-bind"),
        ({"srun": "singularity exec x.sif"}, 5, "singularity"),
        ({"directives": "--array=1-4"}, 4, "sbatch's --array"),
        ({"flags": '"$@"'}, 5, 'the word "$@"'),
        ({"before": "DATA=$1", "flags": "--data $DATA"}, 4, "this line"),
        ({"flags": "| tee log"}, 5, "the redirection"),
        ({"before": "export HF_TOKEN=abcdef"}, 4, "the value of HF_TOKEN"),
    ],
)
def test_what_is_dropped_is_named_with_its_line_and_fails_strict(one, change, line, said):
    result, _ = one(**change)
    assert result.status == 1
    assert re.search(
        rf"a.sbatch:{line}:\d+: warning: not carried over: {re.escape(said)}", result.err
    )


def test_some_scripts_of_a_folder_are_imported_together(jobmatrix, family, write):
    family()
    two = ("jobs/llama_2n.sbatch", "jobs/llama_8n.sbatch")
    [node_type] = yaml.safe_load(jobmatrix("import", *two).out)["node_types"].values()
    assert node_type["nodes"] == [2, 8]
    assert "no such file" in jobmatrix("import", *two, "jobs/typo.sbatch").err
    write("other/llama_16n.sbatch", SCRIPT.format(nodes=16, more=""))
    assert "of one folder" in jobmatrix("import", *two, "other/llama_16n.sbatch").err


@pytest.mark.parametrize("blank", ["CHANGE_THIS", "your-value-here", "xxxx", "TODO"])
def test_a_path_does_not_become_a_credential_that_has_the_same_placeholder(one, blank):
    before = f"export WANDB_API_KEY={blank}; DATA={blank}"
    _, spec = one(before=before, flags="--data-path $DATA/web")
    assert f"--data-path {blank}/web" in spec["launch"]["command"]


def test_a_line_that_moves_slurms_log_is_dropped_since_it_would_stop_the_job(one):
    before = "mv logs/${SLURM_JOB_ID}.out logs/latest.out"
    result, spec = one(directives="--output=logs/%j.out", before=before)
    assert "setup" not in spec["launch"]
    assert "as written, apart from 2 things not carried over" in result.err


def test_a_value_from_the_scripts_arguments_must_be_set_before_a_job_starts(one):
    _, spec = one("DATA=$1", "--data $DATA --seed $2")
    assert spec["launch"]["setup"] == [': "${DATA:?}"']
    assert spec["launch"]["command"].endswith('--data $DATA --seed "${SEED:?}"')


def test_a_flag_under_an_unknown_condition_goes_with_its_value(jobmatrix, write):
    lines = f'ARGS="{MEGATRON}"\nif [ -d last ]; then ARGS="$ARGS --load $HOME"; fi'
    write(
        "a.sbatch", sbatch(f"{lines}\nsrun torchrun --nnodes 2 --nproc_per_node 8 $ARGS --seed 1")
    )
    result = jobmatrix("import", "a.sbatch")
    assert yaml.safe_load(result.out)["launch"]["command"].endswith('"$LR" --seed 1')
    assert 'not carried over: the word "--load"' in result.err
    assert "renders 0 of 1 job as written" in result.err


def test_a_loop_over_learning_rates_becomes_a_sweep(jobmatrix, write):
    launch = f"srun torchrun --nnodes 2 --nproc_per_node 8 {MEGATRON.replace('1e-4', '$lr')}"
    write("a.sbatch", sbatch(f"for lr in 1e-4 2e-4; do\nmkdir $HOME/$lr\n{launch}\ndone"))
    spec = yaml.safe_load(jobmatrix("import", "a.sbatch").out)
    assert spec["phases"][0]["lr"] == ["1e-4", "2e-4"]
    assert spec["launch"]["setup"] == ["lr=${LR}", "mkdir $HOME/$lr"]


def test_a_git_ignored_file_stays_a_line_and_its_values_stay_names(one, write):
    write(".env", "WANDB_API_KEY=k3y-k3y\nBUCKET=private\n")
    result, spec = one("set -a; source .env; set +a", "--data $BUCKET/web")
    assert result.status == 0
    assert spec["launch"]["setup"] == ["set -a", "source .env", "set +a"]
    assert spec["launch"]["command"].endswith("--data $BUCKET/web")
    assert "variables" not in spec


def test_samples_are_no_change_and_an_mi250_counts_by_its_halves(jobmatrix, write):
    options = "--nodes=2 --ntasks-per-node=8 --gpus-per-node=mi250:8"
    write("a.sbatch", sbatch(f"srun python {MEGATRON} --train-samples 25600", options))
    result = jobmatrix("import", "a.sbatch", "--strict")
    spec = yaml.safe_load(result.out)
    assert result.status == 0
    assert spec["node_types"]["8xmi250x"]["gpu"] == "mi250x-gcd"
    assert (spec["launch"]["launcher"], spec["slurm"]["options"]) == (
        "srun",
        ["--gres=gpu:mi250:8"],
    )


def test_the_rendered_script_asks_for_the_same_type_of_gpu(jobmatrix, one):
    Path("spec.yaml").write_text(one(directives="--gres=gpu:a100:8")[0].out)
    jobmatrix("render", "spec.yaml", "--format", "slurm", "-o", "new")
    [script] = Path("new").glob("*.sbatch")
    assert re.findall(r"#SBATCH --gres=(.*)", script.read_text())[-1] == "gpu:a100:8"


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("", {"family": "gpt2", "layers": 32, "hidden": 4096, "heads": 32}),
        (
            "--swiglu --ffn-hidden-size 11008 --vocab-size 32000 "
            "--untie-embeddings-and-output-weights",
            "llama2-7b",
        ),
    ],
)
def test_the_models_shape(one, flags, model):
    _, spec = one(flags=f"--num-layers 32 --hidden-size 4096 --num-attention-heads 32 {flags}")
    assert spec["model"] == model


SCHEDULE = "--train-iters 1000 --lr-warmup-iters 100 --lr-decay-style cosine --min-lr {}"


def test_the_schedule_is_the_specs_from_now_on(one):
    result, spec = one(flags=SCHEDULE.format("3e-5"))
    assert result.status == 0
    assert spec["schedule"] == {"warmup_steps": 100, "decay": "cosine", "min_lr": "3e-5"}
    assert '--lr-warmup-iters "$LR_WARMUP_ITERS"' in spec["launch"]["command"]


@pytest.mark.parametrize(
    "flags", [SCHEDULE.format("0.0 --lr-decay-iters 500"), SCHEDULE.format("00")]
)
def test_a_schedule_that_the_spec_would_change_stays_in_the_command(one, flags):
    result, spec = one(flags=flags)
    assert (result.status, "schedule" in spec) == (0, False)
    assert spec["launch"]["command"].endswith(flags.removeprefix("--train-iters 1000"))


def test_jobs_that_shared_their_checkpoints_get_a_directory_each(jobmatrix, family):
    family()
    for path in Path("jobs").iterdir():
        path.write_text(re.sub(r"CKPT=.*", "CKPT=/runs/llama", path.read_text()))
    result = jobmatrix("import", "jobs")
    spec = yaml.safe_load(result.out)
    assert '--save "$CHECKPOINT_DIR" --load "$CHECKPOINT_DIR"' in spec["launch"]["command"]
    assert spec["slurm"]["checkpoint_root"] == "/runs/llama"
    assert "does not load what is there now" in result.err


def test_words_that_one_command_cannot_hold_are_reported(jobmatrix, family):
    family(on_4="--tag $USER")
    result = jobmatrix("import", "jobs", "--strict")
    assert result.status == 1
    assert 'this command loses "--tag $USER"' in result.err
    assert "renders 2 of 3 jobs as written" in result.err


def test_jobs_that_are_tuned_one_by_one_become_variants(jobmatrix, write):
    for n in range(1, 10):
        flags = (
            f"--micro-batch-size 1 --global-batch-size {8 * n * (n + 2)} --lr {n}.{n}1e-{n % 3 + 3}"
        )
        launch = f"srun torchrun --nnodes {n} --nproc_per_node 8 pretrain_gpt.py {flags}"
        write(f"jobs/gpt_{n}nodes.sh", sbatch(launch, f"--nodes={n} --gres=gpu:8"))
    result = jobmatrix("import", "jobs", "--strict")
    spec = yaml.safe_load(result.out)
    assert (result.status, "exclude" in spec) == (0, False)
    assert list(spec["variants"]) == [f"{n}nodes" for n in range(1, 10)]


def test_a_folder_with_no_job_is_named(jobmatrix, write):
    write("jobs/clean.sh", "rm -r build\n")
    result = jobmatrix("import", "jobs")
    assert result.status == 2
    assert "jobs: error: found no training job in this directory" in result.err
