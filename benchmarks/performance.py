"""Time jobmatrix beside its peers, and against itself at ten times the size: `make bench`.

It prints the rows of the table in docs/benchmarks.md. To run only some, name their functions:
`python -m benchmarks.performance start_up supervisor`.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.running_sweep import write_running_sweep
from matrix.catalog.hardware import find_node_type
from matrix.catalog.models import find_model
from matrix.catalog.trainers import find_trainer
from matrix.core.layout import Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import estimate_speed
from matrix.run.runner.backends.local import JOB_MARK
from matrix.run.runner.processes import marked_processes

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
SUPERVISED = """
name: watched
node_types: {box: {gpu: t4, gpus: 1, nodes: [1]}}
phases: [{name: main, global_batch: 8, lr: 0.1, steps: 75, max_micro_batch: 8}]
launch: {command: bash trainer.sh, launcher: srun, progress: 'cat "$CHECKPOINT_DIR/step"'}
local: {gpu_request: none, checkpoint_root: ~/runs}
"""
STEP_A_SECOND = """
for ((step = 1; step <= STEPS; step++)); do
  echo "jobmatrix: step=$step step_s=1 loss=2 global_batch=$GLOBAL_BATCH world_size=$WORLD_SIZE"
  echo $step >"$CHECKPOINT_DIR/step"
  sleep 1
done
"""

Command = Sequence[object]
Row = tuple[str, str, str, str]  # the work, our figure, what it is compared with, and the result


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def run(command: Command) -> Cost:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), **quiet)
    _, exit_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if exit_status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def race(*commands: Command, rounds: int) -> list[Cost]:
    """Each command's median. They take turns, so that noise falls on all alike."""
    laps = [[run(command) for command in commands] for _ in range(rounds)]
    return [
        Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*laps, strict=True)
    ]


@cache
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


def against(work: str, ours: Cost, peers: Mapping[str, Cost]) -> Row:
    times = "; ".join(f"{peer}: {cost.seconds:.2f} s" for peer, cost in peers.items())
    ratios = " and ".join(f"{cost.seconds / ours.seconds:.3g}x" for cost in peers.values())
    return work, f"{ours.seconds:.2f} s", times, f"{ratios} as fast"


def growth(work: str, small: Command, large: Command) -> Row:
    """Compare two commands, of which the second has ten times the input."""
    tenth, whole = race(small, large, rounds=1)
    ours = f"{whole.seconds:.1f} s, {whole.megabytes:.0f} MB"
    return work, ours, "a tenth of the input", f"{whole.seconds / tenth.seconds:.1f}x as long"


def start_up() -> Iterator[Row]:
    Path("open.yaml").write_text(ALL_ON_AUTO)
    Path("own.yaml").write_bytes(subprocess.check_output([JOBMATRIX, "init", "bert"]))
    own, imports, *others = race(
        [JOBMATRIX, "render", "own.yaml"],
        [sys.executable, "-c", "import typer, jinja2, jsonschema, yaml, ruamel.yaml"],
        [JOBMATRIX, "render", "bert", "--nodes", "1,4,16,64"],
        [JOBMATRIX, "render", "llama2-70b", "--node-type", "DGXA100"],
        [JOBMATRIX, "plan", "open.yaml"],
        rounds=11,
    )
    yield against("`render` of your own spec", own, {"importing the five libraries": imports})
    works = (
        "`render bert --nodes 1,4,16,64`",
        "`render llama2-70b`, which searches for layouts on 5 node counts",
        "`plan` of `deepseek-v3` with every choice on `auto`, 5 node counts",
    )
    for work, cost in zip(works, others, strict=True):
        yield work, f"{cost.seconds:.2f} s", "", ""


def validation() -> Iterator[Row]:
    run(["git", "init"])
    write_inputs(1000)
    Path("terse.yml").write_text(terse_matrix(1000))
    for file, jobs in {"1000.yml": "rendered", "terse.yml": "terse"}.items():
        schema = [PEER_BIN / "check-jsonschema", "--builtin-schema", "vendor.gitlab-ci", file]
        ours, checked = race([JOBMATRIX, "validate", file], schema, rounds=5)
        listed = run([GITLAB_CI_LOCAL, "--list", "--file", file])
        peers = {"check-jsonschema": checked, "gitlab-ci-local `--list`": listed}
        yield against(f"`validate`, 1,000 {jobs} jobs", ours, peers)


def scripts() -> Iterator[Row]:
    for size in (100, 200, 1000):
        for family, nodes in product(range(size // len(NODES)), NODES):
            (folder := Path(f"scripts-{size}/gpt{family}")).mkdir(parents=True, exist_ok=True)
            (folder / f"train-{nodes}nodes.sh").write_text(launch_script(family, nodes))
    [ours] = race([JOBMATRIX, "validate", "scripts-200"], rounds=3)
    linted = run(["shellcheck", "--severity=error", *Path("scripts-200").rglob("*.sh")])
    yield against("`validate`, 200 scripts", ours, {"shellcheck": linted})
    small, large = ([JOBMATRIX, "validate", f"scripts-{size}"] for size in (100, 1000))
    yield growth("`validate`, 1,000 scripts", small, large)


def generated_scripts() -> Iterator[Row]:
    for jobs in (200, 2000):
        write_inputs(jobs)
        run([JOBMATRIX, "render", f"{jobs}.yaml", "--format", "slurm", "-o", f"sbatch-{jobs}"])
    small, large = ([JOBMATRIX, "validate", f"sbatch-{jobs}"] for jobs in (200, 2000))
    yield growth("`validate`, 2,000 generated scripts", small, large)


def rendering() -> Iterator[Row]:
    write_inputs(1000)
    plan = subprocess.check_output([JOBMATRIX, "plan", "1000.yaml", "--format", "json"])
    Path("plan.json").write_bytes(plan)
    [ours] = race([JOBMATRIX, "render", "1000.yaml"], rounds=5)
    theirs = run(
        [PEER_BIN / "python", ROOT / "benchmarks/peers/gcip_jobs.py", "plan.json", "g.yml"]
    )
    yield against("`render`, 1,000 jobs", ours, {"gcip": theirs})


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
    yield work, f"{ours:,.0f}/s", f"llm-analysis: {theirs:,.0f}/s", f"{ours / theirs:.3g}x as fast"


def scaling() -> Iterator[Row]:
    lines = {
        "`render`": "$0 render $1.yaml",
        "`render`, a sweep of models and variables": "$0 render $1-points.yaml",
        "`validate`": "$0 validate $1.yml",
        "`validate --fix`": "cp $1-broken.yml fix.yml && $0 validate --fix --unsafe-fixes fix.yml",
        "`import`": "$0 import $1.yml",
    }
    for jobs in (1000, 10_000):
        write_inputs(jobs)
    for work, script in lines.items():
        small, large = (["sh", "-c", script, JOBMATRIX, jobs] for jobs in (1000, 10_000))
        yield growth(f"{work}, 10,000 jobs", small, large)


def status() -> Iterator[Row]:
    write_running_sweep(Path("sweep").absolute(), jobs=200, megabytes=100)
    ours, render = race([JOBMATRIX, "status", "sweep"], [JOBMATRIX, "render", "bert"], rounds=11)
    work, ratio = "`status`, 200 running jobs with logs of 100 MB", ours.seconds / render.seconds
    yield work, f"{ours.seconds:.2f} s", "`render bert`", f"{ratio:.1f}x as long"


def supervisor() -> Iterator[Row]:
    """The share of a core that the supervisor takes, over a minute in the middle of a run."""
    Path("watched.yaml").write_text(SUPERVISED)
    Path("trainer.sh").write_text(STEP_A_SECOND)
    submit = [JOBMATRIX, "submit", "watched.yaml", "--on", "local", "--format", "json"]
    [job] = json.loads(subprocess.check_output(submit, stderr=subprocess.DEVNULL))["jobs"]
    time.sleep(10)
    processes = marked_processes(JOB_MARK, job["id"])
    pid = min(each.pid for each in processes if b"\0supervise\0" in each.command)
    start, used_before = time.perf_counter(), cpu_seconds(pid)
    time.sleep(60)
    share = (cpu_seconds(pid) - used_before) / (time.perf_counter() - start)
    run([JOBMATRIX, "status", "--watch"])  # fails unless the job completes
    yield "the supervisor, while a trainer logs a step a second", f"{share:.2%} of a core", "", ""


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")  # utime, stime, cutime, cstime


PARTS = (
    start_up,
    validation,
    scripts,
    rendering,
    estimating,
    scaling,
    generated_scripts,
    status,
    supervisor,
)


def main() -> None:
    compileall.compile_dir(ROOT / "matrix", quiet=1)  # as pip does on installing
    parts = {part.__name__: part for part in PARTS}
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["HOME"] = os.environ["XDG_STATE_HOME"] = directory
        print("| Work | jobmatrix | Compared with | Result |\n|---|--:|---|---|")
        for name in sys.argv[1:] or parts:
            for row in parts[name]():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
