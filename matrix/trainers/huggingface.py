"""The Hugging Face Trainer, whose flags are the fields of TrainingArguments."""

from types import MappingProxyType

from matrix.text.expanded import Expanded
from matrix.trainers.behaviour import (
    CHECKPOINT_DIR,
    RESUME_GROUP,
    SAVED_STEP,
    Behaviour,
    Context,
    Groups,
    when,
)


class HuggingFace(Behaviour):
    # The state is the last file that a checkpoint gets.
    PROGRESS = (
        'find "$CHECKPOINT_DIR/" -maxdepth 2 -name trainer_state.json -size +0'
        r" | sed -n 's|.*/checkpoint-\([0-9]*\)/[^/]*$|\1|p' | sort -n | tail -n 1"
    )
    FIXED_ON_RESUME = MappingProxyType(
        {
            "lr": "it takes the learning rate from the checkpoint",
            "global_batch": "it finds its place in the data as if the batch had never changed",
            "sharding": "it cannot load the optimizer's state",
        }
    )

    def solved_flags(self, context: Context) -> Groups:
        # A warm-up that is over as the phase starts leaves it the whole decay.
        job = context.job
        return {"continues": when(job.continues, "--warmup_steps", job.first_step)}

    def default_flags(self, context: Context) -> Groups:
        if not context.saves:
            return {}
        checkpoint = Expanded(f"{CHECKPOINT_DIR}/checkpoint-{SAVED_STEP}")
        return {
            "saves": ("--output_dir", CHECKPOINT_DIR, "--save_steps", str(context.save_steps)),
            RESUME_GROUP: ("--resume_from_checkpoint", checkpoint),
        }
