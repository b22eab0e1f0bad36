"""DeepSpeed, which reads its settings from a JSON config."""

from collections.abc import Iterator
from types import MappingProxyType

from matrix.core.schedule import JobSchedule
from matrix.text.problem import Problem
from matrix.trainers.behaviour import Behaviour, Context, Groups
from matrix.trainers.step_schedule import Fault, min_lr_factor, number_text, step_faults

_SHORTEST_WARMUP = 2  # runtime/lr_schedules.py


class DeepSpeed(Behaviour):
    PROGRESS = r"""sed -n 's/^global_step\([0-9]*\)$/\1/p' "$CHECKPOINT_DIR/latest" 2>/dev/null"""
    FIXED_ON_RESUME = MappingProxyType(
        {
            "tp": "only a universal checkpoint can be resharded",
            "pp": "only a universal checkpoint can be resharded",
            "sharding": "only a universal checkpoint can be resharded",
        }
    )
    DEFAULT_SCHEDULE = "a constant learning rate, unless your script brings a scheduler"

    def solved_flags(self, context: Context) -> Groups:
        return {"always": ("--deepspeed",)}

    def user_gave_schedule(self, context: Context) -> bool:
        return "scheduler" in context.deepspeed_config

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        peak = max(_SHORTEST_WARMUP, round(schedule.peak_step))
        values = {"warmup_steps": str(peak)}
        if not schedule.decays or schedule.end_step is None:
            return values
        factor, end = min_lr_factor(context.job, schedule), float(schedule.end_step)
        if schedule.given.decay == "cosine":
            return values | {"decay_steps": str(round(end)), "min_lr_factor": number_text(factor)}
        # Its line ends at 0, so it is drawn on past the last step, through min_lr.
        zero_step = peak + (end - peak) / (1 - factor) if factor < 1 else end
        return values | {"decay_steps": str(round(zero_step))}

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        yield from step_faults(schedule)
        if not context.job.continues and schedule.peak_step < _SHORTEST_WARMUP:
            yield Fault(
                "its schedulers all warm up", f"give warmup_steps: {_SHORTEST_WARMUP} or more"
            )
        if self.user_gave_schedule(context):
            yield Fault("deepspeed_config has a scheduler of its own", "delete that")

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        job, before = context.job, context.job.previous
        has_scheduler = job.schedule or self.user_gave_schedule(context)
        if before and before.lr != job.lr and not has_scheduler:
            message = (
                f"DeepSpeed takes lr {before.lr} from the checkpoint of phase {before.phase}, "
                f"not {job.lr}, unless a scheduler sets it"
            )
            yield Problem("continues", "warning", message, hint="give a schedule", key="continues")
