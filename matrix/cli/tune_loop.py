"""Run trials until each group of jobs has had its share: start what is due, record what ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from matrix.api import launchable
from matrix.cli.log_files import LogReader, add_records
from matrix.cli.output import say
from matrix.cli.submit import runner_jobs
from matrix.cli.tune_queue import QueuedTrial, TrialQueue, key_of
from matrix.cli.tune_report import describe
from matrix.core.setup import Setup
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.short_runs import short_runs
from matrix.plan.solver.solution import Solution
from matrix.plan.tuning.jobs import JobGroup
from matrix.plan.tuning.progress import Progress
from matrix.run.logs.jobs import SpecJobs
from matrix.run.logs.pipeline import diagnose_log
from matrix.run.logs.trials import NO_STEP_TIME, TrialResult, failed_trial, trial_result
from matrix.text.numbers import amount
from matrix.text.problem import InputError, Location, NoSolution, Problem

# A trial has hung once it is silent for this many times as long as another took from start to end.
_HANG_FACTOR = 3
_LEAST_SILENCE_S = 60
# With this many failures and nothing else to show, the command is at fault and not a node.
_FAILURES_OF_A_BROKEN_COMMAND = 2


@dataclass
class _GroupState:
    group: JobGroup
    setups: dict[str, Setup]  # the candidates, by `key_of`
    refused: set[Setup] = field(default_factory=set)  # by the launch checks
    # Failures are recorded only once a trial has worked. Until then they say nothing of a layout.
    unrecorded: list[tuple[TrialResult, str]] = field(default_factory=list)  # each with its log
    longest_s: float = 0  # that a trial which worked has taken
    is_done: bool = False


class Tuner:
    def __init__(
        self,
        solution: Solution,
        groups: Sequence[JobGroup],
        evidence: Evidence,
        queue: TrialQueue,
        *,
        most_trials: int,
        steps: int | None,
        at_once: int | None,
    ) -> None:
        self.solution, self.evidence, self.queue = solution, evidence, queue
        self.most_trials, self.steps, self.at_once = most_trials, steps, at_once
        self._states = [_GroupState(g, {key_of(s): s for s in g.candidates}) for g in groups]
        self._spec_jobs = SpecJobs(solution.spec, Evidence())
        self._numbers = count(1)

    def run(self) -> list[Progress]:
        """However this ends, it leaves no trial running, unless the process itself is killed."""
        try:
            for trial in self._live():
                say(f"taking over {trial.receipt.name}, job {trial.receipt.job_id}")
            self._start_what_is_due()
            while live := self._live():
                ended = list(self.queue.poll(live))
                for trial in ended:
                    self._finish(trial)
                for trial in self._live():
                    self._stop_if_it_must(trial)
                if ended:
                    self._start_what_is_due()
        finally:
            for trial in self._live():
                trial.stop()
        return [self._progress(state) for state in self._states]

    def problems(self) -> list[Problem]:
        """An error for each group that has no winner."""
        states = (state for state in self._states if not self._progress(state).winner)
        return [self._why_no_winner(state) for state in states]

    def _live(self, *states: _GroupState) -> list[QueuedTrial]:
        """The trials of these groups, or of all. The queue may also hold another selection's."""
        states = states or tuple(self._states)
        return [trial for trial in self.queue.trials if any(trial.key in s.setups for s in states)]

    def _state_of(self, trial: QueuedTrial) -> _GroupState:
        return next(state for state in self._states if trial.key in state.setups)

    def _progress(self, state: _GroupState) -> Progress:
        failures = (result.record for result, _ in state.unrecorded)
        evidence = Evidence((*self.evidence.records, *failures))
        return Progress(state.group, evidence, self.most_trials)

    def _start_what_is_due(self) -> None:
        for state in self._states:
            while not (self.at_once and len(self._live()) >= self.at_once):
                if not (setup := self._next_setup(state)):
                    break
                self._start(state, setup)

    def _next_setup(self, state: _GroupState) -> Setup | None:
        if state.is_done:
            return None
        running = [state.setups[trial.key] for trial in self._live(state)]
        progress = self._progress(state)
        is_broken = len(state.unrecorded) >= _FAILURES_OF_A_BROKEN_COMMAND
        if first := progress.untried_first(running, state.refused):
            return first[0]
        if running:
            return None
        setup = None if is_broken else progress.next(state.refused)
        state.is_done = setup is None
        return setup

    def _start(self, state: _GroupState, setup: Setup) -> None:
        wanted = state.group.trial(setup, next(self._numbers), self.steps)
        try:
            [job] = runner_jobs(launchable(short_runs(self.solution, [wanted], self.evidence)))
        except NoSolution as refusal:
            why = next(p.message for p in refusal.problems if p.severity == "error")
            say(f"left out {describe(setup, state.group)}: {why}")
            state.refused.add(setup)
            return
        trial = self.queue.submit(job, setup, wanted.steps)
        say(f"submitted {job.name}, job {trial.receipt.job_id}: {describe(setup, state.group)}")

    def _stop_if_it_must(self, trial: QueuedTrial) -> None:
        if trial.was_stopped or trial.state.word != "RUNNING":
            return
        # A spec's own hang_timeout is the runner's to apply.
        longest_s = self._state_of(trial).longest_s
        if longest_s and self.solution.spec.policy.hang_timeout_min is None:
            trial.has_hung = trial.silent_s > max(_HANG_FACTOR * longest_s, _LEAST_SILENCE_S)
        if trial.has_hung or trial.is_past_its_steps():
            trial.stop()

    def _finish(self, trial: QueuedTrial) -> None:
        state, name = self._state_of(trial), trial.receipt.name
        result = self._result(trial, state.setups[trial.key])
        if result.failure and trial.is_inherited:
            # It may have been cancelled with its `tune`, or the fault may have been mended since.
            say(f"{name} did not finish, and does not count")
        elif result.failure:
            say(f"{name} failed: {result.failure}; see {trial.receipt.log}")
            state.unrecorded.append((result, trial.receipt.log))
        else:
            step_s = None if result.record.out_of_memory else result.record.step_s
            say(f"{name}: {amount(step_s)} s a step" if step_s else f"{name} ran out of memory")
            self._record([result])
            if step_s and not trial.is_inherited:
                state.longest_s = max(state.longest_s, trial.running_s)
        if state.unrecorded and not self._progress(state).has_only_failures:
            self._record([result for result, _ in state.unrecorded])
            state.unrecorded.clear()
        self.queue.forget(trial)

    def _result(self, trial: QueuedTrial, setup: Setup) -> TrialResult:
        receipt = trial.receipt
        try:
            run = diagnose_log(LogReader(1).read(receipt.log), self._spec_jobs)
        except InputError:
            return failed_trial(setup, receipt, f"it ended as {trial.state}, and left no log")
        result = trial_result(run, self._spec_jobs, setup, trial.steps, receipt, trial.state)
        if result.failure and trial.has_hung:
            return failed_trial(setup, receipt, "it hung, and was cancelled", "hang")
        return result

    def _record(self, results: Sequence[TrialResult]) -> None:
        assert self.solution.spec.path
        update = add_records(self.solution.spec.path, [result.record for result in results])
        self.evidence = Evidence(update.records)

    def _why_no_winner(self, state: _GroupState) -> Problem:
        name, place = state.group.name, None
        message = f"{name}: no trial ran with memory to spare"
        hint = "raise --trials, use more nodes, or set more of the layout to auto"
        if state.unrecorded:
            result, log = state.unrecorded[0]
            message, place = f"{name}: every trial failed: {result.failure}", Location(log)
            hint = "mend that, and run tune again; these failures were not recorded"
            if result.failure == NO_STEP_TIME:
                hint = "have the trainer print `jobmatrix: step=N step_s=SECONDS` after each step"
        return Problem("tune", "error", message, place, name, hint)
