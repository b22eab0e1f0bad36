"""torchtitan 0.4 takes no flags for its settings. This runs your recipe with the solved ones."""

import argparse
import importlib
import inspect
import os
from unittest import mock

from torchtitan.components.checkpointer.dcp import CheckpointManager
from torchtitan.config import transform
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import activation_remat
from torchtitan.models.common import attention
from torchtitan.models.common.attention import cp_attention
from torchtitan.quantization.utils import has_quantization
from torchtitan.trainer import Trainer

SOLVED = dict(pair.split("=") for pair in os.environ["JOBMATRIX_SOLVED"].split())
INIT_FROM = os.environ.get("JOBMATRIX_INIT_FROM")


def solved():
    parser = argparse.ArgumentParser()
    for flag in ("--module", "--config", "--output-dir"):
        parser.add_argument(flag, action="append")
    typed, _ = parser.parse_known_args()  # the last --module and --config name this function
    recipe = getattr(importlib.import_module(typed.module[-2]), typed.config[-2])
    seq_len = int(SOLVED.get("seq_len", 0))
    takes_length = seq_len and "seq_len" in inspect.signature(recipe).parameters
    # A model is built for its degrees, so they are set at once, and checked only at the end.
    with (
        mock.patch.object(ParallelismConfig, "__post_init__", set_degrees),
        mock.patch.object(Trainer.Config, "__post_init__"),
    ):
        config = recipe(seq_len=seq_len) if takes_length else recipe()
    set_batch(config, seq_len or config.training.max_context_length)
    set_layout(config)
    set_precision(config)
    set_optimizer(config)
    set_schedule(config.optim.lr_scheduler)
    if "is_trial" in SOLVED:
        config.metrics.log_freq = 1
    if typed.output_dir or INIT_FROM or config.checkpointer:
        set_checkpoints(config)
    config.parallelism.__post_init__()
    config.__post_init__()
    return config


def set_degrees(parallelism):
    parallelism.tensor_parallel_degree = int(SOLVED["tp"])
    parallelism.pipeline_parallel_degree = int(SOLVED["pp"])
    parallelism.context_parallel_degree = int(SOLVED["cp"])
    parallelism.expert_parallel_degree = int(SOLVED["ep"])
    parallelism.data_parallel_replicate_degree = int(SOLVED["dp_replicate"])
    parallelism.data_parallel_shard_degree = -1


def set_batch(config, seq_len):
    training, tokens = config.training, int(SOLVED["micro_batch"]) * seq_len
    if documents := config.dataloader.max_num_documents:  # it is counted for one micro batch
        share = tokens / training.num_tokens_per_microbatch_per_dp_rank
        config.dataloader.max_num_documents = max(16, round(documents * share))
    training.max_context_length = seq_len
    training.num_tokens_per_microbatch_per_dp_rank = tokens
    training.num_tokens_per_train_step = int(SOLVED["global_batch"]) * seq_len
    training.steps = int(SOLVED.get("steps", training.steps))


def set_layout(config):
    parallelism, pp, vpp = config.parallelism, int(SOLVED["pp"]), int(SOLVED["vpp"])
    set_degrees(parallelism)
    parallelism.fsdp_reshard_after_forward = "never" if SOLVED["sharding"] == "zero2" else "always"
    config.activation_remat = {
        "none": None,
        "selective": activation_remat.DefaultActivationRematConfig(),
        "full": activation_remat.FullActivationRematConfig(),
    }[SOLVED["recompute"]]
    if pp > 1:
        dp = int(os.environ["WORLD_SIZE"]) // (int(SOLVED["tp"]) * pp * int(SOLVED["cp"]))
        micro_batches = int(SOLVED["global_batch"]) // int(SOLVED["micro_batch"])
        parallelism.num_pp_microbatches = micro_batches // dp
        parallelism.pipeline_parallel_schedule = "Interleaved1F1B" if vpp > 1 else "1F1B"
        parallelism.pipeline_parallel_module_fqns_per_model_part = None
        layers_per_stage = -(-(len(config.model.layers) + 2) // (pp * vpp))
        parallelism.pipeline_parallel_layers_per_stage = layers_per_stage if vpp > 2 else None
    if int(SOLVED["ep"]) > 1:
        config.training.disable_cuda_graphs = True  # sending tokens to experts waits for the host
    if int(SOLVED["cp"]) > 1 and not any(
        config.model.traverse(cp_attention.CPInnerAttention.Config)
    ):
        kernels = {
            attention.FlexInnerAttention: cp_attention.AllGatherKVFlexInnerAttention,
            attention.VarlenInnerAttention: cp_attention.UlyssesVarlenInnerAttention,
        }
        transform.ContextParallelTransform(inner_attention_map=kernels).transform(config.model)


def set_precision(config):
    training, precision = config.training, SOLVED["precision"]
    training.dtype = "bfloat16" if precision == "pure-bf16" else "float32"
    training.mixed_precision_param = "float32" if precision == "fp32" else "bfloat16"
    if has_quantization(config.model) != (precision == "mxfp8"):
        raise SystemExit(f"the job is solved for {precision}; choose a recipe that quantizes so")


def set_optimizer(config):
    optimizers = config.optim.optimizer.optimizers
    if any("Muon" in type(each).__qualname__ for each in optimizers) != ("muon" in SOLVED):
        raise SystemExit("the recipe and the spec must both use Muon, or neither")
    highest = max(optimizer.lr for optimizer in optimizers)
    for optimizer in optimizers:
        optimizer.lr = float(SOLVED["lr"]) * (optimizer.lr / highest)


def set_schedule(scheduler):
    if "steps" in SOLVED:
        scheduler.total_steps = None  # the recipe's own belongs to the recipe's number of steps
    if "decay" in SOLVED:
        scheduler.warmup_steps = int(SOLVED["warmup_steps"])
        scheduler.total_steps = int(SOLVED["decay_steps"]) if "decay_steps" in SOLVED else None
        scheduler.decay_ratio = None
        scheduler.decay_type = SOLVED["decay"]
        scheduler.min_lr_factor = float(SOLVED["min_lr_factor"])
    elif "first_step" in SOLVED:  # so that this phase starts at its full learning rate, and decays
        scheduler.warmup_steps = int(SOLVED["first_step"])


def set_checkpoints(config):
    if not config.checkpointer:
        config.checkpointer = CheckpointManager.Config()
    checkpointer = config.checkpointer
    checkpointer.interval = int(SOLVED.get("save_steps", checkpointer.interval))
    checkpointer.keep_latest_k = int(SOLVED.get("keep_checkpoints", checkpointer.keep_latest_k))
    checkpointer.initial_load_path = INIT_FROM or checkpointer.initial_load_path
    if "is_continued" in SOLVED:
        checkpointer.last_save_model_only = False
