"""A sweep's life as its operator sees it. It runs on this machine, and on a real Slurm."""

import json
from pathlib import Path

from tests.run.runner import local
from tests.run.runner.local import ANNEAL, PHASE, wait_until

# It holds at step 2 until the file `go-LR` exists, and crashes there if `crash-LR` does.
# Told to save, it saves and exits. Otherwise it saves only its last step.
TRAINER = """\
[[ $RANK == 0 ]] || exit 0
save() { echo $step >"$CHECKPOINT_DIR/next" && mv "$CHECKPOINT_DIR/next" "$CHECKPOINT_DIR/step"; }
trap 'save; exit 0' USR1
step=$JOBMATRIX_SAVED_STEP
while ((step < STEPS)); do
  step=$((step + 1))
  echo "$LR $step" >>trace
  echo "jobmatrix: step=$step step_s=30 loss=2.5"
  while ((step == 2)) && [[ ! -e go-$LR ]]; do
    [[ ! -e crash-$LR ]] || { echo "OSError: [Errno 28] No space left on device"; exit 1; }
    sleep 0.05
  done
done
save
"""
RATES = ("0.1", "0.2", "0.3")
PHASES = [{**PHASE, "lr": [float(lr) for lr in RATES]}, ANNEAL]

_PARSES = "import argparse; argparse.ArgumentParser('train.py').parse_args(['--dropuot'])"
_RESUMES = 'step=$(cat "$CHECKPOINT_DIR/step" 2>/dev/null || echo 0)'
_CANNOT_LOAD = "echo 'RuntimeError: Error(s) in loading state_dict for GPT'; exit 1"
# For `--smoke`: the check that each fails, its script, and the cause.
BROKEN_TRAINERS = [
    ("starts", f'exec python3 -c "{_PARSES}"', "unrecognized arguments: --dropuot"),
    ("fits", "echo 'RuntimeError: CUDA error: out of memory'; exit 1", "out of GPU memory"),
    ("saves", local.TRAINER.replace("echo $step >", "false && echo >"), "step 0 of 10 saved"),
    ("resumes", local.TRAINER.replace(_RESUMES, "step=0"), "began again at step 1"),
    (
        "resumes",
        f"((JOBMATRIX_SAVED_STEP == 0)) || {{ {_CANNOT_LOAD}; }}\n{local.TRAINER}",
        "loading state_dict",
    ),
    (
        "batch",
        local.TRAINER.replace("batch=$GLOBAL_BATCH", "batch=16"),
        "the trainer's global batch is 16, but the plan's is 8",
    ),
    ("starts", "exec python3 trian.py", "can't open file"),
]


def operate_a_sweep(jobmatrix, directory, backend):
    """`jobmatrix` runs a command in `directory`, and returns its exit status and its output."""

    def ok(*arguments):
        status, output = jobmatrix(*arguments)
        assert status == 0, output
        return output

    def jobs():
        return {job["name"]: job for job in json.loads(ok("status", "--format", "json"))["jobs"]}

    def state_of(name):
        return tuple(jobs()[name][key] for key in ("state", "step", "last_step", "attempt"))

    def trace():
        return (directory / "trace").read_text().splitlines()

    ok("submit", "spec.yaml", "--on", backend)
    submission = json.loads(ok("status", "--format", "json"))["submission"]
    firsts = [name for name, job in jobs().items() if job["last_step"] == 4]
    cancelled, crashed, healthy = firsts
    later = [name for name in jobs() if name not in firsts]
    wait_until(lambda: all(job["step"] == 2 for job in map(jobs().get, firsts)), "step 2")
    now = jobs()
    for name in firsts:
        assert (now[name]["state"], now[name]["attempt"]) == ("running", 1)
        assert (now[name]["loss"], now[name]["saved_step"]) == (2.5, None)
    assert [(now[name]["state"], now[name]["attempt"]) for name in later] == [("waiting", 0)] * 3

    _, report = jobmatrix("report", f"{submission}/logs", "--spec", "spec.yaml")
    assert "3 running" in report
    assert "3 waiting" in report
    assert "error" not in report
    assert "left out" not in report
    assert jobmatrix("report", submission, "--format", "junit")[1].count("<skipped") == 6

    assert f"{cancelled}: cancelled, with step 2 saved" in ok("cancel", submission, cancelled)
    assert state_of(cancelled) == ("cancelled", 2, 4, 1)
    assert state_of(healthy)[0] == "running"
    (directory / "crash-0.2").touch()
    (directory / "go-0.3").touch()
    assert jobmatrix("status", "--watch")[0] == 1
    assert state_of(crashed) == ("failed", 2, 4, 1)
    assert "No space left on device" in jobs()[crashed]["reason"]
    assert state_of(healthy) == ("completed", 4, 4, 1)
    assert sorted(jobs()[name]["state"] for name in later) == ["cancelled"] * 2 + ["completed"]
    assert "jobmatrix submit spec.yaml --resume " in ok("status").splitlines()[-1]

    before = len(trace())
    (directory / "go-0.2").touch()
    ok("submit", "spec.yaml", "--resume", submission)
    assert "6 jobs: 6 completed." in ok("status", "--watch")
    again = sorted(trace()[before:])
    assert again == [
        *(f"0.01 {step}" for step in (5, 5, 6, 6)),
        *("0.1 3", "0.1 4"),
        *(f"0.2 {step}" for step in (1, 2, 3, 4)),
    ]
    steps = [line.split()[1] for line in ok("logs", cancelled).splitlines() if "loss=" in line]
    assert steps == ["step=1", "step=2", "step=3", "step=4"]
    return Path(submission)
