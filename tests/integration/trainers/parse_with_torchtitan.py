"""Read jobs' arguments and environments as JSON, and print what torchtitan makes of them."""

import json
import os
import sys

import gpu_stand_ins
import torch


def parse_0_2(gpus, steps_done):
    from torchtitan.components.lr_scheduler import build_lr_schedulers
    from torchtitan.config import ConfigManager
    from torchtitan.distributed import ParallelDims

    config = ConfigManager().parse_args(sys.argv[1:])
    training, degrees = config.training, config.parallelism
    if steps_done:
        optimizers = optimizers_at(config.optimizer.lr)
        schedulers = build_lr_schedulers(optimizers, config.lr_scheduler, training.steps)
        return recipe(schedulers, steps_done, config.checkpoint)
    dims = ParallelDims(
        **sizes(degrees), etp=degrees.expert_tensor_parallel_degree, world_size=gpus
    )
    micro_batch = degrees.pipeline_parallel_microbatch_size
    micro_batch = micro_batch if dims.pp > 1 else training.local_batch_size
    assert training.seq_len % dims.seq_len_divisor == 0
    return {
        **common(config, dims),
        "global_batch": training.global_batch_size,
        "micro_batch": micro_batch,
        "pipelined": training.local_batch_size // micro_batch,
        "checkpoints": config.checkpoint.enable and checkpoints(config.job, config.checkpoint),
        "warmup": config.lr_scheduler.warmup_steps,
        "seq_len": training.seq_len,
        "lr": config.optimizer.lr,
        "recompute": config.activation_checkpoint.mode,
    }


def parse_0_4(gpus, steps_done):
    from torchtitan.config import ConfigLoader
    from torchtitan.distributed.parallelism_context import ParallelismContext

    config = ConfigLoader().load()
    training, seq_len = config.training, config.model.max_context_length
    dims = ParallelismContext(
        **sizes(config.parallelism), world_size=gpus, enable_sequence_parallel=True
    )
    (optimizer,) = config.optim.optimizer.optimizers
    if steps_done:
        optimizers = optimizers_at(optimizer.lr)
        build = config.optim.lr_scheduler.build
        schedulers = build(optimizers=optimizers, training_steps=training.steps)
        return recipe(schedulers, steps_done, config.checkpointer) | {
            "log_freq": config.metrics.log_freq
        }
    policies = {"NoneType": "none", "Default": "selective", "Full": "full"}
    policy = type(config.activation_remat).__name__.removesuffix("ActivationRematConfig")
    return {
        **common(config, dims),
        "global_batch": training.num_tokens_per_train_step / seq_len,
        "micro_batch": training.num_tokens_per_microbatch_per_dp_rank / seq_len,
        "pipelined": config.parallelism.num_pp_microbatches if dims.pp > 1 else 1,
        "checkpoints": bool(config.checkpointer) and checkpoints(config, config.checkpointer),
        "warmup": config.optim.lr_scheduler.warmup_steps,
        "seq_len": seq_len,
        "lr": optimizer.lr,
        "recompute": policies[policy],
    }


def optimizers_at(lr):
    return [torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=lr)]


def recipe(schedulers, steps_done, checkpoint):
    (scheduler,), rates = schedulers, []
    for step in steps_done:
        scheduler.last_epoch = step  # which is what it takes from a checkpoint
        rates += map(float, scheduler.get_lr())
    return {
        "learning_rates": rates,
        "keep": checkpoint and checkpoint.keep_latest_k,
        "init_from": checkpoint and checkpoint.initial_load_path,
    }


def checkpoints(job, checkpoint):
    return [job.dump_folder, checkpoint.interval, not checkpoint.last_save_model_only]


def sizes(degrees):
    return {
        "dp_replicate": degrees.data_parallel_replicate_degree,
        "dp_shard": degrees.data_parallel_shard_degree,
        "cp": degrees.context_parallel_degree,
        "tp": degrees.tensor_parallel_degree,
        "pp": degrees.pipeline_parallel_degree,
        "ep": degrees.expert_parallel_degree,
    }


def stages_per_rank(degrees):
    """As its pipeline counts them, for the 32 layers of the model in these tests."""
    if size := degrees.pipeline_parallel_layers_per_stage:
        return -(-(32 + 2) // size) / degrees.pipeline_parallel_degree
    return {"1F1B": 1, "Interleaved1F1B": 2}[degrees.pipeline_parallel_schedule]


def common(config, dims):
    precisions = {
        ("float32", "float32"): "fp32",
        ("float32", "bfloat16"): "amp-bf16",
        ("bfloat16", "bfloat16"): "pure-bf16",
    }
    shardings = {"never": "zero2", "always": "zero3"}
    precision = precisions[config.training.dtype, config.training.mixed_precision_param]
    converters = {"quantize.linear.float8": "fp8", "quantize.linear.mx": "mxfp8"}
    for name in getattr(config.model, "converters", ()):
        precision = converters[name]
    return {
        "dp": dims.dp_replicate * dims.dp_shard,
        "tp": dims.tp,
        "pp": dims.pp,
        "cp": dims.cp,
        "ep": dims.ep,
        "dp_replicate": dims.dp_replicate,
        "vpp": stages_per_rank(config.parallelism) if dims.pp > 1 else 1,
        "steps": config.training.steps,
        "precision": precision,
        "sharding": shardings[config.parallelism.fsdp_reshard_after_forward],
    }


def main():
    gpu_stand_ins.install()
    parse = {"0.2": parse_0_2, "0.4": parse_0_4}[sys.argv[1]]
    path, results = list(sys.path), []
    for job in json.load(sys.stdin):
        os.environ.pop("JOBMATRIX_INIT_FROM", None)
        os.environ.update(job["environment"], WORLD_SIZE=str(job["gpus"]))
        sys.path[:] = [*job["environment"].get("PYTHONPATH", "").split(":"), *path]
        sys.modules.pop("jobmatrix_recipe", None)
        sys.argv[1:] = job["arguments"]
        results.append(parse(job["gpus"], job.get("steps_done")))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
