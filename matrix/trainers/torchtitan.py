"""torchtitan: 0.2 takes flags, and 0.4 takes a recipe, which is a Python function."""

from collections.abc import Collection
from types import MappingProxyType

from matrix.core.job import Job
from matrix.core.setup import END_LAYERS
from matrix.trainers.behaviour import CHECKPOINT_DIR, Behaviour, Context, Groups, when
from matrix.trainers.settings import setting_word

_PIPELINE = "--parallelism.pipeline_parallel_"


class Torchtitan(Behaviour):
    # The metadata is written last.
    PROGRESS = (
        'find "$CHECKPOINT_DIR/" -maxdepth 3 -name .metadata -o -name model.safetensors.index.json'
        r" | sed -n 's|.*/step-\([0-9]*\)/[^/]*$|\1|p' | sort -n | tail -n 1"
    )
    FIXED_ON_RESUME = MappingProxyType(
        {
            "lr": "it takes the learning rate from the checkpoint",
            "dp": "its data loader refuses to resume",
        }
    )
    TOLD_BY_FLAGS = frozenset({"vpp"})

    def solved_flags(self, context: Context) -> Groups:
        """Its config file may hold any layout, so all of it is stated."""
        job = context.job
        return {
            "always": ("--parallelism.data_parallel_shard_degree=-1",),
            **(_pipeline_flags(job) if job.pp > 1 else {}),
            # A warm-up that is over as the phase starts leaves it the whole decay.
            "continues": when(job.continues, "--lr_scheduler.warmup_steps", job.first_step),
        }

    def default_flags(self, context: Context) -> Groups:
        saving = ("--checkpoint.enable", "--checkpoint.interval", context.save_steps)
        return {
            "saves": when(context.saves, "--job.dump_folder", CHECKPOINT_DIR, *saving),
            "is_continued": when(context.is_continued, "--checkpoint.no_last_save_model_only"),
        }

    def withheld_flags(self, context: Context) -> Collection[str]:
        return when(context.job.pp > 1, "--training.local_batch_size")


class TorchtitanRecipe(Behaviour):
    PROGRESS = Torchtitan.PROGRESS
    FIXED_ON_RESUME = MappingProxyType({"dp": "its data loader refuses to resume"})

    def solved_flags(self, context: Context) -> Groups:
        return {"always": ("--module", "jobmatrix_recipe", "--config", "solved")}

    def default_flags(self, context: Context) -> Groups:
        return {"saves": when(context.saves, "--output-dir", CHECKPOINT_DIR)}


def recipe_values(context: Context) -> dict[str, str]:
    """What the generated recipe is told, by name. An empty value is left out."""
    job = context.job
    settings = [s for s in job.trainer.settings if s.holds not in ("nodes", "phase")]
    facts = {
        "save_steps": context.saves and context.save_steps,
        "is_continued": context.is_continued,
        "first_step": job.first_step,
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
    """torchtitan gives a rank two stages, unless it is told their size."""
    model = job.setup.model
    if job.vpp <= 2 or not model.heads:
        return None
    return -(-(model.layers + END_LAYERS) // job.training.stages)
