"""Write the files of a sweep that is under way, for timing `jobmatrix status`."""

import os
import time
from pathlib import Path

from matrix.run.runner.backends.local import JobFiles
from matrix.run.runner.record import Attempt, Phase, RunRecord, save_record
from matrix.run.runner.submission import Receipt, Submission
from matrix.run.runner.system import write_json

LAST_STEP = 1_000_000


def write_log(path: Path, megabytes: int) -> int:
    """Write a log of Megatron's step lines. Returns its last step."""
    step = 0
    with path.open("w") as log:
        while log.tell() < megabytes * 1e6:
            step += 1
            log.write(
                f" [2026-01-05 09:15:00] iteration {step:8}/{LAST_STEP:8} | consumed samples: "
                f"{1024 * step:12} | elapsed time per iteration (ms): {2100 + step % 7}.4 | "
                "learning rate: 3.000000E-04 | global batch size:  1024 | "
                f"lm loss: {2 + 8 / step:.6E} | loss scale: 1.0 | grad norm: 0.213 | "
                "number of skipped iterations:   0 | number of nan iterations:   0 |\n"
            )
    return step


def write_running_sweep(directory: Path, jobs: int, megabytes: int) -> None:
    """The jobs run on the local back end of another machine. Their logs are links to one file."""
    submission, now = Submission(directory), int(time.time())
    submission.logs.mkdir(parents=True)
    step = write_log(first_log := directory / "log", megabytes)
    for number in range(1, jobs + 1):
        name, job_id, run = f"gpt--DGXH100_lr{number}e-6", str(number), directory / f"run{number}"
        os.link(first_log, log := submission.logs / f"{name}.{job_id}.log")
        where = {"directory": str(run), "job_id": job_id, "log": str(log)}
        submission.save(Receipt(name, "local", run.name, "main", last_step=LAST_STEP, **where))
        state = {"word": "RUNNING", "reason": "", "host": "another", "pid": number}
        write_json(JobFiles(submission, job_id).path("state"), state)

        attempt = Attempt(name, "main", "local", job_id, 1, "DGXH100", 8, {}, now, 0, log=str(log))
        attempt.end_step, attempt.saved_at = step - step % 1000, now
        phase = Phase("main", {}, 0, LAST_STEP, began=True)
        (run / "checkpoint").mkdir(parents=True)
        save_record(run, RunRecord(job_id, str(directory), phases=[phase], attempts=[attempt]))
