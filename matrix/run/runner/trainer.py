"""Start the trainer of one attempt, wait for it, and stop it."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .backends.base import Allocation
from .job import Job
from .launchers import tasks
from .output import Output
from .plan import expand
from .processes import TRAINER_MARK, kill_marked
from .protect import protect
from .shell import UserShell, script_command
from .submission import Submission
from .system import Refused

_KILL_AFTER_S = 30
# The script expects one of its steps to fail, and goes on.
_HANDLES_FAILURES = re.compile(r"(?m)^[^#\n]*(\b(if|until|while)\b.*\bsrun\b|\bsrun\b.*\|\|)")


def trainer_flags(job: Job, saved_step: int) -> list[str]:
    """The words that follow the user's command."""
    flags = (*job.plan.flags, *(job.plan.resume_flags if saved_step else ()))
    return [expand(word, job.variables) for word in flags]


class Trainer:
    def __init__(self, processes: Sequence[subprocess.Popen[bytes]], mark: str) -> None:
        self._processes, self._mark = processes, mark

    @classmethod
    def start(
        cls, job: Job, allocation: Allocation, shell: UserShell | None, saved_step: int
    ) -> Trainer:
        plan = job.plan
        exports = {"JOBMATRIX_SAVED_STEP": str(saved_step)}
        variables = {**job.variables, TRAINER_MARK: allocation.mark}
        if plan.protected:
            protect(Path(variables["CHECKPOINT_DIR"]), plan.protected)
        if shell is None:
            if not Path(plan.script).is_file():
                raise Refused(f"{plan.script} is not in {Path.cwd()}")
            job = replace(job, variables={**variables, **exports})
            return cls(allocation.start_script(job, script_command(plan.script)), allocation.mark)

        submission = Submission(Path(variables["JOBMATRIX_DIR"]))
        folder = submission.metadata / "files" / allocation.job_id
        exports["JOBMATRIX_FILES"] = str(folder)
        for name, text in plan.environment.items():
            # An empty entry at the end of a search path would mean the working directory.
            exports[name] = expand(text, {**variables, **exports}).rstrip(os.pathsep)
        if plan.launcher == "srun":
            exports.update(WORLD_SIZE=str(job.gpus), LOCAL_WORLD_SIZE=str(job.gpus_per_node))
            if variables["MASTER_ADDR"] == allocation.rendezvous()[0]:  # else setup has set it
                exports["MASTER_ADDR"] = allocation.address_of_rank_0(job)
        job = replace(job, variables={**variables, **exports})
        if plan.file_name:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / plan.file_name).write_text(expand(plan.file, job.variables) + "\n", "utf-8")
        words = [*shell.words(plan.command, exports), *trainer_flags(job, saved_step)]
        return cls(allocation.start(job, tasks(job, words)), allocation.mark)

    def status(self) -> int | None:
        """Its exit status, as a shell gives it. None while it runs and no part has failed."""
        statuses = [process.poll() for process in self._processes]
        if failed := next(filter(None, statuses), 0):
            return 128 - failed if failed < 0 else failed
        return None if None in statuses else 0

    def send(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)

    def stop(self) -> None:
        """End the trainer's remaining processes, with SIGTERM and later SIGKILL."""
        if all(process.poll() is not None for process in self._processes):
            return
        kill_marked(TRAINER_MARK, self._mark, signal.SIGTERM)
        deadline = time.monotonic() + _KILL_AFTER_S
        while any(process.poll() is None for process in self._processes):
            if time.monotonic() > deadline:
                kill_marked(TRAINER_MARK, self._mark, signal.SIGKILL)
                self.send(signal.SIGKILL)
                return
            time.sleep(0.05)


def hides_a_failure(job: Job, allocation: Allocation, output: Output, *, has_trained: bool) -> bool:
    """Whether the training step of a user's script failed, though the script exited with 0.

    `has_trained` says that its last step was seen. Then a step that failed was probably another,
    unless the output also ends in a traceback, as after a save that failed.
    """
    if not job.plan.script:
        return False
    if not (output.shows_failed_task or allocation.has_failed_step()):
        return output.ends_in_a_traceback and not has_trained
    if output.ends_in_a_traceback:
        return True
    script = Path(job.plan.script).read_text("utf-8", "replace").replace("\\\n", "")
    return not (has_trained or _HANDLES_FAILURES.search(script))
