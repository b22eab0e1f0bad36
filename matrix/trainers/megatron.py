"""Megatron-LM, whose flags are in megatron/training/arguments.py."""

from collections.abc import Collection, Iterator
from types import MappingProxyType

from matrix.catalog.trainers import Trainer
from matrix.text.problem import Problem
from matrix.trainers import megatron_model, megatron_schedule
from matrix.trainers.behaviour import CHECKPOINT_DIR, SAVED_STEP, Behaviour, Context, Groups, when
from matrix.trainers.settings import uneven_layout

LAYOUT_FLAG = "--pipeline-model-parallel-layout"
# The other ways to give the first and the last stage fewer layers.
END_STAGE_FLAGS = (
    "--account-for-embedding-in-pipeline-split",
    "--account-for-loss-in-pipeline-split",
    "--decoder-first-pipeline-num-layers",
    "--decoder-last-pipeline-num-layers",
)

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
    TOLD_BY_FLAGS = frozenset({"overlap", "eager"})

    def solved_flags(self, context: Context) -> Groups:
        training = context.job.training
        groups = {
            # Its published runs, on which the step time rests, all have this.
            "tp": when(training.tp > 1, "--sequence-parallel"),
            "overlap": when(training.overlap, "--overlap-grad-reduce"),
        }
        if training.overlap and training.sharding == "zero1":
            groups["overlap zero1"] = ("--overlap-param-gather",)
        if training.recompute == "full" and training.recompute_layers:
            groups["full recompute_layers"] = ("--recompute-method", "block")
        elif training.recompute == "full":
            every_layer = ("--recompute-method", "uniform", "--recompute-num-layers", "1")
            groups["full !recompute_layers"] = every_layer
        return groups | (_continuing_flags(context) if context.job.continues else {})

    def model_flags(self, context: Context) -> Groups:
        return megatron_model.shape_flags(context.job.setup.model)

    def default_flags(self, context: Context) -> Groups:
        job, training = context.job, context.job.training
        folders = ("--save", CHECKPOINT_DIR, "--load", CHECKPOINT_DIR)
        may_be_resharded = context.is_continued and training.sharding == "zero1"
        return {
            **(megatron_model.default_flags(context) if job.setup.model.heads else {}),
            "fp8": when(training.precision == "fp8", "--fp8-format", "hybrid"),
            "mxfp8": when(training.precision == "mxfp8", "--fp8-format", "e4m3"),
            "saves": when(context.saves, *folders, "--save-interval", context.save_steps),
            "restarts": when(job.restarts, "--exit-signal-handler"),
            "is_continued zero1": when(may_be_resharded, "--dist-ckpt-optim-fully-reshardable"),
        }

    def withheld_flags(self, context: Context) -> Collection[str]:
        """Megatron refuses two ways to split the layers."""
        job, withheld = context.job, []
        if job.setup.model.heads and uneven_layout(job.setup):
            withheld.append("--num-virtual-stages-per-pipeline-rank")
        if job.vpp == 1 and context.user_gave(*END_STAGE_FLAGS):
            withheld.append(LAYOUT_FLAG)
        return withheld

    def foreign_model_flags(self, context: Context) -> Iterator[str]:
        return megatron_model.foreign_flags(context)

    def unbuilt_traits(self, context: Context) -> dict[str, str]:
        return megatron_model.unbuilt_traits(context.job.setup.model)

    def steps_taken(self, context: Context, tokens: int | None) -> int | None:
        return megatron_schedule.steps_taken(context, tokens)

    def check_job(
        self, context: Context, steps: int | None, tokens: int | None
    ) -> Iterator[Problem]:
        return megatron_schedule.check_schedule(context, steps, tokens)


def _continuing_flags(context: Context) -> Groups:
    job = context.job
    # Otherwise its scheduler refuses another total of steps than the checkpoint's.
    groups: Groups = {"continues": ("--override-opt-param-scheduler",)}
    if context.user_gave("--train-samples"):
        return groups
    if not context.user_gave("--lr-decay-iters", "--lr-warmup-fraction"):
        # A warm-up that is over as the phase starts leaves it the whole decay.
        start = job.first_sample // job.global_batch
        end = start + (job.steps or 0)
        groups["continues decay"] = ("--lr-warmup-iters", str(start), "--lr-decay-iters", str(end))
    if job.first_sample < job.samples_before:
        # It builds train-iters x batch samples, which would be fewer than it has already seen.
        groups["continues batch_fell"] = ("--override-ckpt-iteration", SAVED_STEP)
    return groups
