"""Names that launchers, schedulers and models use, whatever the trainer."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from matrix.catalog.trainers import Setting, Trainer
from matrix.core.batch import FACTORS, RATES

TRAINER_VARIABLE = "JOBMATRIX_TRAINER"  # every generated job has it
NODE_VARIABLES = ("NNODES", "NUM_NODES", "NODES", "N_NODES", "DGXNNODES", "SLURM_NNODES")
GPUS_PER_NODE = ("GPUS_PER_NODE", "NPROC_PER_NODE", "DGXNGPU")
GPUS_IN_ALL = ("WORLD_SIZE", "NUM_GPUS", "NGPUS", "NGPU", "GPUS")
BATCH_VARIABLES = ("BATCH_SIZE", "TRAIN_BATCH_SIZE")  # one GPU's to some trainers, all to others
NODE_TYPE_VARIABLES = ("NODE_TYPE", "DGXSYSTEM", "INSTANCE_TYPE")

# What many trainers call each quantity. Variables are in capitals. A flag stands without its
# dashes and its section, so `num_layers` is also `--num-layers` and `model.num_layers=`.
_COMMON_NAMES = {
    "micro_batch": """
        micro_batch_size micro_batch micro_train_batch_size train_micro_batch_size_per_gpu mbs
        per_device_train_batch_size per_device_batch_size per_gpu_train_batch_size
        batch_size_per_gpu batch_size_per_device device_batch_size device_train_microbatch_size
        micro_batch_size_per_gpu batch_size_training
        """,
    "gradient_steps": """
        gradient_accumulation_steps grad_accum_steps grad_accumulation_steps grad_acc_steps
        accumulation_steps grad_accum accum_freq accum_iter update_freq accumulate_grad_batches
        grad_accumulation gradient_accumulation grad_acc
        """,
    "global_batch": "global_batch_size global_batch global_train_batch_size total_batch_size gbs",
    "batch": "batch_size train_batch_size",  # one GPU's, or all of them
    "lr": "lr learning_rate max_lr peak_lr",
    "tp": """
        tensor_model_parallel_size tensor_parallel_size tensor_parallel_degree tp_size tp
        ds_tensor_parallel_size model_parallel_size TP TP_SIZE TENSOR_MODEL_PARALLEL
        TENSOR_PARALLEL_SIZE TENSOR_PARALLEL
        """,
    "pp": """
        pipeline_model_parallel_size pipeline_parallel_size pipeline_parallel_degree pp_size pp
        PP PP_SIZE PIPELINE_MODEL_PARALLEL PIPELINE_PARALLEL_SIZE PIPELINE_PARALLEL
        """,
    "cp": """
        context_parallel_size context_parallel_degree cp_size ds_sequence_parallel_size
        ring_attn_size CP CP_SIZE CONTEXT_PARALLEL_SIZE CONTEXT_PARALLEL
        """,
    "ep": "expert_model_parallel_size expert_parallel_size expert_parallel_degree EP_SIZE",
    "etp": "expert_tensor_parallel_size expert_tensor_parallel_degree ETP_SIZE",
    "vpp": "num_virtual_stages_per_pipeline_rank virtual_pipeline_model_parallel_size VPP_SIZE",
    "layers_per_stage": "num_layers_per_virtual_pipeline_stage VP_SIZE",
    "dp_shard": "data_parallel_shard_degree",
    "dp_replicate": "data_parallel_replicate_degree",
    "heads": "num_attention_heads n_head NUM_ATTENTION_HEADS NUM_HEADS NHEADS",
    "kv_heads": "num_query_groups NUM_QUERY_GROUPS NUM_KV_HEADS NUM_KEY_VALUE_HEADS",
    "layers": "num_layers n_layer NUM_LAYERS NLAYERS",
    "experts": "num_experts num_moe_experts NUM_EXPERTS",
}
COMMON = {name: quantity for quantity, names in _COMMON_NAMES.items() for name in names.split()}
# Sections whose batch or rate is not that of the model in training.
_OTHER_SECTIONS = ("val", "eval", "test", "ref", "critic", "reward", "rollout", "teacher", "vllm")
MODEL_NAMES = ("MODEL", "MODEL_NAME", "--model", "--model_name_or_path", "--arch", "ARCH")
# Jobs that differ in one of these train different things.
WORKLOAD = (
    *MODEL_NAMES,
    *("MODEL_SIZE", "MODEL_TYPE", "MODEL_CONFIG", "--model.flavor", "NETWORK", "WORKLOAD"),
    *("DATASET", "--dataset_name", "TASK", "--task_name", "HIDDEN_SIZE", "--hidden-size"),
    *("OPTIMIZER", "--optim", "--optimizer", "--num-layers", "--n_layer", "NUM_LAYERS", "NLAYERS"),
)
# Jobs that differ in one of these may, but such a file often holds only the size.
CONFIG_FILES = (
    *("--job.config_file", "--config", "--config_file", "--config-file", "--config-name"),
    *("--config-path", "--recipe", "CONFIG", "CONFIG_FILE", "CONFIG_PATH"),
)
FORMAT_SWITCHES = ("--fp16", "--bf16", "--tf32", "--fp8-format", "FP16", "BF16", "TF32")
FORMAT_NAMES = ("PRECISION", "DTYPE", "--precision", "--dtype", "--mixed_precision")
ZERO_STAGE = ("ZERO_STAGE", "--zero-stage", "--zero_stage")
# The first two parse both spellings; the flags of the third are those of many other scripts.
_EITHER_SEPARATOR = ("hf", "torchtitan", "nanogpt")

_SHORTEST_FLAG = 14  # of an abbreviation that means nothing else


@lru_cache(maxsize=8192)
def plain_name(flag: str) -> str:
    """A flag without its dashes and section: `num_layers` for `+model.num_layers`.

    It is empty for a section that is not about the model in training, such as `eval`.
    """
    *sections, name = flag.lstrip("-+").replace("-", "_").split(".")
    words = (word for section in sections for word in section.split("_"))
    return "" if any(word.startswith(_OTHER_SECTIONS) for word in words) else name


def variables_of(setting: Setting) -> tuple[str, ...]:
    return (setting.variable, *setting.aliases)


def known_variables(trainers: Iterable[Trainer]) -> frozenset[str]:
    own = (name for trainer in trainers for s in trainer.settings for name in variables_of(s))
    sizes = (*NODE_VARIABLES, *GPUS_PER_NODE, *GPUS_IN_ALL, *NODE_TYPE_VARIABLES)
    others = (*WORKLOAD, *CONFIG_FILES, *FORMAT_SWITCHES, *FORMAT_NAMES, *ZERO_STAGE)
    return frozenset((*own, *sizes, *others, *COMMON))


def recipe_flags(trainers: Iterable[Trainer]) -> set[str]:
    """The plain names of the flags for the batch and the learning rate."""
    recipe = (*FACTORS, *RATES, "batch")
    own = (s.flag for trainer in trainers for s in trainer.settings if s.holds in recipe)
    return {plain_name(flag) for flag in own if flag} | {n for n in COMMON if COMMON[n] in recipe}


def other_spellings(trainers: Sequence[Trainer]) -> dict[str, str]:
    """Map other spellings to the trainers' flags: dashes, and abbreviations that argparse takes."""
    flags = (s.flag for t in trainers if t.name.startswith(_EITHER_SEPARATOR) for s in t.settings)
    dashed = {flag.replace("_", "-"): flag for flag in flags if flag and "_" in flag}
    long = [s.flag for t in trainers if t.name == "hf" for s in t.settings if s.flag]
    return dashed | {flag[:end]: flag for flag in long for end in range(_SHORTEST_FLAG, len(flag))}
