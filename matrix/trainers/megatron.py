"""Megatron-LM, whose flags are in megatron/training/arguments.py."""

from collections.abc import Collection, Iterator
from types import MappingProxyType

from matrix.catalog.trainers import Trainer
from matrix.core.job import Job
from matrix.core.schedule import JobSchedule
from matrix.text.limits import MAX_COUNT
from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers import megatron_model, megatron_schedule
from matrix.trainers.behaviour import (
    CHECKPOINT_DIR,
    INIT_FROM,
    Behaviour,
    Context,
    Groups,
    Words,
    when,
)
from matrix.trainers.megatron_data import Reading, check_reading, outgrows_its_steps, reading
from matrix.trainers.settings import uneven_layout
from matrix.trainers.step_schedule import Fault

LAYOUT_FLAG = "--pipeline-model-parallel-layout"
# The other ways to give the first and the last stage fewer layers.
END_STAGE_FLAGS = (
    "--account-for-embedding-in-pipeline-split",
    "--account-for-loss-in-pipeline-split",
    "--decoder-first-pipeline-num-layers",
    "--decoder-last-pipeline-num-layers",
)
# With any of these, the user decides the run's length and its place in the data.
_OWN_LENGTH = (
    *("--train-samples", "--step-batch-size-schedule", "--rampup-batch-size"),
    *("--phase-transition-iterations", "--override-ckpt-iteration"),
)
_IN_STEPS = ("--lr-decay-iters", "--lr-wsd-decay-iters")  # it refuses these with --train-samples
_KEEP_SCHEDULER = "--use-checkpoint-opt-param-scheduler"
_ASKS_FOR_EVALUATION = ("--eval-iters", "--eval-interval", "--full-validation", "--valid-data-path")

# How hand-written commands and configs of Megatron, its forks and NeMo name these, with
# underscores and without a section. Any of the first two sets lets the stages differ in layers.
STAGE_LIST_NAMES = frozenset(("pipeline_model_parallel_layout", "hybrid_layer_pattern"))
UNEVEN_STAGE_NAMES = STAGE_LIST_NAMES | {
    *("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers"),
    *("num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage"),
    *("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split"),
    *("pipeline_model_parallel_split_rank", "encoder_pipeline_model_parallel_size"),
    *("standalone_embedding_stage", "pp_partition_method", "deepspeed"),
}
SEQUENCE_PARALLEL_NAMES = frozenset({"sequence_parallel"})


def uses_megatron_core(trainer: Trainer) -> bool:
    return trainer.behaviour in ("megatron", "bridge")


class Megatron(Behaviour):
    PROGRESS = (
        "sed -n '/^[0-9][0-9]*$/p' \"$CHECKPOINT_DIR/latest_checkpointed_iteration.txt\" "
        "2>/dev/null"
    )
    FIXED_ON_RESUME = MappingProxyType(
        {
            "sharding": "it cannot load the optimizer's state",
            "optimizer": "it cannot load the optimizer's state",
        }
    )
    LOADS_AS_STEP_0 = ("--finetune",)
    DATA_FLAGS = (
        *("--data-path", "--train-data-path"),
        *("--data-args-path", "--per-split-data-args-path"),
    )
    SCHEDULE_FLAGS = (
        *("--lr-decay-style", "--min-lr", "--lr-decay-iters", "--lr-decay-samples"),
        *("--lr-warmup-iters", "--lr-warmup-samples", "--lr-warmup-fraction"),
    )
    DEFAULT_SCHEDULE = "no warm-up, and a linear decay to 0"
    DECAYS_TO_ZERO = True
    SAVE_INTERVAL_FLAG = "--save-interval"
    CAN_DELETE_CHECKPOINTS = True
    CAN_INIT_FROM = True
    TOLD_BY_FLAGS = frozenset({"overlap", "eager"})

    def solved_flags(self, context: Context) -> Groups:
        training = context.job.training
        groups = {
            # Its published runs, on which the step time rests, all have this.
            "tp": when(training.tp > 1, "--sequence-parallel"),
            "overlap": when(training.overlap, "--overlap-grad-reduce"),
            "trial": when(context.job.is_trial, "--log-interval", 1),
        }
        if training.overlap and training.sharding == "zero1":
            groups["overlap zero1"] = ("--overlap-param-gather",)
        if training.recompute == "full" and training.recompute_layers:
            groups["full recompute_layers"] = ("--recompute-method", "block")
        elif training.recompute == "full":
            every_layer = ("--recompute-method", "uniform", "--recompute-num-layers", "1")
            groups["full !recompute_layers"] = every_layer
        # Otherwise its scheduler refuses another total of steps than the checkpoint's.
        may_grow = context.job.schedule and context.saves and not context.user_gave(_KEEP_SCHEDULER)
        groups["continues"] = when(
            context.job.continues or may_grow, "--override-opt-param-scheduler"
        )
        if training.has_fp8_weights:
            reuses_buffer = when(
                training.precision == "mxfp8", "--reuse-grad-buf-for-mxfp8-param-ag"
            )
            groups["fp8_params"] = reuses_buffer
        return groups | (_continuing_flags(context) if context.job.continues else {})

    def model_flags(self, context: Context) -> Groups:
        return megatron_model.shape_flags(context.job.setup.model)

    def default_flags(self, context: Context) -> Groups:
        job, training = context.job, context.job.training
        folders = ("--save", CHECKPOINT_DIR, "--load", CHECKPOINT_DIR)
        retained = retain_interval(job, self.save_interval(context))
        may_be_resharded = context.is_continued and training.sharding == "zero1"
        return {
            **(megatron_model.default_flags(context) if job.setup.model.heads else {}),
            "fp8": when(training.precision == "fp8", "--fp8-format", "hybrid"),
            "mxfp8": when(training.precision == "mxfp8", "--fp8-format", "e4m3"),
            "saves": when(context.saves, *folders, "--save-interval", context.save_steps),
            "restarts": when(job.restarts, "--exit-signal-handler"),
            "is_continued zero1": when(may_be_resharded, "--dist-ckpt-optim-fully-reshardable"),
            "evaluation": _evaluation_flags(context),
            "retention": when(retained, "--save-retain-interval", retained),
            "init_from": when(job.init_from, "--pretrained-checkpoint", INIT_FROM),
        }

    def withheld_flags(self, context: Context) -> Collection[str]:
        job, withheld = context.job, []
        if _length_flags(context):
            withheld.append("--train-iters")
        # Megatron refuses two ways to split the layers.
        if job.setup.model.heads and uneven_layout(job.setup):
            withheld.append("--num-virtual-stages-per-pipeline-rank")
        if job.vpp == 1 and context.user_gave(*END_STAGE_FLAGS):
            withheld.append(LAYOUT_FLAG)
        return withheld

    def foreign_model_flags(self, context: Context) -> Iterator[str]:
        return megatron_model.foreign_flags(context)

    def unbuilt_traits(self, context: Context) -> dict[str, str]:
        return megatron_model.unbuilt_traits(context)

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        return megatron_schedule.scheduler_values(context.job, schedule, _counts_samples(context))

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        other_unit = "iters" if _counts_samples(context) else "samples"
        refused = ["--lr-warmup-fraction", f"--lr-decay-{other_unit}"]
        if not context.job.continues:
            refused.append(f"--lr-warmup-{other_unit}")
        for flag in refused:
            if given := context.user_flag(flag):
                yield Fault(f"the command has {given}", "delete that flag")
        if given := context.user_flag("--step-batch-size-schedule"):
            yield Fault(f"the command has {given}", "write each batch as a phase that continues")

    def new_flags(self, context: Context) -> Words:
        return (
            *("--split", "--phase-transition-iterations", "--exit-interval"),
            *("--norm-epsilon", "--moe-aux-loss-coeff", "--moe-router-score-function"),
            *("--softmax-type", "--quick-geglu", "--squared-relu"),
            *("--rotary-percent", "--use-rope-scaling", "--rotary-scaling-factor"),
        )

    def checkpoint_folder(self, step: int) -> str:
        return f"iter_{step:07d}"

    def steps_taken(self, context: Context, tokens: int | None) -> int | None:
        return megatron_schedule.steps_taken(context, tokens)

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        yield from megatron_schedule.check_schedule(context, steps, tokens)
        if context.passes_flags and not context.user_gave("--mock-data"):
            blocking = [flag for flag in (*_OWN_LENGTH, *_IN_STEPS) if context.user_gave(flag)]
            cure = f"delete {listing(blocking, 'and')}, and use schedule" if blocking else ""
            yield from check_reading(context.job, _reading(context), cure)
        if (
            context.job.keep_checkpoints
            and context.passes_flags
            and not self.save_interval(context)
        ):
            message = "keep_checkpoints has no effect, since the steps between saves are not known"
            hint = "set restarts, or give --save-interval a number"
            yield Problem("checkpoints", "warning", message, hint=hint, key="launch")


def retain_interval(job: Job, save_interval: int | None) -> int | None:
    """The steps between the checkpoints that Megatron keeps, beside its latest."""
    if not (job.keep_checkpoints and save_interval):
        return None
    if job.keep_checkpoints == 1 or not job.steps:
        steps = job.last_step or MAX_COUNT
    else:
        steps = -(-job.steps // (job.keep_checkpoints - 1))
    return -(-steps // save_interval) * save_interval


def _reading(context: Context) -> Reading:
    can_transition = context.passes_flags and not context.user_gave(*_OWN_LENGTH, *_IN_STEPS)
    return reading(context.job, can_transition)


def _length_flags(context: Context) -> Words:
    """What stands in for --train-iters, where steps x batch would misplace the phase's data."""
    job, transition = context.job, _reading(context).transition
    if transition is not None:
        # A transition needs the length in samples. Megatron rounds that down to whole steps, and
        # the one sample more lets an attempt that finds the phase finished start, and end.
        spare = 1 if job.global_batch > 1 else 0
        samples = (job.last_step or 0) * job.global_batch + spare
        return "--train-samples", str(samples), "--phase-transition-iterations", str(transition)
    if not context.passes_flags or context.user_gave(*_OWN_LENGTH) or not outgrows_its_steps(job):
        return ()
    # It is told a length that holds all the run's samples, and to stop at the true last step.
    stop = ("--exit-interval", str(job.last_step))
    if context.user_gave(*_IN_STEPS):
        return "--train-iters", str(-(-job.last_sample // job.global_batch)), *stop
    return "--train-samples", str(job.last_sample), *stop


def _counts_samples(context: Context) -> bool:
    """Whether the job gives its length, and so also its schedule, in samples and not steps."""
    return context.user_gave("--train-samples") or "--train-samples" in _length_flags(context)


def _continuing_flags(context: Context) -> Groups:
    job, counts_samples = context.job, _counts_samples(context)
    groups = {"continues data": _length_flags(context)}
    if counts_samples and context.user_gave("--lr-warmup-iters"):
        groups["continues warm-up"] = ("--lr-warmup-iters", "0")
    if job.schedule or context.user_gave("--train-samples", "--lr-decay-iters"):
        return groups
    unit, samples_in_unit = ("samples", 1) if counts_samples else ("iters", job.global_batch)
    start, end = job.samples_before // samples_in_unit, job.last_sample // samples_in_unit
    if context.user_gave("--lr-warmup-fraction"):
        groups["continues decay"] = when(counts_samples, "--lr-decay-samples", end)
    else:
        # A warm-up that is over as the phase starts leaves it the whole decay.
        groups["continues decay"] = (
            f"--lr-warmup-{unit}",
            str(start),
            f"--lr-decay-{unit}",
            str(end),
        )
    return groups


def _evaluation_flags(context: Context) -> Words:
    job = context.job
    if not context.user_gave(*_ASKS_FOR_EVALUATION):
        # Unasked, it would evaluate on 100 batches, and keep 3.1% of the data out of training.
        all_data = when(context.user_gave("--data-path"), "--split", "100,0,0")
        return when(job.setup.model.heads, "--eval-iters", 0, *all_data)
    # The checkpoint counts the validation samples read, and a smaller batch would build fewer.
    largest, earlier = 0, job.previous
    while earlier:
        largest, earlier = max(largest, earlier.global_batch), earlier.previous
    batch = -(-largest // job.global_batch) * job.global_batch
    return when(batch > job.global_batch, "--eval-global-batch-size", batch)
