"""A project whose jobs run on this machine, with a few lines of shell for a trainer."""

import json
import re
import time
from pathlib import Path

import yaml

from matrix.run.runner.backends.local import JOB_MARK
from matrix.run.runner.processes import marked_processes
from matrix.run.runner.record import load_record
from matrix.run.runner.submission import Submission
from matrix.run.runner.submit import cancel, states_of

PATIENCE_S = 120  # only ever spent by a test that fails
PROGRESS = 'cat "$CHECKPOINT_DIR/step" 2>/dev/null'
PHASE = {"name": "main", "global_batch": 8, "lr": 0.1, "steps": 4, "max_micro_batch": 2}
ANNEAL = {**PHASE, "name": "anneal", "lr": 0.01, "steps": 2, "continues": True}

# It resumes from `step`, and `trace` says who really trained each step, and how.
# A test steers it with files in the project: `hold-at` and `quit-at` hold a step.
TRAINER = """\
[[ $RANK == 0 ]] || exit 0
step=$(cat "$CHECKPOINT_DIR/step" 2>/dev/null || echo 0)
while ((step < STEPS)); do
  step=$((step + 1))
  echo "$JOBMATRIX_JOB $PHASE $step $GLOBAL_BATCH $LR $NNODES" >>"$CHECKPOINT_DIR/trace"
  echo "jobmatrix: step=$step step_s=0.1 loss=2 global_batch=$GLOBAL_BATCH world_size=$WORLD_SIZE"
  echo $step >"$CHECKPOINT_DIR/next" && mv "$CHECKPOINT_DIR/next" "$CHECKPOINT_DIR/step"
  [[ ! -e quit-at || $(<quit-at) != "$step" ]] || exit 1
  while [[ -e hold-at && $(<hold-at) == "$step" ]]; do sleep 0.05; done
done
"""


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def endings(log):
    return re.findall(r"attempt=\d+ ended=(\S+) step=(\d+) .* next=(\w+)", log)


class LocalProject:
    def __init__(self, directory, jobmatrix):
        self.directory, self.jobmatrix = directory, jobmatrix
        self.root = directory / "runs 100%"

    def write(self, name, text):
        (self.directory / name).write_text(str(text))

    def remove(self, name):
        (self.directory / name).unlink(missing_ok=True)

    def define(self, script=TRAINER, *, nodes=(1,), gpus=1, launch=(), local=(), **keys):
        """A spec with these keys, whose command is the shell `script`. None drops a launch key."""
        launch = {"command": "bash t.sh", "launcher": "srun", "progress": PROGRESS, **dict(launch)}
        spec = {
            "name": "t",
            "node_types": {"box": {"gpu": "t4", "gpus": gpus, "nodes": list(nodes)}},
            "phases": [PHASE],
            "launch": {key: value for key, value in launch.items() if value is not None},
            "local": {"gpu_request": "none", "checkpoint_root": str(self.root), **dict(local)},
            **keys,
        }
        self.write("t.sh", script)
        self.write("spec.yaml", yaml.safe_dump(spec))

    def submit(self, *flags):
        return self.jobmatrix("submit", "spec.yaml", "--on", "local", *flags)

    def run(self, *flags):
        return self.submit("--wait", *flags)

    def resume(self, *flags):
        return self.run("--resume", self.submission.directory, *flags)

    def start(self, *flags):
        """Submits without waiting, and returns the names of the jobs that were queued."""
        result = self.submit("--format", "json", *flags)
        assert result.status == 0, result.err
        return [job["name"] for job in json.loads(result.out)["jobs"]]

    @property
    def submissions(self):
        return [Submission(path) for path in sorted(self.root.glob("t/*"))]

    @property
    def submission(self):
        [only] = self.submissions
        return only

    def path(self, run="box_1"):
        return self.submission.directory / run

    def record(self, run="box_1"):
        return load_record(self.path(run))

    def trace(self, run="box_1"):
        """Each trained step: the attempt, phase, step, global batch, learning rate and nodes."""
        path = self.path(run) / "trace"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def steps(self, run="box_1"):
        return [int(line[2]) for line in self.trace(run)]

    def log(self):
        return "".join(Path(each.log).read_text() for each in self.queued())

    def queued(self):
        receipts = (each for submission in self.submissions for each in submission.receipts())
        return [each for each in receipts if each.job_id and not each.was_finished]

    def states(self):
        """Each queued job's state, in the order of submission."""
        found = {}
        for submission in self.submissions:
            found |= states_of(submission, submission.receipts())
        return [found[each.job_id] for each in self.queued()]

    def wait(self):
        wait_until(lambda: all(state.has_ended for state in self.states()), "the jobs to end")
        for each in self.queued():
            wait_until(lambda id=each.job_id: not any(marked_processes(JOB_MARK, id)), "the ranks")
        return [state.word for state in self.states()]

    def wait_for_step(self, step, run="box_1"):
        path = self.path(run) / "step"
        wait_until(lambda: path.exists() and path.read_text() == f"{step}\n", f"step {step}")

    def cancel(self):
        for submission in self.submissions:
            cancel(submission, submission.receipts())
        return self.wait()
