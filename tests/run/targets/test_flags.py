import pytest

from tests.run.targets.scripts import flags, runner_jobs
from tests.specs import solved

PHASE = {"name": "1", "global_batch": 256, "lr": "8e-4", "seq_len": 128, "steps": 50}
TRAIN = {"command": "train.py"}


def trained(trainer, nodes=2, micro_batch=4, **keys):
    keys.setdefault("phases", [{**PHASE, "micro_batch": micro_batch}])
    keys.setdefault("launch", TRAIN)
    return solved(trainer=trainer, node_types={"DGXA100": {"nodes": [nodes]}}, **keys)


def line(solution):
    (words,) = flags(solution).values()
    return " ".join(words)


# 16 GPUs x micro batch 4 x 4 gradient steps.
EXPECTED = {
    "generic": "--global-batch 256 --micro-batch 4 --gradient-steps 4 --lr 8e-4 --seq-len 128"
    " --steps 50",
    "nvidia-bert": "--train_batch_size 16 --learning_rate 8e-4 --gradient_accumulation_steps 4"
    " --max_seq_length 128 --max_steps 50 --do_train --allreduce_post_accumulation --fp16",
    "nvidia-bert-tf": "--train_batch_size 4 --learning_rate 5e-5 --num_accumulation_steps 4"
    " --max_seq_length 128 --num_train_steps 50 --do_train --horovod"
    " --allreduce_post_accumulation --amp",
    "hf": "--per_device_train_batch_size 4 --gradient_accumulation_steps 4 --learning_rate 8e-4"
    " --max_steps 50",
    "megatron": "--global-batch-size 256 --micro-batch-size 4 --lr 8e-4"
    " --tensor-model-parallel-size 1 --pipeline-model-parallel-size 1 --seq-length 128"
    " --train-iters 50 --bf16 --overlap-grad-reduce",
    "nanogpt": "--batch_size=4 --gradient_accumulation_steps=64 --learning_rate=8e-4"
    " --block_size=128 --max_iters=50 --dtype=bfloat16 --lr_decay_iters=50",
    "torchtitan": "--training.global_batch_size 256 --training.local_batch_size 4"
    " --optimizer.lr 8e-4 --training.seq_len 128 --training.steps 50"
    " --parallelism.tensor_parallel_degree 1 --parallelism.pipeline_parallel_degree 1"
    " --parallelism.context_parallel_degree 1 --parallelism.expert_parallel_degree 1"
    " --parallelism.expert_tensor_parallel_degree 1"
    " --parallelism.data_parallel_replicate_degree 1"
    " --parallelism.fsdp_reshard_after_forward always --activation_checkpoint.mode selective"
    " --activation_checkpoint.selective_ac_option op"
    " --training.mixed_precision_param bfloat16 --training.dtype float32"
    " --parallelism.data_parallel_shard_degree=-1"
    " --optimizer.name AdamW",
}


@pytest.mark.parametrize("trainer", EXPECTED)
def test_each_trainer_is_told_the_batch_in_its_own_terms(trainer):
    assert line(trained(trainer)) == EXPECTED[trainer]


def test_xlnet_is_told_the_global_batch_and_the_gpus():
    solution = trained("xlnet", nodes=1, micro_batch=32)
    assert line(solution).startswith("--num_core_per_host=8 --train_batch_size=256 ")


def test_one_script_serves_jobs_with_different_layouts():
    layouts = [{}, {"tp": 2, "recompute": "selective"}, {"sharding": "zero1", "optimizer": "sgd"}]
    phases = [
        {**PHASE, "name": f"it's {n} *", "micro_batch": 2, "training": training}
        for n, training in enumerate(layouts)
    ]
    trainer = "megatron"
    plain, split, sharded = (set(w) for w in flags(trained(trainer, phases=phases)).values())
    assert split - plain == {"--recompute-granularity", "selective", "--sequence-parallel"}
    assert sharded - plain >= {"--use-distributed-optimizer", "--optimizer", "sgd"}


def test_a_value_without_a_variable_follows_the_sweep():
    phase = {"name": "1", "seq_len": 128, "tokens": 128 * 1024, "lr": 1, "micro_batch": 4}
    solution = trained("nvidia-bert", phases=[{**phase, "global_batch": [128, 256]}])
    steps = [words[words.index("--max_steps") + 1] for words in flags(solution).values()]
    assert steps == ["8", "4"]


def test_a_sweep_of_rates_does_not_lengthen_the_script():
    def script(rates):
        phase = {"name": "1", "seq_len": 128, "tokens": "1M", "global_batch": [128, 256]}
        solution = trained("nvidia-bert", phases=[{**phase, "lr": rates, "micro_batch": 4}])
        return {job.plan.flags for job in runner_jobs(solution)}

    assert script([1, 2, 3]) == script(1)


def test_flags_can_be_left_out():
    assert line(trained("deepspeed", launch={**TRAIN, "flags": False})) == ""
