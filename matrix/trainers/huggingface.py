"""The Hugging Face Trainer, whose flags are the fields of TrainingArguments."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from types import MappingProxyType

from matrix.core.job import Job
from matrix.core.schedule import JobSchedule
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem
from matrix.trainers.behaviour import (
    CHECKPOINT_DIR,
    INIT_FROM,
    RESUME_GROUP,
    SAVED_STEP,
    Behaviour,
    Context,
    Groups,
    Words,
    when,
)
from matrix.trainers.settings import setting_word
from matrix.trainers.step_schedule import Fault, min_lr_factor, number_text, step_faults

_LENGTH_FLAGS = {
    "run_clm.py": "--block_size",
    "run_fim.py": "--block_size",
    "run_mlm.py": "--max_seq_length",
    "run_plm.py": "--max_seq_length",
}


class HuggingFace(Behaviour):
    # The state is the last file that a checkpoint gets.
    PROGRESS = (
        'find -L "$CHECKPOINT_DIR/" -maxdepth 2 -name trainer_state.json -size +0'
        r" | sed -n 's|.*/checkpoint-\([0-9]*\)/[^/]*$|\1|p' | sort -n | tail -n 1"
    )
    FIXED_ON_RESUME = MappingProxyType(
        {
            "lr": "it takes the learning rate from the checkpoint",
            "micro_batch": "4.57 takes it from the checkpoint, which changes the global batch",
            "sharding": "it cannot load the optimizer's state",
        }
    )
    DATA_FLAGS = ("--dataset_name", "--dataset_config_name", "--train_file")
    SCHEDULE_FLAGS = ("--lr_scheduler_type", "--warmup_steps", "--warmup_ratio")
    DEFAULT_SCHEDULE = "no warm-up, and a linear decay to 0"
    DECAYS_TO_ZERO = True
    SAVE_INTERVAL_FLAG = "--save_steps"
    SAVE_INTERVAL_IS_FIXED = True
    CAN_DELETE_CHECKPOINTS = True
    CAN_INIT_FROM = True

    def solved_flags(self, context: Context) -> Groups:
        job, length_flag = context.job, _length_flag(context)
        groups = {
            # A warm-up that is over as the phase starts leaves it the whole decay.
            "continues": when(job.continues and not job.schedule, "--warmup_steps", job.first_step),
            "init_from": when(job.init_from, "--model_name_or_path", INIT_FROM),
            # At that level it states its global batch.
            "trial": when(job.is_trial, "--logging_steps", 1, "--log_level", "info"),
        }
        if length_flag and job.seq_len and (setting := job.trainer.setting("seq_len")):
            groups["seq_len"] = (length_flag, setting_word(job, setting))
        return groups

    def default_flags(self, context: Context) -> Groups:
        keep = context.job.keep_checkpoints
        checkpoint = Expanded(f"{CHECKPOINT_DIR}/checkpoint-{SAVED_STEP}")
        saving = ("--output_dir", CHECKPOINT_DIR, "--save_steps", context.save_steps)
        return {
            "saves": when(context.saves, *saving),
            "retention": when(keep, "--save_total_limit", keep),
            RESUME_GROUP: when(context.saves, "--resume_from_checkpoint", checkpoint),
        }

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        """The settings for the part of the curve that this phase covers, up to its max_steps."""
        job, peak = context.job, round(schedule.peak_step)
        last_step, end_step = job.last_step or 0, schedule.end_step
        options: dict[str, float] = {}
        if not schedule.decays or end_step is None or last_step <= peak:
            scheduler = "constant_with_warmup"
        elif schedule.given.decay == "cosine":
            scheduler = "cosine_with_min_lr"
            share = (last_step - schedule.peak_step) / (end_step - schedule.peak_step)
            options = {"min_lr_rate": min_lr_factor(job, schedule), "num_cycles": float(share) / 2}
        else:
            scheduler = "polynomial"  # of power 1: a line that need not end at 0
            options = {"lr_end": job.learning_rate_at(last_step) or 0.0}
        rounded = {name: float(number_text(value)) for name, value in options.items()}
        text = json.dumps(rounded, separators=(",", ":"))
        return {"warmup_steps": str(peak), "scheduler": scheduler, "options": text}

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        yield from step_faults(schedule)
        if given := context.user_flag("--warmup_ratio"):
            yield Fault(f"the command has {given}", "delete that flag")

    def new_flags(self, context: Context) -> Words:
        return (_length_flag(context),)

    def checkpoint_folder(self, step: int) -> str:
        return f"checkpoint-{step}"

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        yield from _check_data(context.job)
        if context.passes_flags:
            yield from _check_length(context)
            yield from _check_pure_bf16(context)


def _length_flag(context: Context) -> str:
    """The script's flag for the sequence length, if it is known. The Trainer itself has none."""
    names = (PurePosixPath(word).name for word in context.words)
    known = next((_LENGTH_FLAGS[name] for name in names if name in _LENGTH_FLAGS), "")
    return next((flag for flag in _LENGTH_FLAGS.values() if context.user_gave(flag)), known)


def _check_length(context: Context) -> Iterator[Problem]:
    job, setting = context.job, context.job.trainer.setting("seq_len")
    if (
        job.seq_len
        and setting
        and not (_length_flag(context) or context.mentions(setting.variable))
    ):
        message = f"seq_len {job.seq_len:,} is not passed, since the Trainer has no flag for it"
        hint = f'the tokens and the estimates rest on it, so give your script "${setting.variable}"'
        yield Problem("seq-len", "warning", message, hint=hint, key="seq_len")


def _check_pure_bf16(context: Context) -> Iterator[Problem]:
    is_given = context.mentions("bfloat16") or context.mentions("PRECISION")
    if context.job.training.precision == "pure-bf16" and not is_given:
        message = "the Trainer has no flag for pure-bf16, so the job would not train in it"
        hint = "have your script load the model in bfloat16, as with --dtype bfloat16"
        yield Problem("precision", "error", message, hint=hint, key="precision")


def _check_data(job: Job) -> Iterator[Problem]:
    """Warn of data that a continuing phase skips or repeats: it always starts at step x batch."""
    if not (before := job.previous):
        return
    start = job.first_step * job.global_batch
    if job.has_new_data or before.seq_len != job.seq_len:
        change = "other data" if job.has_new_data else "another seq_len"
        message = (
            f"with {change} the Trainer still starts at sample {start:,}, counted over epochs, "
            "so part of the data may be skipped or read again"
        )
    elif before.global_batch != job.global_batch:
        read = job.first_step * before.global_batch
        fate = "skips" if start > read else "repeats"
        message = (
            f"at another batch the Trainer goes on at sample {start:,}, not at {read:,}, "
            f"so it {fate} {abs(start - read):,} samples"
        )
    else:
        return
    hint = "your script must place its data itself, with --ignore_data_skip"
    yield Problem("data", "warning", message, hint=hint, key="continues")
