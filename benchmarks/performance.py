"""Time jobmatrix beside its peers, and against itself at ten times the size: `make bench`."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from matrix.catalog.hardware import find_node_type
from matrix.catalog.models import find_model
from matrix.catalog.trainers import find_trainer
from matrix.core.layout import Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import estimate_speed

ROOT = Path(__file__).resolve().parents[1]
JOBMATRIX = Path(sys.executable).with_name("jobmatrix")
PEER_BIN = Path(os.environ.get("PEERS", ROOT / ".venv-peers")) / "bin"
GITLAB_CI_LOCAL = ROOT / ".tools/node_modules/.bin/gitlab-ci-local"
NODES = (1, 2, 4, 8, 16)
ALL_ON_AUTO = """
name: deepseek
model: deepseek-v3
trainer: megatron
training: {tp: auto, pp: auto, cp: auto, ep: auto, vpp: auto, sharding: auto, recompute: auto}
node_types: {DGXH100: {nodes: [64, 128, 256, 512, 1024]}}
phases: [{name: main, seq_len: 4096, global_batch: 16384, lr: 2.2e-4, tokens: 14.8T}]
"""

Command = Sequence[object]
Row = tuple[str, str, str, str, str]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def run(command: Command) -> Cost:
    environment = {**os.environ, "HOME": str(Path.cwd())}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def race(*commands: Command, rounds: int) -> list[Cost]:
    """Each command's median. They take turns, so that noise falls on all alike."""
    laps = [[run(command) for command in commands] for _ in range(rounds)]
    return [
        Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*laps, strict=True)
    ]


def write_inputs(jobs: int) -> None:
    """A spec of that many jobs, its pipeline, and a copy with a mistake in every 50th job."""
    rates = ", ".join(f"{n}e-6" for n in range(1, jobs // (2 * len(NODES)) + 1))
    Path(f"{jobs}.yaml").write_text(
        "name: bert\nmodel: bert-large\ntrainer: nvidia-bert\n"
        f"node_types: {{DGX1: {{nodes: {list(NODES)}}}, DGX2: {{nodes: {list(NODES)}}}}}\n"
        f"phases: [{{name: '1', seq_len: 128, global_batch: 65536, steps: 7038, lr: [{rates}]}}]\n"
    )
    seeds, decays = list(range(jobs // 100)), [n / 100 for n in range(25)]
    Path(f"{jobs}-points.yaml").write_text(
        "name: sweep\nmodel: [gpt2, gpt2-medium, gpt2-large, gpt2-xl]\ntrainer: hf\n"
        f"variables: {{SEED: {seeds}, DECAY: {decays}}}\nnode_types: {{DGXH100: {{nodes: [2]}}}}\n"
        "phases: [{name: a, seq_len: 1024, global_batch: 512, lr: 3e-4, tokens_per_parameter: 20}]"
    )
    run([JOBMATRIX, "render", f"{jobs}.yaml", "--style", "extends", "-o", f"{jobs}.yml"])
    blocks = Path(f"{jobs}.yml").read_text().split("\n\n")
    for index in range(30, len(blocks), 51):
        blocks[index] = blocks[index].replace('BATCHSIZE: "', 'BATCHSIZE: "1')
    Path(f"{jobs}-broken.yml").write_text("\n\n".join(blocks))


def terse_matrix(jobs: int) -> str:
    """As people type them: one small anchor, and four variables a job."""
    blocks = [".dgx1: &DGX1\n  tags: [dgx1]\n  script: sbatch --wait run.sub\n"]
    for rate, nodes in product(range(1, jobs // len(NODES) + 1), NODES):
        batch = 65536 // (8 * nodes)
        blocks.append(
            f"bert--DGX1_{nodes}x8x16x{batch // 16}_lr{rate}e-6:\n  <<: *DGX1\n  variables:\n"
            f'    NNODES: "{nodes}"\n    BATCHSIZE: "{batch}"\n'
            f'    LR: "{rate}e-6"\n    GRADIENT_STEPS: "{batch // 16}"\n'
        )
    return "\n".join(blocks)


def launch_script(family: int, nodes: int) -> str:
    """About 100 lines, as Megatron's users write them: settings, strings of flags, and srun."""
    model = "".join(f"  --model-option-{n} $((HIDDEN / {n})) \\\n" for n in range(1, 21))
    paths = "".join(f'PATH_{n}="$ROOT/part-{n}/$NAME"  # where it goes\n' for n in range(25))
    others = "".join(f'  --path-{n} "$PATH_{n}"\n' for n in range(25))
    return f"""#!/bin/bash
#SBATCH --job-name=gpt{family}
#SBATCH --nodes={nodes}
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
set -euo pipefail
export NCCL_DEBUG=WARN
ROOT=${{ROOT:-/data}}
NAME=gpt{family}
HIDDEN=4096
TP=2
MICRO_BATCH=2
MASTER=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
{paths}MODEL_ARGS=" \\
{model}  --tensor-model-parallel-size $TP --seq-length 2048"
OTHER_ARGS=(
{others})
if [ -d "$PATH_0" ]; then
  OTHER_ARGS+=(--load "$PATH_0")
fi
srun torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 8 --rdzv_endpoint "$MASTER" \\
  pretrain_gpt.py $MODEL_ARGS "${{OTHER_ARGS[@]}}" \\
  --micro-batch-size $MICRO_BATCH --global-batch-size 1024 --lr 3e-4
"""


def against(work: str, ours: Cost, peer: str, theirs: Cost, target: str) -> Row:
    ratio = f"{theirs.seconds / ours.seconds:.2f}x as fast"
    return work, f"{ours.seconds:.3f} s", f"{peer}: {theirs.seconds:.3f} s", ratio, target


def start_up() -> Iterator[Row]:
    imports = [sys.executable, "-c", "import typer, jinja2, jsonschema, yaml, ruamel.yaml"]
    wide = [JOBMATRIX, "render", "bert", "--nodes", "1,4,16,64"]
    search = [JOBMATRIX, "render", "llama2-70b", "--node-type", "DGXA100"]
    Path("open.yaml").write_text(ALL_ON_AUTO)
    Path("own.yaml").write_bytes(subprocess.check_output([JOBMATRIX, "init", "bert"]))
    own, planning = [JOBMATRIX, "render", "own.yaml"], [JOBMATRIX, "plan", "open.yaml"]
    costs = race(wide, imports, search, wide[:3], own, planning, rounds=31)
    ours, theirs, searched, plain, rendered, planned = costs
    yield against(
        "`render` of your own spec", rendered, "importing the five libraries", theirs, "1x"
    )
    yield against(
        "`render bert --nodes 1,4,16,64`", ours, "importing the five libraries", theirs, "1x"
    )
    yield against(
        "layout search, `llama2-70b`, 5 node counts", searched, "`render bert`", plain, "0.5x"
    )
    work = "`plan`, `deepseek-v3`, all on `auto`, 5 node counts"
    yield against(work, planned, "`render bert`", plain, "0.2x")


def validation() -> Iterator[Row]:
    run(["git", "init"])
    Path("terse.yml").write_text(terse_matrix(1000))
    for file, jobs in {"1000.yml": "rendered", "terse.yml": "terse"}.items():
        schema = [PEER_BIN / "check-jsonschema", "--builtin-schema", "vendor.gitlab-ci", file]
        listing = [GITLAB_CI_LOCAL, "--list", "--file", file]
        ours, checked, listed = race([JOBMATRIX, "validate", file], schema, listing, rounds=7)
        work = f"`validate`, 1,000 {jobs} jobs"
        yield against(work, ours, "check-jsonschema", checked, "4x" if jobs == "terse" else "3x")
        yield against(work, ours, "gitlab-ci-local `--list`", listed, "10x")


def scripts() -> Iterator[Row]:
    for size in (100, 1000):
        for family, nodes in product(range(size // len(NODES)), NODES):
            (folder := Path(f"scripts-{size}/gpt{family}")).mkdir(parents=True, exist_ok=True)
            (folder / f"train-{nodes}nodes.sh").write_text(launch_script(family, nodes))
    few, many = ([JOBMATRIX, "validate", f"scripts-{size}"] for size in (100, 1000))
    linting = ["shellcheck", "--severity=error", *Path("scripts-1000").rglob("*.sh")]
    small, large, linted = race(few, many, linting, rounds=3)
    work = "`validate`, 1,000 scripts"
    yield against(work, large, "shellcheck", linted, "5x")
    yield growth(work, large, "100 scripts", small)


def generated_scripts() -> Iterator[Row]:
    for jobs in (200, 2000):
        write_inputs(jobs)
        run([JOBMATRIX, "render", f"{jobs}.yaml", "--format", "slurm", "-o", f"sbatch-{jobs}"])
    small, large = race(*([JOBMATRIX, "validate", f"sbatch-{n}"] for n in (200, 2000)), rounds=3)
    yield growth("`validate`, 2,000 generated scripts", large, "200 scripts", small)


def growth(work: str, large: Cost, tenth: str, small: Cost) -> Row:
    result = f"{large.seconds / small.seconds:.1f}x the time, {large.megabytes:.0f} MB"
    return work, f"{large.seconds:.2f} s", f"{tenth}: {small.seconds:.2f} s", result, "12x, 300 MB"


def rendering() -> Iterator[Row]:
    plan = subprocess.check_output([JOBMATRIX, "plan", "1000.yaml", "--format", "json"])
    Path("plan.json").write_bytes(plan)
    [ours] = race([JOBMATRIX, "render", "1000.yaml"], rounds=5)
    theirs = run(
        [PEER_BIN / "python", ROOT / "benchmarks/peers/gcip_jobs.py", "plan.json", "g.yml"]
    )
    yield against("`render`, 1,000 jobs", ours, "gcip", theirs, "50x")


def estimating() -> Iterator[Row]:
    """Every estimate is for another length, so that no cache can answer."""
    fixed = find_model("llama2-7b"), find_trainer("megatron"), find_node_type("DGXA100"), 4
    training = Training(precision="mixed-bf16", attention="flash", tp=8)
    estimate_memory(Setup(*fixed, training, 512, 1, 8))  # loads the catalog
    lengths = range(1024, 3024)
    start = time.perf_counter()
    for seq_len in lengths:
        setup = Setup(*fixed, training, seq_len, 1, 8)
        estimate_memory(setup)
        estimate_speed(setup)
    ours = len(lengths) / (time.perf_counter() - start)
    script = ROOT / "benchmarks/peers/llm_analysis_rate.py"
    theirs = float(
        subprocess.check_output([PEER_BIN / "python", script], stderr=subprocess.DEVNULL)
    )
    work = "memory and time estimates, in process"
    yield (
        work,
        f"{ours:,.0f}/s",
        f"llm-analysis: {theirs:,.0f}/s",
        f"{ours / theirs:.2f}x as fast",
        "3x",
    )


def scaling() -> Iterator[Row]:
    lines = {
        "`render`": "$0 render $1.yaml",
        "`render`, a sweep of models and variables": "$0 render $1-points.yaml",
        "`validate`": "$0 validate $1.yml",
        "`validate --fix`": "cp $1-broken.yml fix.yml && $0 validate --fix --unsafe-fixes fix.yml",
        "`import`": "$0 import $1.yml",
    }
    for work, script in lines.items():
        commands = (["sh", "-c", script, JOBMATRIX, jobs] for jobs in (1000, 10_000))
        small, large = race(*commands, rounds=3)
        yield growth(f"{work}, 10,000 jobs", large, "1,000 jobs", small)


def main() -> None:
    compileall.compile_dir(ROOT / "matrix", quiet=1)  # as pip does on installing
    every = (start_up, validation, scripts, generated_scripts, rendering, estimating, scaling)
    parts = {part.__name__: part for part in every}
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for jobs in (1000, 10_000):
            write_inputs(jobs)
        print("| Work | jobmatrix | Beside | Result | Target |\n|---|--:|---|---|---|")
        for name in sys.argv[1:] or parts:
            for row in parts[name]():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
