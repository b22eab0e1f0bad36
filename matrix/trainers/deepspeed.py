"""DeepSpeed, which reads its settings from a JSON config."""

from types import MappingProxyType

from matrix.trainers.behaviour import Behaviour, Context, Groups


class DeepSpeed(Behaviour):
    PROGRESS = r"""sed -n 's/^global_step\([0-9]*\)$/\1/p' "$CHECKPOINT_DIR/latest" 2>/dev/null"""
    FIXED_ON_RESUME = MappingProxyType(
        {
            "lr": "it takes the learning rate from the checkpoint, unless a scheduler sets it",
            "tp": "only a universal checkpoint can be resharded",
            "pp": "only a universal checkpoint can be resharded",
            "sharding": "only a universal checkpoint can be resharded",
        }
    )

    def solved_flags(self, context: Context) -> Groups:
        return {"always": ("--deepspeed",)}
