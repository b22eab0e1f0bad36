"""Scripts and the spec that is imported from them give a stand-in trainer the same words."""

import os
import random
import subprocess
from string import Template

import pytest

from matrix import solve
from matrix.plan.spec.load import load_spec
from matrix.text.expanded import Expanded

# Each stands in for a launcher: it passes over its options, and starts the rest.
PASS_ON = 'while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"'
AS_TORCHRUN = f'set -- "${{@//\\$\\$/\\$}}"; {PASS_ON}'  # it reads `$$` as `$`
TRAINER = 'printf "%s\\0" "$@" "EXTRA=${EXTRA-}" "$(cat side.txt 2>/dev/null)" >"$WORDS"'
ENVIRONMENT = {"SCRATCH": "/scratch", "SPACED": "x  y", "WORDS": "words"}
# A line that comes first, and the words that use it. {n} is the job's node count.
HABITS = [
    ("", "--data-path 0.3 /d/a 0.7 /d/b"),
    ("", "--data /d/a --data /d/b --set a=1 --set b=2"),
    ("", """--prefix "" --x="" --neg -1 positional"""),
    ("", """--json '{"a": [1, "b c"]}' --cost '$5' --name "it's \\"mine\\"" """),
    ("", '--glob "data/*.bin" --raw data/*.bin --home ~/x'),
    ("", '--quoted "$SPACED" --split $SPACED --none $NOT_SET'),
    ("", '--default "${NOT_SET:-a b}" ${SPACED:+--given "$SPACED"}'),
    ("", "--run run_{n}n --seed 1{n}7"),
    ("", "--here $PWD/x --who $(cat data/who)"),
    ('MIX="0.7 /web 0.3 /code"', '--mix $MIX --as-one "$MIX"'),
    ('LIST=(--item "a b" --item "")', '"${LIST[@]}"'),
    ("OUT=$SCRATCH/runs/{n}\nOUT=$OUT/logs", "--out $OUT --out-too=${OUT}_2"),
    ("WHO=$(cat data/who)", '--owner "$WHO" --base "${WHO%% *}"'),
    ('MORE=""\nif [ -d data ]; then MORE="--more 1"; fi', "$MORE"),
    ("if [ {n} -gt 2 ]; then BIG='--big --depth 3'; else BIG=''; fi", "$BIG"),
    ("WARMUP=$((4000 / {n}))", "--warmup $WARMUP"),
    ("export EXTRA=$SCRATCH/cache", ""),
    ("export EXTRA='a $b {n}'", ""),
    ("source common.sh", '--common "$COMMON"'),
    ("source .env", '--bucket "$BUCKET"'),
    ("name() { echo x-$(cat data/who); }\nTAG=$(name)", '--tag "$TAG"'),
    ("cat > side.txt <<EOF\nbatch $BATCH on {n}\nEOF", "--again $BATCH"),
]
SOLVED = [
    "--micro-batch-size 2 --global-batch-size $BATCH --lr 3e-4",
    "--micro-batch-size=2 --global-batch-size=$((BATCH)) --lr=${LEARNING_RATE:-1e-4}",
    "--per_device_train_batch_size 4 --gradient_accumulation_steps $((16 / {n})) "
    "--learning_rate 2e-5",
]
TORCHRUN = "torchrun --nnodes=$SLURM_NNODES --nproc_per_node=8 train.py"
LAUNCHES = [
    f"srun {TORCHRUN} WORDS",
    f'ARGS=(WORDS)\nsrun {TORCHRUN} \\\n  "${{ARGS[@]}}"',
    f'train() {{\n  srun {TORCHRUN} "$@"\n}}\ntrain WORDS',
]


def family(choose):
    """A script for each of three node counts, with a few habits in common."""
    habits = choose.sample(HABITS, choose.randint(2, 6))
    words = [used for _, used in habits]
    words.insert(choose.randint(0, len(words)), choose.choice(SOLVED))
    launch = choose.choice(LAUNCHES).replace("WORDS", " ".join(words))
    head = ["#!/bin/bash", "#SBATCH --nodes={n} --gres=gpu:8", "BATCH=512"]
    script = "\n".join([*head, *(line for line, _ in habits if line), launch, ""])
    return {nodes: script.replace("{n}", str(nodes)) for nodes in (1, 2, 4)}


def received(job):
    return {
        name: Template(text).safe_substitute(job.variables) if isinstance(text, Expanded) else text
        for name, text in job.variables.items()
    }


@pytest.fixture
def words_of(tmp_path, write):
    """Run bash in a project with stand-ins. Returns what the trainer was given."""
    for name, body in {
        "bin/srun": PASS_ON,
        "bin/torchrun": AS_TORCHRUN,
        "bin/train.py": TRAINER,
    }.items():
        write(name, f"#!/bin/bash\n{body}\n").chmod(0o755)
    files = {"data/a.bin": "", "data/b.bin": "", "data/who": "Ada L", ".env": "BUCKET='my b'\n"}
    for name, text in (files | {"common.sh": "COMMON='from a file'\n"}).items():
        write(name, text)
    write(".git/HEAD", "")
    environment = ENVIRONMENT | {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.defpath}"}

    def run(code, variables):
        (tmp_path / "side.txt").unlink(missing_ok=True)
        subprocess.run(["bash", "-ec", code], cwd=tmp_path, env=environment | variables, check=True)
        return (tmp_path / "words").read_text().split("\0")

    return run


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 110))]
)
def test_the_trainer_gets_the_same_words(seed, jobmatrix, write, words_of):
    scripts = family(random.Random(seed))
    for nodes, text in scripts.items():
        write(f"jobs/gpt_{nodes}nodes.sbatch", text)
    result = jobmatrix("import", "jobs", "--strict", "-o", "spec.yaml")
    assert result.status == 0, result.err
    solution = solve(load_spec("spec.yaml"))
    launch = solution.spec.launch
    assert sorted(job.nodes for job in solution) == [1, 2, 4]
    for job in solution:
        expected = words_of(scripts[job.nodes], {"SLURM_NNODES": str(job.nodes)})
        code = "\n".join([*launch.setup, launch.command])
        assert words_of(code, received(job)) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_also_when_the_runner_starts_it(seed, jobmatrix, write, words_of, tmp_path, monkeypatch):
    """The same, with `submit --on local` in the place of a bare bash."""
    script = family(random.Random(f"runner {seed}"))[1]
    write("gpt.sbatch", script)
    expected = words_of(script, {"SLURM_NNODES": "1"})
    (tmp_path / "words").unlink()
    spec = jobmatrix("import", "gpt.sbatch", "--strict").out
    write("spec.yaml", f"{spec}local: {{gpu_request: none, checkpoint_root: {tmp_path}/runs}}\n")
    for name, value in (ENVIRONMENT | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    result = jobmatrix("submit", "spec.yaml", "--on", "local", "--wait")
    assert result.status == 0, result.out + result.err
    assert (tmp_path / "words").read_text().split("\0") == expected
