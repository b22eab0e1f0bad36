"""Random sequences of what a busy user does to a run, and what must hold after each."""

import os
import random
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest

from matrix.run.runner.backends.local import JOB_MARK
from matrix.run.runner.processes import marked_processes
from matrix.run.runner.record import load_record, recorded_runs
from tests.run.runner.local import ANNEAL, PHASE, wait_until

INSTALLED = sys.executable


class User:
    def __init__(self, project, rng):
        self.project, self.rng = project, rng
        self.main, self.anneal, self.nodes = {**PHASE, "steps": 6}, {**ANNEAL, "steps": 3}, 1
        self.most_saved = {}
        self.define()

    def define(self):
        phases = [self.main, self.anneal]
        self.project.define(nodes=[self.nodes], phases=phases, local={"restarts": 1})

    def resume_flags(self):
        accept = ["--accept-changes"] if self.rng.random() < 0.5 else []
        return ["--resume", str(self.project.submissions[-1].directory), *accept]

    def submit(self):
        self.project.start()

    def resume(self):
        assert self.project.submit(*self.resume_flags()).status in (0, 1)

    def resume_twice(self):
        command = [INSTALLED, "-m", "matrix", "submit", "spec.yaml", *self.resume_flags()]
        both = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        assert not any("Traceback" in each.communicate()[1] for each in both)

    def edit(self):
        phase = self.rng.choice([self.main, self.anneal])
        key = self.rng.choice(["lr", "global_batch", "steps"])
        phase[key] = {"lr": phase["lr"] / 2, "global_batch": 24 - phase["global_batch"]}.get(
            key, phase["steps"] + self.rng.choice([-1, 2]) or 1
        )
        self.define()

    def move(self):
        self.nodes = 3 - self.nodes
        self.define()
        self.resume()

    def kill(self):
        """One of the jobs' processes, or all of them, as when a machine dies."""
        jobs = self.project.queued()
        pids = [p.pid for each in jobs for p in marked_processes(JOB_MARK, each.job_id)]
        for pid in self.rng.sample(pids, self.rng.choice([min(1, len(pids)), len(pids)])):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def cancel(self):
        self.project.cancel()

    def directories(self):
        return [path for each in self.project.submissions for path in recorded_runs(each.directory)]

    def let_it_train(self):
        """Until every job has ended, or is held a few steps further on."""
        held_at = max(self.most_saved.values(), default=0) + self.rng.choice([1, 2])
        self.project.write("hold-at", held_at)

        def is_still():
            ended = [state.has_ended for state in self.project.states()]
            return all(ended) or held_at in map(saved_step, self.directories())

        wait_until(is_still, "training")

    def check_no_checkpoint_is_lost(self):
        for directory in self.directories():
            assert saved_step(directory) >= self.most_saved.get(directory, 0)
            self.most_saved[directory] = saved_step(directory)


def saved_step(directory):
    path = directory / "step"
    return int(path.read_text()) if path.exists() else 0


def recorded_setting(phase, key, step):
    later = [change for change in phase.changes if change.key == key and change.from_step >= step]
    return float(later[0].old if later else phase.trains[key])


def check_history(directory):
    record, path = load_record(directory), directory / "trace"
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    writers = [writer for writer, _ in groupby(line[0] for line in lines)]
    assert len(writers) == len(set(writers)), "two attempts wrote at once"

    # A step that was trained but not saved is trained again, and only the last time counts.
    kept = {int(line[2]): line for line in lines if int(line[2]) <= saved_step(directory)}
    assert sorted(kept) == list(range(1, saved_step(directory) + 1))
    assert len(lines) <= len(kept) + len(writers)
    for step, (_, name, _, batch, lr, _) in kept.items():
        phase = record.phase(name)
        assert phase.first_step < step <= phase.last_step
        assert float(batch) == recorded_setting(phase, "global_batch", step)
        assert float(lr) == pytest.approx(recorded_setting(phase, "lr", step))
    return kept


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", 8))))
def test_whatever_a_user_does(project, seed):
    rng = random.Random(seed)
    user = User(project, rng)
    project.write("hold-at", 1)
    user.submit()
    actions = [user.submit, user.resume_twice, *[user.resume, user.move, user.edit] * 2]
    for _ in range(8):
        user.let_it_train()
        rng.choice([user.kill, user.kill, user.cancel, user.edit])()
        rng.choice(actions)()
        user.check_no_checkpoint_is_lost()
    project.remove("hold-at")
    states = project.wait()
    user.check_no_checkpoint_is_lost()

    kept = {str(directory): check_history(directory) for directory in user.directories()}
    for job, state in zip(project.queued(), states, strict=True):
        if state == "COMPLETED":
            first = load_record(Path(job.directory)).phase(job.phase).first_step
            own = [kept[job.directory][step][1] for step in range(first + 1, job.last_step + 1)]
            assert set(own) == {job.phase}
