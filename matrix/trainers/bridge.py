"""NeMo's Megatron Bridge, which takes `section.key=value` overrides on a recipe."""

from collections.abc import Collection
from types import MappingProxyType

from matrix.core.job import Job
from matrix.core.layout import Training
from matrix.text.expanded import Expanded
from matrix.trainers.behaviour import CHECKPOINT_DIR, Behaviour, Context, Groups, when
from matrix.trainers.megatron import Megatron
from matrix.trainers.settings import uneven_layout

_VPP = "model.virtual_pipeline_model_parallel_size"


class Bridge(Behaviour):
    PROGRESS = Megatron.PROGRESS
    FIXED_ON_RESUME = MappingProxyType(
        {
            "lr": "its optimizer may take the learning rate from the checkpoint",
            "global_batch": "after a smaller batch it builds fewer samples than it has read",
            "sharding": "it cannot load the optimizer's state",
        }
    )
    TOLD_BY_FLAGS = frozenset({"overlap", "etp"})

    def solved_flags(self, context: Context) -> Groups:
        """A recipe may hold any layout, so all of it is stated, also what is off."""
        job = context.job
        groups = _layout(job) | _recompute(job.training) | _overlap(job.training)
        groups["continues"] = when(job.continues, "scheduler.override_opt_param_scheduler=true")
        if job.continues and not context.user_gave("scheduler.lr_decay_iters"):
            start = job.first_sample // job.global_batch
            groups["continues decay"] = (
                f"scheduler.lr_warmup_iters={start}",
                f"scheduler.lr_decay_iters={start + (job.steps or 0)}",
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
        return groups

    def withheld_flags(self, context: Context) -> Collection[str]:
        return when(context.job.vpp == 1, _VPP)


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
