"""torchtitan: 0.2 takes flags, and 0.4 takes a recipe, which is a Python function."""

from collections.abc import Collection, Iterator
from types import MappingProxyType

from matrix.core.job import Job
from matrix.core.schedule import JobSchedule
from matrix.core.setup import END_LAYERS
from matrix.text.problem import Problem
from matrix.trainers.behaviour import CHECKPOINT_DIR, INIT_FROM, Behaviour, Context, Groups, when
from matrix.trainers.options import whole_number
from matrix.trainers.settings import setting_word
from matrix.trainers.step_schedule import (
    Fault,
    min_lr_factor,
    number_text,
    step_faults,
    step_values,
)

_DEFAULT_SCHEDULE = "a warm-up of 200 steps, and a linear decay to 0"
_KEPT_BY_DEFAULT = 10
_KEEP_FLAG = "--checkpoint.keep_latest_k"
_KEEP_ALL = "0"
_PIPELINE = "--parallelism.pipeline_parallel_"


class _AnyVersion(Behaviour):
    # The metadata is written last.
    PROGRESS = (
        'find -L "$CHECKPOINT_DIR/" -maxdepth 3'
        " -name .metadata -o -name model.safetensors.index.json"
        r" | sed -n 's|.*/step-\([0-9]*\)/[^/]*$|\1|p' | sort -n | tail -n 1"
    )
    CAN_DELETE_CHECKPOINTS = True
    CAN_INIT_FROM = True

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        """The scheduler's settings. A constant schedule is a decay to the whole learning rate."""
        job, values = context.job, step_values(schedule)
        last_step = job.last_step or 0
        ends_later = schedule.decays and values.get("decay_steps") != str(last_step)
        if not (ends_later or 0 < last_step < schedule.peak_step):
            values.pop("decay_steps", None)  # which 0.2.0 does not have
        values["decay"] = schedule.given.decay if schedule.decays else "linear"
        return values | {"min_lr_factor": number_text(min_lr_factor(job, schedule))}

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        return step_faults(schedule)

    def most_checkpoints(self, context: Context) -> int | None:
        if not context.passes_flags:
            return None
        if given := context.user_flag(_KEEP_FLAG):
            return whole_number(given) or None
        if not (context.saves or context.job.keep_checkpoints):
            return _KEPT_BY_DEFAULT
        return None if _keep_latest(context) == _KEEP_ALL else int(_keep_latest(context))

    def checkpoint_folder(self, step: int) -> str:
        return f"checkpoint/step-{step}"

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        job = context.job
        if job.has_new_data:
            message = (
                "torchtitan restores its data loader's place from the checkpoint, "
                "so on other data it skips as many documents as it has read"
            )
            hint = "have the new data start from its own beginning in your data loader"
            yield Problem("data", "warning", message, hint=hint, key="continues")
        if job.keep_checkpoints == 1:
            message = "torchtitan keeps at least 2 checkpoints"
            yield Problem("checkpoints", "note", message, key="launch")


class Torchtitan(_AnyVersion):
    FIXED_ON_RESUME = MappingProxyType(
        {
            "lr": "it takes the learning rate from the checkpoint",
            "dp": "its data loader refuses to resume",
        }
    )
    DATA_FLAGS = ("--training.dataset", "--training.dataset_path")
    SCHEDULE_FLAGS = tuple(
        f"--lr_scheduler.{key}"
        for key in ("warmup_steps", "decay_type", "decay_ratio", "min_lr_factor", "total_steps")
    )
    DEFAULT_SCHEDULE = f"its config file's, which by default is {_DEFAULT_SCHEDULE}"
    SAVE_INTERVAL_FLAG = "--checkpoint.interval"
    TOLD_BY_FLAGS = frozenset({"vpp"})

    def solved_flags(self, context: Context) -> Groups:
        """State the whole layout, since its config file may hold any."""
        job = context.job
        starts_decay = job.continues and not job.schedule
        return {
            "always": ("--parallelism.data_parallel_shard_degree=-1",),
            **(_pipeline_flags(job) if job.pp > 1 else {}),
            # A warm-up that is over as the phase starts leaves it the whole decay.
            "continues": when(starts_decay, "--lr_scheduler.warmup_steps", job.first_step),
            "whole decay": when(job.schedule, "--lr_scheduler.decay_ratio", "None"),
            "trial": when(job.is_trial, "--metrics.log_freq", 1),
        }

    def default_flags(self, context: Context) -> Groups:
        job, keep = context.job, _keep_latest(context)
        saving = ("--checkpoint.enable", "--checkpoint.interval", context.save_steps)
        loading = (
            *when(not context.saves, "--checkpoint.enable"),
            "--checkpoint.initial_load_path",
        )
        return {
            "saves": when(context.saves, "--job.dump_folder", CHECKPOINT_DIR, *saving),
            "is_continued": when(context.is_continued, "--checkpoint.no_last_save_model_only"),
            "retention": when(keep, _KEEP_FLAG, keep),
            "init_from": when(job.init_from, *loading, INIT_FROM),
        }

    def withheld_flags(self, context: Context) -> Collection[str]:
        return when(context.job.pp > 1, "--training.local_batch_size")

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        yield from super().check_job(context, steps, tokens)
        schedule = context.job.schedule
        if schedule and "decay_steps" in self.schedule_values(context, schedule):
            message = "a schedule that outlasts its phase needs torchtitan 0.2.2, not 0.2.0"
            yield Problem("schedule", "note", message, key="schedule")


class TorchtitanRecipe(_AnyVersion):
    FIXED_ON_RESUME = MappingProxyType({"dp": "its data loader refuses to resume"})
    DATA_FLAGS = ("--module", "--config")  # the recipe names the data
    DEFAULT_SCHEDULE = f"its recipe's, which by default is {_DEFAULT_SCHEDULE}"

    def solved_flags(self, context: Context) -> Groups:
        return {"always": ("--module", "jobmatrix_recipe", "--config", "solved")}

    def default_flags(self, context: Context) -> Groups:
        return {"saves": when(context.saves, "--output-dir", CHECKPOINT_DIR)}

    def save_interval(self, context: Context) -> int | None:
        return context.save_steps if context.saves and context.passes_flags else None


def _keep_latest(context: Context) -> str:
    """How many checkpoints it is told to keep. Empty if jobmatrix sets up no saving."""
    if keep := context.job.keep_checkpoints:
        return str(max(2, keep))  # it refuses 1, which might be the one that it is writing
    return _KEEP_ALL if context.saves else ""


def recipe_values(context: Context) -> dict[str, str]:
    """What the generated recipe is told, by name. An empty value is left out."""
    job = context.job
    settings = [s for s in job.trainer.settings if s.holds not in ("nodes", "phase")]
    if job.schedule:
        settings += [s for s in job.trainer.schedule_settings if s.variable in job.variables]
    facts = {
        "save_steps": context.saves and context.save_steps,
        "is_continued": context.is_continued,
        "first_step": job.first_step,
        "keep_checkpoints": _keep_latest(context),
        "is_trial": job.is_trial,
        "muon": job.training.optimizer == "muon",
    }
    values = {setting.holds: setting_word(job, setting) for setting in settings}
    return values | {name: str(value or "") for name, value in facts.items()}


def _pipeline_flags(job: Job) -> Groups:
    layers = layers_per_stage(job)
    return {
        # Under pp its local batch is a replica's whole batch, which it cuts into micro batches.
        "pp": (
            f"--training.local_batch_size={job.per_gpu_batch}",
            f"{_PIPELINE}microbatch_size={job.micro_batch}",
            f"{_PIPELINE}first_stage_less_layers=1",
            f"{_PIPELINE}last_stage_less_layers=1",
        ),
        "pp !vpp": when(job.vpp == 1, f"{_PIPELINE}schedule", "1F1B"),
        "vpp": when(job.vpp > 1, f"{_PIPELINE}schedule", "Interleaved1F1B"),
        "layers_per_stage": when(layers, f"{_PIPELINE}layers_per_stage", layers),
        "pp !layers_per_stage": when(not layers, f"{_PIPELINE}layers_per_stage", "None"),
    }


def layers_per_stage(job: Job) -> int | None:
    """The layers of each pipeline stage, if a rank has more than torchtitan's default of two."""
    model = job.setup.model
    if job.vpp <= 2 or not model.heads:
        return None
    return -(-(model.layers + END_LAYERS) // job.training.stages)
