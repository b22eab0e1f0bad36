"""Run trials until each group of jobs has had its share: start what is due, record what ends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence, Record
from matrix.plan.measurements.key import SetupKey
from matrix.plan.solver.short_runs import short_runs
from matrix.plan.solver.solution import Solution
from matrix.plan.tuning.jobs import JobGroup
from matrix.plan.tuning.policy import FIRST_TRIALS
from matrix.plan.tuning.progress import Progress
from matrix.run.logs.jobs import SpecJobs
from matrix.run.runner.job import Job
from matrix.run.tuning.queue import QueuedTrial, TrialQueue, key_of
from matrix.run.tuning.result import NO_STEP_TIME, TrialResult, read_result
from matrix.text.numbers import amount
from matrix.text.problem import Location, NoSolution, Problem


@dataclass
class _GroupState:
    group: JobGroup
    setups: dict[str, Setup]  # the candidates, by `key_of`
    refused: set[Setup] = field(default_factory=set)  # by the launch checks
    # Until a trial has been timed, a failure may be the command's fault, and not the layout's.
    unrecorded_failures: list[TrialResult] = field(default_factory=list)
    longest_trial_s: float = 0  # of those that were timed
    is_done: bool = False


@dataclass(kw_only=True)
class Tuner:
    solution: Solution
    groups: Sequence[JobGroup]
    evidence: Evidence  # grows with every trial
    queue: TrialQueue
    most_trials: int  # for each group
    steps: int | None  # of a trial; None lets each group decide
    most_at_once: int | None
    # Makes the runner's job from a solution with one trial. Raises NoSolution.
    prepare: Callable[[Solution], Job]
    # Adds to the measurements file, and returns all that the file then holds.
    record: Callable[[Sequence[Record]], Sequence[Record]]
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._states = [
            _GroupState(group, {key_of(setup): setup for setup in group.candidates})
            for group in self.groups
        ]
        self._spec_jobs = SpecJobs(self.solution.spec, Evidence())
        self._numbers = count(1)
        self._has_named_submission = False
        self._known_held: set[str] = set()  # by job id

    def run(self) -> list[Progress]:
        """Tune every group. However this ends, it cancels the trials that are still running."""
        try:
            for trial in self._live():
                self.say(f"taking over {trial.receipt.name}, job {trial.receipt.job_id}")
            self._start_what_is_due()
            while live := self._live():
                self.queue.poll(live)
                for trial in live:
                    if trial.state.has_ended:
                        self._finish(trial)
                    else:
                        self._look_after(trial)
                if any(trial.state.has_ended for trial in live):
                    self._start_what_is_due()
        finally:
            for trial in self._live():
                trial.cancel()
        return [self._progress(state) for state in self._states]

    def problems(self) -> list[Problem]:
        """An error for each group that has no winner."""
        return [_why_no_winner(s) for s in self._states if not self._progress(s).winner]

    def _live(self) -> list[QueuedTrial]:
        """The queue's trials of these groups. It may also hold those of another selection."""
        return [t for t in self.queue.trials if any(t.key in s.setups for s in self._states)]

    def _state_of(self, trial: QueuedTrial) -> _GroupState:
        return next(state for state in self._states if trial.key in state.setups)

    def _progress(self, state: _GroupState) -> Progress:
        failures = (result.record for result in state.unrecorded_failures)
        evidence = Evidence((*self.evidence.records, *failures))
        return Progress(state.group, evidence, self.most_trials)

    def _start_what_is_due(self) -> None:
        for state in self._states:
            while self._has_room() and (setup := self._next_setup(state)):
                self._start(state, setup)

    def _has_room(self) -> bool:
        return self.most_at_once is None or len(self._live()) < self.most_at_once

    def _next_setup(self, state: _GroupState) -> Setup | None:
        """The first trials start together. Each later one waits for all results before it."""
        if state.is_done:
            return None
        running = [state.setups[t.key] for t in self.queue.trials if t.key in state.setups]
        progress = self._progress(state)
        if due := progress.first_trials_due(running, state.refused):
            return due[0]
        if running:
            return None
        is_command_broken = len(state.unrecorded_failures) >= FIRST_TRIALS
        setup = None if is_command_broken else progress.next_trial(state.refused)
        state.is_done = setup is None
        return setup

    def _start(self, state: _GroupState, setup: Setup) -> None:
        wanted = state.group.trial(setup, next(self._numbers), self.steps)
        try:
            job = self.prepare(short_runs(self.solution, [wanted], self.evidence))
        except NoSolution as refusal:
            why = next(p.message for p in refusal.problems if p.severity == "error")
            self.say(f"left out {state.group.describe(setup)}: {why}")
            state.refused.add(setup)
            return
        trial = self.queue.submit(job, setup, wanted.steps)
        if not self._has_named_submission:
            self.say(f"The trials' submission: {trial.submission.original}")
            self._has_named_submission = True
        self.say(f"submitted {job.name}, job {trial.receipt.job_id}")

    def _look_after(self, trial: QueuedTrial) -> None:
        """Cancel a trial that hangs or goes on past its steps, and report one that is held."""
        receipt, watch = trial.receipt, trial.watch
        if trial.state.is_held and receipt.job_id not in self._known_held:
            self._known_held.add(receipt.job_id)
            cure = self.queue.backend.release_command([receipt])
            self.say(f"{receipt.name} is {trial.state}; to let it start: {cure}")
        if trial.was_cancelled or trial.state.word != "RUNNING" or not watch:
            return
        timeout_min = self.solution.spec.policy.hang_timeout_min
        trial.has_hung = watch.has_hung(self._state_of(trial).longest_trial_s, timeout_min)
        if trial.has_hung or watch.step > trial.steps:
            trial.cancel()

    def _finish(self, trial: QueuedTrial) -> None:
        state, name = self._state_of(trial), trial.receipt.name
        result = read_result(trial, SetupKey.of(state.setups[trial.key]), self._spec_jobs)
        if result.failure and trial.is_inherited:
            # It may have been cancelled with its `tune`, or the fault may have been mended since.
            self.say(f"{name} did not finish, and does not count")
        elif result.failure:
            self.say(f"{name} failed: {result.failure}; see {result.log}")
            state.unrecorded_failures.append(result)
        elif result.record.out_of_memory:
            self.say(f"{name} ran out of memory")
            self._record([result])
        else:
            self.say(f"{name}: {amount(result.record.step_s or 0)} s a step")
            self._record([result])
            if trial.watch and trial.watch.saw_the_start:
                took_s = time.monotonic() - trial.watch.started_at
                state.longest_trial_s = max(state.longest_trial_s, took_s)
        if state.unrecorded_failures and self._progress(state).has_step_times:
            self._record(state.unrecorded_failures)
            state.unrecorded_failures.clear()
        self.queue.forget(trial)

    def _record(self, results: Sequence[TrialResult]) -> None:
        self.evidence = Evidence(tuple(self.record([result.record for result in results])))


def _why_no_winner(state: _GroupState) -> Problem:
    name = state.group.name
    if not state.unrecorded_failures:
        hint = "raise --trials, use more nodes, or set more of the layout to auto"
        message = f"{name}: no trial ran with memory to spare"
        return Problem("tune", "error", message, job=name, hint=hint)
    first = state.unrecorded_failures[0]
    hint = "mend that, and run tune again; these failures were not recorded"
    if first.failure == NO_STEP_TIME:
        hint = "have the trainer print `jobmatrix: step=N step_s=SECONDS` after each step"
    message = f"{name}: no trial could be timed: {first.failure}"
    return Problem("tune", "error", message, Location(first.log), name, hint)
