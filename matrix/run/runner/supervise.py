"""Supervise one attempt of a job from inside its allocation, and give the verdict."""

from __future__ import annotations

import signal
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType

from .backends.base import Allocation
from .decisions import Decision, Ending, Goal, decide, ended_with, is_a_nodes_fault
from .job import Job
from .node_check import check_nodes, check_room, leave_out, node_with_gpu_fault
from .output import Output
from .processes import NO_LISTENER
from .record import Phase, load_record
from .run_directory import RunDirectory
from .shell import SetupFailed, UserShell, saved_step
from .snapshot import enter_snapshot
from .submission import Submission
from .system import Refused, say
from .trainer import Trainer, hides_a_failure
from .vitals import Vitals
from .watch import Watch

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SHARE_FOR_SAVING = 0.9  # of save_time; the rest is for ending the attempt in good order
_TAKEN_OVER = "another job has taken over its checkpoint directory"


class Signalled(Exception):
    """A signal came before the trainer had started."""


class Supervisor:
    """Runs one attempt: it prepares, starts and watches the trainer, and decides what follows."""

    def __init__(
        self, job: Job, allocation: Allocation, submission: Submission, path: Path
    ) -> None:
        self.job, self.allocation, self.submission, self.path = job, allocation, submission, path
        self.directory: RunDirectory | None = None
        self.phase: Phase | None = None
        self.start_step = 0
        self._signals: list[int] = []
        self._is_preparing = True
        self._no_rank_listens = False

    def run(self) -> int:
        """Run the attempt, and return the job's exit status."""
        say(self.job.line())
        say(f"Checkpoints: {self.path}")
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        with ExitStack() as stack:
            try:
                return self._attempt(stack)
            except (Signalled, SetupFailed) as interruption:
                self._is_preparing = False
                return self._end_before_training(interruption)
            except (Refused, OSError) as refusal:
                self._is_preparing = False
                return self._conclude(Decision("stop", str(refusal)))

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        self._signals.append(number)
        if self._is_preparing:
            self._is_preparing = False
            raise Signalled

    def _attempt(self, stack: ExitStack) -> int:
        shell = self._prepare(stack)
        job, allocation = self.job, self.allocation
        if self.directory:
            saved = self._saved_step()
            lost = self.directory.close_lost_attempt(saved)
            self.phase = self.directory.admit(job, saved)
            self.start_step = saved or 0
            if lost and lost.job_id == allocation.job_id and job.plan.restarts:
                self._log(f"attempt={lost.number} ended=lost", self.start_step, "restart")
            if self.phase.finished and job.last_step:
                say(f"jobmatrix-progress: step={job.last_step} last_step={job.last_step}")
                return self._conclude(Decision("finished"))
            # Slurm requeues by itself after a node failure, whatever was decided.
            if job.plan.restarts and allocation.attempt > 1 + job.restarts:
                raise Refused(f"it used up its {job.restarts} restarts, at step {self.start_step}")
        else:
            self.start_step = job.last_step

        allowed = f" of={1 + job.restarts}" if job.plan.restarts else ""
        self._log(f"attempt={allocation.attempt}{allowed}", self.start_step)
        watch = Watch(job, allocation, Output(allocation.logs))
        self._is_preparing = False
        if self.directory:
            if self.start_step < job.last_step:
                check_room(self.path, job.checkpoint_gib)
            self.directory.begin_attempt(job, self.start_step)
            failed = check_nodes(job, allocation, self.path)
            # A back end that is ending the attempt ends the checks too, on healthy nodes.
            if failed and not allocation.ending():
                return self._end_on_bad_nodes(self.directory, failed)
        trainer = Trainer.start(job, allocation, shell, self.start_step)
        return self._end(watch, *self._wait(trainer, watch))

    def _prepare(self, stack: ExitStack) -> UserShell | None:
        """Claim the directory, run the setup lines, and check the variables as they then stand."""
        plan, allocation = self.job.plan, self.allocation
        variables = {**self.job.variables, "JOBMATRIX_DIR": str(self.submission.directory)}
        if plan.snapshot:
            variables = enter_snapshot(variables)
        self._open_directory(variables)
        for name, value in plan.defaults.items():
            variables[name] = variables.get(name) or value
        if plan.restarts:
            # Or torchrun kills its ranks 30 s after a preemption's SIGTERM, in mid-save.
            grace_s = max(30, int(self.job.save_s * _SHARE_FOR_SAVING))
            variables.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(grace_s))

        shell = None
        if not plan.script:
            address, port = allocation.rendezvous()
            variables["MASTER_PORT"] = variables.get("MASTER_PORT") or str(port)
            variables.update(MASTER_ADDR=address, PYTHONUNBUFFERED="1")
            shell = UserShell(variables)
            stack.callback(shell.close)
            variables = shell.set_up(plan.setup)
            own_path = Path(variables.get("CHECKPOINT_DIR") or self.path).absolute()
            if own_path != self.path:
                self.path = own_path
                say(f"Checkpoints: {self.path}")
                self._open_directory(variables)
        self.job = job = replace(self.job, variables=variables)

        if allocation.nodes not in (0, job.nodes):
            raise Refused(f"it has {allocation.nodes} nodes, but its variables say {job.nodes}")
        if not plan.reads_only:
            arithmetic = job.check_batch()
            say(f"jobmatrix: confirmed: {arithmetic} gives the global batch of {plan.global_batch}")
        return shell

    def _open_directory(self, variables: dict[str, str]) -> None:
        if self.directory:
            self.directory.claim.release()
        if not self.job.plan.reads_only:
            self.directory = RunDirectory(self.path, self.job, self.allocation, self.submission)
        record = self.directory.record if self.directory else load_record(self.path)
        variables["CHECKPOINT_DIR"] = str(self.path)
        variables["JOBMATRIX_RUN_ID"] = record.run_id if record else ""
        if self.job.plan.reads_only:
            phase = record.phase(self.job.plan.phase) if record else None
            if not (phase and phase.finished):
                raise Refused(f"phase {self.job.plan.phase} has not finished in {self.path}")
            if phase.last_step:  # the record's, since a pipeline may have overridden the spec's
                variables["JOBMATRIX_STEP"] = str(phase.last_step)

    def _saved_step(self) -> int | None:
        job = self.job
        is_known = job.plan.progress and job.last_step and self.directory
        return saved_step(job.plan.progress, self.path, job.variables) if is_known else None

    def _wait(self, trainer: Trainer, watch: Watch) -> tuple[int | None, str, str]:
        """Watch the trainer until it exits or has to be stopped.

        Returns its exit status if it exited, what else ended it, and any fault that a restart would
        only repeat.
        """
        job, cause, fault = self.job, "", ""
        stop_at, next_look_at = float("inf"), time.monotonic()
        vitals = Vitals(job, self.directory) if self.directory else None
        while (status := trainer.status()) is None and not fault and time.monotonic() < stop_at:
            while self._signals:
                number = self._signals.pop()
                if not job.plan.restarts:
                    trainer.send(number)
                elif number == signal.SIGUSR1 and not cause:
                    cause = "time-limit"
                    stop_at = time.monotonic() + job.save_s * _SHARE_FOR_SAVING
                    self._tell_ranks_to_save()
                elif number == signal.SIGTERM:
                    # The back end is ending every process, this one too: there is no time to wait.
                    return None, cause, ""
            if time.monotonic() >= next_look_at:
                next_look_at = time.monotonic() + 1
                fault = watch.contradiction() or watch.output.faults.while_running()
                if self.directory and not self.directory.is_still_ours():
                    fault = _TAKEN_OVER
                elif vitals and vitals.has_hung(watch.output.step) and not cause:
                    cause, stop_at = "hang", 0
                elif cause != "cancelled" and self._was_asked_to_cancel():
                    if not cause:
                        stop_at = time.monotonic() + job.save_s * _SHARE_FOR_SAVING
                        self._tell_ranks_to_save()
                    cause = "cancelled"
            if cause == "cancelled" and self._no_rank_listens:
                break
            time.sleep(0.1)
        trainer.stop()
        return status, cause, fault or watch.contradiction(has_ended=True)

    def _was_asked_to_cancel(self) -> bool:
        return self.submission.was_asked_to_cancel(self.allocation.job_id)

    def _tell_ranks_to_save(self) -> None:
        def tell_them() -> None:
            arguments = ("signal-ranks", self.allocation.mark, self.job.plan.save_signal)
            answers = self.allocation.on_each_node(*arguments)
            self._no_rank_listens = NO_LISTENER in answers and "told" not in answers

        if self.job.plan.save_signal:
            threading.Thread(target=tell_them, daemon=True).start()

    def _end_on_bad_nodes(self, directory: RunDirectory, failed: dict[str, str]) -> int:
        allocation = self.allocation
        attempts = directory.end_attempt("bad-node", self.start_step)
        directory.save()
        node, problem = next(iter(failed.items()))
        decision = Decision("stop", f"node {node} failed its check: {problem}")
        if is_a_nodes_fault(len(failed), len(allocation.node_names()), attempts):
            leave_out(failed, self.submission, allocation)
            if allocation.attempt <= self.job.restarts:
                decision = Decision("restart")
        elif len(failed) > 1:
            decision = Decision("stop", f"every node failed its check; on {node}, {problem}")
        self._log(f"attempt={allocation.attempt} ended=bad-node", self.start_step, decision.next)
        return self._conclude(decision)

    def _end(self, watch: Watch, status: int | None, cause: str, fault: str) -> int:
        """Record how the attempt ended, and finish, restart or stop the job."""
        job, phase = self.job, self.phase
        if fault == _TAKEN_OVER:
            self.directory = None  # the record is that job's now
            return self._conclude(Decision("stop", fault))
        by_backend, faults = self.allocation.ending(), watch.output.faults
        has_crashed = bool(status) and not (by_backend or cause)
        if self.directory:
            fault = fault or faults.at_the_end(has_crashed=has_crashed)
        if has_crashed and faults.gpu_fault:
            nodes = self.allocation.node_names()
            leave_out(node_with_gpu_fault(job, nodes, faults), self.submission, self.allocation)
        exit_word = f"exit-{143 if status is None else status}"
        ending = self._ending(watch.output, status, by_backend or cause, fault)
        outcome, step = by_backend or cause or exit_word, ending.saved_step or 0
        if status == 0 and not (ending.is_clean or by_backend or cause):
            outcome = "failed-step"
        ending = replace(ending, cause=outcome)

        if self.directory and phase:
            goal = Goal(
                last_step=job.last_step,
                restarts=job.restarts,
                must_save=job.plan.must_save,
                is_continued=job.plan.is_continued,
                inherited_step=phase.inherited_step,
                counts_from_0=not job.plan.first_step,
            )
            decision = decide(goal, ending, self.directory.end_attempt(outcome, step))
            phase.saved_step, phase.finished = step, decision.next == "finished"
            self.directory.save()
        elif ending.is_clean:
            decision = Decision("finished")
        else:
            decision = Decision("stop", f"it {ended_with(outcome)}")

        self._log(f"attempt={self.allocation.attempt} ended={outcome}", step, decision.next)
        if step and not job.plan.restarts:
            say(f"jobmatrix-progress: step={step} last_step={job.last_step}")
        if decision.next == "finished":
            watch.say_what_is_unconfirmed()
            # A job that its back end is ending can no longer pass, so its next attempt has to.
            if by_backend and job.plan.restarts:
                decision = Decision("restart")
        is_plain_failure = not (job.plan.restarts or fault) and (status != 0 or bool(by_backend))
        return self._conclude(decision, status or 1, quietly=is_plain_failure)

    def _ending(self, output: Output, status: int | None, interruption: str, fault: str) -> Ending:
        """Gather the facts about the ended attempt that `decide` needs."""
        job, saved = self.job, self._saved_step()
        inherited = self.phase.inherited_step if self.phase else 0
        # Some trainers number a later phase's checkpoints on, but print its steps from 1.
        prints_from_1 = (output.first_step or 0) <= job.plan.first_step
        last_printed = job.last_step - (job.plan.first_step if prints_from_1 else 0)
        is_stepping = bool(job.last_step) and output.step is not None
        step = output.step or 0
        showed_last_step = is_stepping and step >= last_printed
        has_saved_last = bool(saved) and saved == job.last_step
        is_clean = status == 0 and (has_saved_last or not interruption)
        if is_clean:
            has_trained = has_saved_last or showed_last_step
            is_clean = not hides_a_failure(job, self.allocation, output, has_trained=has_trained)
        another_was_due = is_stepping and step + max(1, output.interval) <= last_printed
        return Ending(
            cause=interruption,
            is_clean=is_clean,
            saved_step=saved,
            fault=fault,
            showed_last_step=showed_last_step,
            stopped_short_at=step if another_was_due else None,
            began_anew=output.first_step is not None and output.first_step <= inherited,
        )

    def _end_before_training(self, interruption: Exception) -> int:
        """End an attempt that was signalled, or whose setup failed, before the trainer started."""
        job, attempt = self.job, self.allocation.attempt
        cause = self.allocation.ending()
        if not cause and signal.SIGUSR1 in self._signals:
            cause = "time-limit"
        if not cause and isinstance(interruption, SetupFailed):
            why = f"launch.setup, or expanding the command, ended with status {interruption.status}"
            return self._conclude(Decision("stop", why), interruption.status or 1)
        can_restart = cause not in ("", "cancelled") and attempt <= job.restarts
        why = f"it was {'cancelled' if cause == 'cancelled' else 'ended'} before it trained"
        decision = Decision("restart" if can_restart else "stop", why)
        self._log(f"attempt={attempt} ended={cause or 'exit-143'}", 0, decision.next)
        return self._conclude(decision)

    def _log(self, what: str, step: int, next_: str = "") -> None:
        """Print the `jobmatrix-attempt:` line, by which `report` tells attempts apart."""
        if self.job.plan.restarts:
            after = f" next={next_}" if next_ else ""
            what += f" step={step} last_step={self.job.last_step} time={int(time.time())}{after}"
        else:
            what += f" time={int(time.time())}"
        say(f"jobmatrix-attempt: {what}")

    def _conclude(self, decision: Decision, status: int = 1, *, quietly: bool = False) -> int:
        """Carry out the decision, and return the exit status.

        A restart is requested from the back end. Otherwise the verdict is recorded.
        """
        if decision.next == "restart" and self._was_asked_to_cancel():
            decision = Decision("stop", "it was cancelled")
        if decision.next == "restart":
            try:
                # The back end may end this attempt's processes as soon as it is asked.
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                self.allocation.ask_for_another()
                if bad_nodes := list(self.submission.bad_nodes()):
                    self.allocation.leave_out(self.allocation.job_id, bad_nodes)
                return 1
            except Refused as refusal:
                decision = Decision("stop", str(refusal))
        has_finished = decision.next == "finished"
        if not (has_finished or quietly):
            say(f"jobmatrix: stopped: {decision.why}")
        with suppress(OSError):  # a full disk must not hide the cause above
            is_cancelled = decision.why.startswith("it was cancelled")
            state = "COMPLETED" if has_finished else "CANCELLED" if is_cancelled else "FAILED"
            self.submission.note_verdict(self.allocation.job_id, state, decision.why)
            # After a failure the ranks may live on for a moment, so that claim dies with the job.
            if self.directory and has_finished:
                self.directory.claim.release()
        return 0 if has_finished else status
