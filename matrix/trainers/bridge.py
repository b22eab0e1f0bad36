"""NeMo's Megatron Bridge, which takes `section.key=value` overrides on a recipe."""

from collections.abc import Collection, Iterator
from types import MappingProxyType

from matrix.core.job import Job
from matrix.core.layout import Training
from matrix.core.schedule import JobSchedule
from matrix.text.expanded import Expanded
from matrix.text.problem import Problem
from matrix.trainers.behaviour import (
    CHECKPOINT_DIR,
    INIT_FROM,
    Behaviour,
    Context,
    Groups,
    Words,
    when,
)
from matrix.trainers.megatron import Megatron, retain_interval
from matrix.trainers.megatron_data import check_reading, outgrows_its_steps, reading
from matrix.trainers.megatron_schedule import scheduler_values
from matrix.trainers.options import whole_number
from matrix.trainers.settings import setting_word, uneven_layout
from matrix.trainers.step_schedule import Fault

_STEPS = "train.train_iters"
_VPP = "model.virtual_pipeline_model_parallel_size"


class Bridge(Behaviour):
    PROGRESS = Megatron.PROGRESS
    FIXED_ON_RESUME = MappingProxyType({"sharding": "it cannot load the optimizer's state"})
    DATA_FLAGS = ("dataset.blend", "dataset.blend_per_split", "dataset.data_path")
    SCHEDULE_FLAGS = (
        *("scheduler.lr_decay_style", "scheduler.lr_decay_iters", "optimizer.min_lr"),
        *("scheduler.lr_warmup_iters", "scheduler.lr_warmup_fraction"),
    )
    DEFAULT_SCHEDULE = "its recipe's warm-up and decay, with the decay stretched to the last step"
    SAVE_INTERVAL_FLAG = "checkpoint.save_interval"
    CAN_DELETE_CHECKPOINTS = True
    CAN_INIT_FROM = True
    TOLD_BY_FLAGS = frozenset({"overlap", "etp"})

    def solved_flags(self, context: Context) -> Groups:
        """State the whole layout, also what is off, since a recipe may hold any."""
        job = context.job
        groups = _layout(job) | _recompute(job.training) | _overlap(job.training)
        groups["continues"] = when(
            job.continues or job.schedule, "scheduler.override_opt_param_scheduler=true"
        )
        groups["trial"] = when(job.is_trial, "logger.log_interval=1")
        if job.schedule:
            groups["warm-up in steps"] = ("scheduler.lr_warmup_fraction=null",)
        elif job.continues and not context.user_gave("scheduler.lr_decay_iters"):
            # A warm-up that is over as the phase starts leaves it the whole decay.
            start = job.samples_before // job.global_batch
            groups["continues decay"] = (
                f"scheduler.lr_warmup_iters={start}",
                f"scheduler.lr_decay_iters={start + (job.steps or 0)}",
            )
        if outgrows_its_steps(job):
            # It is told a length that holds all the run's samples, and to stop at the true end.
            groups["continues data"] = (
                f"{_STEPS}={-(-job.last_sample // job.global_batch)}",
                f"train.exit_interval={job.last_step}",
            )
        return groups

    def default_flags(self, context: Context) -> Groups:
        job = context.job
        groups = {"restarts": when(job.restarts, "train.exit_signal_handler=true")}
        if context.saves and not context.user_gave("--save_dir"):
            groups["saves !--save_dir"] = (
                Expanded(f"checkpoint.save={CHECKPOINT_DIR}"),
                Expanded(f"checkpoint.load={CHECKPOINT_DIR}"),
            )
        if context.saves and not context.user_gave("--save_interval"):
            groups["saves !--save_interval"] = (f"checkpoint.save_interval={context.save_steps}",)
        if context.is_continued and job.training.sharding == "zero1":
            groups["is_continued zero1"] = ("checkpoint.dist_ckpt_optim_fully_reshardable=true",)
        steps = job.trainer.setting("steps")
        if steps and job.steps and not (job.schedule or job.continues):
            # Many recipes fix the decay's length, often at the 100 steps of a trial.
            value = setting_word(job, steps)
            groups["decay length"] = (type(value)(f"scheduler.lr_decay_iters={value}"),)
        if retained := retain_interval(job, self.save_interval(context)):
            # most_recent_k would fail on the link that protects the phase before's checkpoint.
            retention = f"checkpoint.save_retain_interval={retained}"
            groups["retention"] = (retention, "checkpoint.most_recent_k=-1")
        if job.init_from:
            groups["init_from"] = (Expanded(f"checkpoint.pretrained_checkpoint={INIT_FROM}"),)
        return groups

    def withheld_flags(self, context: Context) -> Collection[str]:
        return when(context.job.vpp == 1, _VPP) + when(outgrows_its_steps(context.job), _STEPS)

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        # A recipe may start its warm-up above 0.
        return {"warmup_init": "0.0", **scheduler_values(context.job, schedule, in_samples=False)}

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        for flag in ("scheduler.max_steps", "train.train_samples"):
            if given := context.user_flag(flag):
                yield Fault(f"the command has {given}", "delete that")

    def save_interval(self, context: Context) -> int | None:
        if given := context.user_flag("--save_interval"):
            return whole_number(given) or None
        return super().save_interval(context)

    def new_flags(self, context: Context) -> Words:
        # A continuing phase has always been told the length of its decay.
        return ("train.exit_interval",) if context.job.continues else ("scheduler.lr_decay_iters",)

    def checkpoint_folder(self, step: int) -> str:
        return f"iter_{step:07d}"

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        cure = "keep the batch and the data, or use the trainer megatron"
        return check_reading(context.job, reading(context.job, can_transition=False), cure)


def _layout(job: Job) -> Groups:
    stages = uneven_layout(job.setup) if job.setup.model.heads else ""
    return {
        "always": (
            "model.account_for_embedding_in_pipeline_split=false",
            "model.account_for_loss_in_pipeline_split=false",
            "model.num_layers_in_first_pipeline_stage=null",
            "model.num_layers_in_last_pipeline_stage=null",
            f"model.expert_tensor_parallel_size={job.training.expert_tp}",
        ),
        "tp": when(job.tp > 1, "model.sequence_parallel=true"),
        "!tp": when(job.tp == 1, "model.sequence_parallel=false"),
        "!vpp": when(job.vpp == 1, f"{_VPP}=null"),
        "uneven_layout": when(stages, f"model.pipeline_model_parallel_layout='{stages}'"),
        "!uneven_layout": when(not stages, "model.pipeline_model_parallel_layout=null"),
    }


def _recompute(training: Training) -> Groups:
    if training.recompute != "full":
        return {"!full": ("model.recompute_method=null", "model.recompute_num_layers=null")}
    if training.recompute_layers:
        return {"full recompute_layers": ("model.recompute_method=block",)}
    every_layer = ("model.recompute_method=uniform", "model.recompute_num_layers=1")
    return {"full !recompute_layers": every_layer}


def _overlap(training: Training) -> Groups:
    if not training.overlap:
        off = ("ddp.overlap_grad_reduce=false", "ddp.overlap_param_gather=false")
        return {"!overlap": (*off, "comm_overlap=null")}
    return {
        "overlap": ("ddp.overlap_grad_reduce=true",),
        "overlap zero1": when(training.sharding == "zero1", "ddp.overlap_param_gather=true"),
        "overlap !zero1": when(training.sharding != "zero1", "ddp.overlap_param_gather=false"),
    }
