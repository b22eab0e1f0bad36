"""NVIDIA's BERT scripts, in PyTorch and in TensorFlow 1."""

from matrix.trainers.behaviour import CHECKPOINT_DIR, RESUME_GROUP, Behaviour, Context, Groups, when


class NvidiaBert(Behaviour):
    PROGRESS = (
        """find "$CHECKPOINT_DIR/" -maxdepth 1 -name 'ckpt_*.pt' -size +0"""
        r" | sed -n 's/.*ckpt_\([0-9]*\).pt$/\1/p' | sort -n | tail -n 1"
    )
    SAVE_INTERVAL_FLAG = "--num_steps_per_checkpoint"

    def solved_flags(self, context: Context) -> Groups:
        # Unless told to wait, it reduces the gradients after every micro batch.
        return {"always": ("--do_train", "--allreduce_post_accumulation")}

    def most_checkpoints(self, context: Context) -> int | None:
        return 3  # run_pretraining.py deletes the older ones of an attempt

    def default_flags(self, context: Context) -> Groups:
        if not context.saves:
            return {}
        first_step, interval = context.job.first_step, str(context.save_steps)
        return {
            "saves": ("--output_dir", CHECKPOINT_DIR, "--num_steps_per_checkpoint", interval),
            RESUME_GROUP: ("--resume_from_checkpoint",),
            "first_step": when(first_step, "--phase2", "--phase1_end_step", first_step),
        }


class NvidiaBertTensorFlow(Behaviour):
    def solved_flags(self, context: Context) -> Groups:
        # Without Horovod every task trains alone, and at the learning rate as written.
        return {"always": ("--do_train", "--horovod", "--allreduce_post_accumulation")}
