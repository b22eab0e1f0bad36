"""What a trainer, a model and a GPU allow. `plan`, `fit` and `validate` all ask `check_setup`.

Each problem's `key` names the setting at fault, so that the caller can point at its own file.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from math import ceil

from matrix.catalog.hardware import Gpu
from matrix.catalog.trainers import Trainer
from matrix.core.layout import AXES, CHOICES, REFINEMENTS, STORAGE_KEYS, Layout, Training
from matrix.core.precision import PRECISIONS, number_format
from matrix.core.setup import END_LAYERS, Setup
from matrix.text.numbers import divisors, multiples_around
from matrix.text.problem import Problem
from matrix.text.wording import count, listing

_MOST_LISTED = 12
_PLAIN = Layout()


def check_setup(setup: Setup, assumed: Container[str] = ()) -> Iterator[Problem]:
    """Check every constraint, apart from those that need a model or a GPU that is unknown.

    `assumed` names what nobody stated, among seq_len, gradient_steps and the keys of CHOICES. Such
    a value is not itself found at fault.
    """
    yield from check_nodes(setup.trainer, setup.nodes)
    yield from check_choices(setup, assumed)
    yield from check_parallelism(setup, assumed)
    yield from _check_batch(setup, assumed)


def micro_batches(trainer: Trainer, per_gpu_batch: int, layout: Layout = _PLAIN) -> list[int]:
    """The micro batches with which this trainer reaches a per-GPU batch, ascending."""
    sizes = divisors(per_gpu_batch) if trainer.accumulates else (per_gpu_batch,)
    return [
        size
        for size in sizes
        if size % trainer.micro_batch_multiple == 0
        and not schedule_needs(trainer, layout, per_gpu_batch // size)
    ]


def schedule_needs(trainer: Trainer, layout: Layout, steps: int) -> str:
    """Say how many gradient steps the pipeline needs. Empty if `steps` will do."""
    pp = layout.pp
    if steps % pp == 0:
        return ""
    if not trainer.torch_pipelining:
        return f"a multiple of pp {pp}, for vpp {layout.vpp}" if layout.vpp > 1 else ""
    if layout.vpp == 1:
        return f"at least pp {pp}" if steps < pp else ""
    rounds = max(steps // pp, 1)
    return f"whole rounds of pp {pp} or more, for vpp {layout.vpp}" if steps % rounds else ""


def _check_batch(setup: Setup, assumed: Container[str]) -> Iterator[Problem]:
    """Check the micro batch and the gradient steps, by the same rules as `micro_batches`."""
    trainer, steps = setup.trainer, setup.gradient_steps
    if setup.micro_batch % trainer.micro_batch_multiple:
        message = f"{trainer.name} needs a multiple of {trainer.micro_batch_multiple} for each GPU"
        yield _error("micro_batch", message, trainer.micro_batch_reason, rule="batch-divides")
    if steps > 1 and not trainer.accumulates:
        message = f"{trainer.name} has no gradient steps"
        yield _error("gradient_steps", message, rule="batch-divides")
    if "gradient_steps" not in assumed and (need := schedule_needs(trainer, setup.training, steps)):
        message = (
            f"{trainer.name}'s pipeline cannot run {count(steps, 'gradient step')}: it needs {need}"
        )
        nearest = listing(multiples_around(steps, setup.training.pp))
        yield _error("vpp" if setup.training.vpp > 1 else "pp", message, f"{nearest} would work")


def check_nodes(trainer: Trainer, nodes: int) -> Iterator[Problem]:
    if trainer.max_nodes and nodes > trainer.max_nodes:
        most = count(trainer.max_nodes, "node")
        yield _error("nodes", f"{trainer.name} runs on at most {most}, not {nodes:,}")


def check_choices(setup: Setup, assumed: Container[str] = ()) -> Iterator[Problem]:
    """Check the precision, optimizer and other choices against the trainer and the GPU.

    What the trainer lacks is only a warning, since forks often add it.
    """
    trainer, gpu = setup.trainer, setup.node.gpu
    if setup.training.recompute_layers and setup.training.recompute != "full":
        message = f"recompute_layers needs recompute full, not {setup.training.recompute}"
        yield _error("recompute_layers", message, "set recompute to full")
    yield from _check_storage(setup)
    for key in CHOICES:
        value = getattr(setup.training, key)
        if key in assumed:
            continue
        if key == "precision" and setup.knows_gpu and gpu.peak_tflops(value) is None:
            yield from check_precision(gpu, value)
        elif value not in trainer.choices(key):
            message = f"{trainer.name} is not known to offer {key} {value}"
            hint = f"it has {listing(trainer.choices(key), 'and')}; the estimates assume {value}"
            yield _warning(key, message, hint, rule="unsupported")
        elif value == "flash" and setup.knows_gpu and not gpu.has_flash_attention:
            message = f"FlashAttention 2 does not run on {gpu.name}"
            yield _warning(key, message, "use eager", rule="unsupported")
        elif value == "flash" and setup.model.heads and not setup.model.has_flash_attention:
            message = f"{setup.model.name}'s relative attention has no flash kernel"
            yield _warning(key, message, "use eager", rule="unsupported")


def _check_storage(setup: Setup) -> Iterator[Problem]:
    """Check that grad_precision and fp8_params suit the precision."""
    training, precision = setup.training, PRECISIONS[setup.training.precision]
    if training.grad_precision == "bf16" and not precision.has_bf16_weights:
        message = f"grad_precision bf16 needs weights in bf16, which {training.precision} lacks"
        yield _error("grad_precision", message, "use precision mixed-bf16, or leave it out")
    if _asks_for_fp8_params(setup) and not precision.is_fp8:
        message = f"fp8_params needs precision fp8 or mxfp8, not {training.precision}"
        yield _error("fp8_params", message, "change the precision, or leave fp8_params out")


def _asks_for_fp8_params(setup: Setup) -> bool:
    """Whether the user turned fp8_params on. As a trainer's default it applies where it can."""
    return bool(setup.training.fp8_params) and not setup.trainer.training.fp8_params


def check_precision(gpu: Gpu, precision: str) -> Iterator[Problem]:
    if gpu.peak_tflops(precision) is None:
        message = f"{gpu.name} has no {number_format(precision)}"
        hint = f"use {nearest_precision(gpu, precision)}"
        yield _error("precision", message, hint, rule="precision")


def nearest_precision(gpu: Gpu, precision: str) -> str:
    """The precision itself, or the most similar one that this GPU has."""
    if gpu.peak_tflops(precision):
        return precision
    if not gpu.fp16_tflops:
        return "fp32"
    if precision == "mxfp8":
        return nearest_precision(gpu, "fp8")
    if precision == "fp8" and gpu.bf16_tflops:
        return "mixed-bf16"
    is_mixed = precision in PRECISIONS and PRECISIONS[precision].master_weights
    return "mixed-fp16" if is_mixed else "amp-fp16"


def default_training(trainer: Trainer, gpu: Gpu) -> Training:
    """The trainer's defaults, with the nearest precision and attention that this GPU has."""
    defaults = trainer.training
    attention = defaults.attention if gpu.has_flash_attention else "eager"
    precision = nearest_precision(gpu, defaults.precision)
    return replace(defaults, precision=precision, attention=attention)


def check_parallelism(setup: Setup, assumed: Container[str] = ()) -> Iterator[Problem]:
    """Check the layout against the trainer, the GPUs and the model. The batch plays no part."""
    if "seq_len" in assumed:
        setup = replace(setup, seq_len=0)
    trainer, used = setup.trainer, setup.training.used_axes
    if lacking := list(_check_offered(setup)):
        yield from lacking
        return
    yield from _check_grid(setup)
    yield from _check_sharding(setup)
    yield from _check_length(setup)
    if setup.falls_back_to_fp32:
        message = (
            f"with {setup.training.product_text} on {count(setup.gpus, 'GPU')}, dp is 1, "
            f"so {trainer.name} turns mixed precision off and trains in fp32"
        )
        hint = "the estimates assume fp32; use more GPUs, or fewer for each replica"
        yield _warning(next(iter(used)), message, hint)
    if used and setup.knows_model and not setup.model.heads:
        message = f"{setup.model.name} is not a transformer, so it has no {listing(used)}"
        yield _error(next(iter(used)), message, f"set {listing(used, 'and')} to 1")
        return
    if "cp" in used and setup.training.attention == "eager" and "attention" not in assumed:
        yield _warning("cp", "cp needs a fused attention kernel", "set attention to flash")
    if "tp" in used:
        yield from _check_tp(setup)
    yield from _check_stages(setup)
    yield from _check_experts(setup)
    for name in trainer.limits:
        yield from LIMITS[name](setup)


def _check_offered(setup: Setup) -> Iterator[Problem]:
    trainer, training = setup.trainer, setup.training
    for name in training.used_axes:
        if name not in trainer.parallelism:
            yield _error(name, f"{trainer.name} has no {name}", f"set {name} to 1")
    for key in (*REFINEMENTS, *STORAGE_KEYS):
        is_default = (getattr(training, key) or None) == getattr(trainer.training, key)
        if not (is_default or trainer.setting(key)):
            hint = f"leave it out, or add {key} under trainer.settings"
            yield _error(key, f"{trainer.name} has no setting for {key}", hint)


def _check_grid(setup: Setup) -> Iterator[Problem]:
    layout, gpus, per_node = setup.training, setup.gpus, setup.node.gpus
    if not layout.divides(gpus):
        sizes = layout.replica_sizes
        used = [name for name in sizes if sizes[name] > 1]
        key = next((name for name in used if gpus % sizes[name]), used[-1])
        message = f"{layout.product_text} does not divide {count(gpus, 'GPU')}"
        hint = f"{' x '.join(sizes)} may be {listing(divisors(gpus)[:_MOST_LISTED])}"
        yield _error(key, message, hint)
        return
    if (dp := setup.dp) % layout.dp_replicate:
        message = f"dp_replicate {layout.dp_replicate} does not divide dp {dp:,}"
        hint = f"dp_replicate may be {listing(divisors(dp)[:_MOST_LISTED])}"
        yield _error("dp_replicate", message, hint)
    for axis in AXES:
        if not axis.within_node or per_node % (size := getattr(layout, axis.name)) == 0:
            continue
        domain = setup.node.domain_gpus
        if size not in (near := axis.candidates(setup.nodes, per_node, domain)):
            part = "NVLink domain" if domain > per_node else "node"
            message = f"{axis.name} {size} spans {part}s of {count(domain, 'GPU')}, which is slow"
            yield _warning(axis.name, message, f"{axis.name} {listing(near)} stays within a {part}")


def _check_sharding(setup: Setup) -> Iterator[Problem]:
    trainer, training = setup.trainer, setup.training
    sharding, optimizer = training.sharding, training.optimizer
    if training.pp > 1 and sharding not in trainer.pipeline_sharding:
        message = f"{trainer.name} cannot combine pp with {sharding}"
        yield _error("sharding", message, f"use {listing(trainer.pipeline_sharding)}")
    if training.tp > 1 and sharding not in (trainer.tp_sharding or [sharding]):
        message = f"all but the latest releases of {trainer.name} refuse tp with {sharding}"
        yield _warning("sharding", message, f"use {listing(trainer.tp_sharding)}")
    if training.dp_replicate > 1 and not training.is_sharded:
        message = f"dp_replicate counts copies of a sharded state, and {sharding} shards nothing"
        yield _error("dp_replicate", message, "set sharding, or leave dp_replicate out")
    if _asks_for_fp8_params(setup) and not training.is_sharded:
        message = f"fp8_params gathers weights from a sharded optimizer, which {sharding} lacks"
        yield _error("fp8_params", message, "set sharding to zero1, or leave fp8_params out")
    if sharding == "dataparallel" and setup.nodes > 1:
        yield _error("sharding", "dataparallel is one process, so it cannot span nodes", "use ddp")
    accepted = trainer.sharded_optimizers
    if accepted and training.is_sharded and optimizer not in accepted:
        message = f"{trainer.name} refuses {sharding} with any optimizer but {listing(accepted)}"
        hint = f"use ddp; or if yours takes {optimizer}, add it to trainer.sharded_optimizers"
        yield _warning("sharding", message, hint)


def _check_length(setup: Setup) -> Iterator[Problem]:
    """Check that seq_len divides among the GPUs that share a sample.

    Under cp each GPU takes a piece from either end, so that causal attention is balanced.
    """
    trainer, layout, seq_len = setup.trainer, setup.training, setup.seq_len
    cp_factor = f" x cp {layout.cp}" if layout.cp > 1 else ""
    if multiple := trainer.seq_len_multiple:
        unit, factors = multiple * layout.sequence_gpus, f"{multiple} x tp {layout.tp}{cp_factor}"
    else:
        unit, factors = 2 * layout.cp if cp_factor else 1, f"2{cp_factor}"
    if seq_len % unit:
        need = f"a seq_len that is a multiple of {factors} = {unit}"
        message = f"{trainer.name} needs {need}, not {seq_len:,}"
        hint = f"use seq_len {listing(multiples_around(seq_len, unit))}"
        yield _error("cp" if layout.cp > 1 else "tp" if layout.tp > 1 else "seq_len", message, hint)


def _check_tp(setup: Setup) -> Iterator[Problem]:
    """Check that tp divides the model, and report the first fault: all have the same cure.

    It is only a warning where the trainer's versions and forks differ.
    """
    trainer, model, tp, cp = setup.trainer, setup.model, setup.training.tp, setup.training.cp
    if model.heads % tp:
        valid = [size for size in divisors(model.heads) if setup.gpus % size == 0]
        message = f"tp {tp} does not divide {model.heads} heads"
        yield _error("tp", message, f"tp may be {listing(valid)}")
    elif model.kv_heads % tp:
        groups = count(model.kv_heads, "query group")
        hint = f"tp {listing(divisors(model.kv_heads))} works everywhere"
        if tp % model.kv_heads or not trainer.tp_above_kv_heads:
            yield _error("tp", f"tp {tp} does not divide {groups}", hint)
        else:
            message = (
                f"tp {tp} exceeds {groups}, which Megatron accepts only from core version 0.16"
            )
            yield _warning("tp", message, hint)
    elif model.ffn % tp:
        yield _warning("tp", f"tp {tp} does not divide the feed-forward width of {model.ffn:,}")
    elif setup.seq_len // cp % tp and trainer.sequence_parallel and not trainer.seq_len_multiple:
        length = f"seq_len {setup.seq_len:,}" + (f" / cp {cp}" if cp > 1 else "")
        yield _warning("tp", f"tp {tp} does not divide {length}, as sequence parallelism needs")


def _check_stages(setup: Setup) -> Iterator[Problem]:
    trainer, layout, layers = setup.trainer, setup.training, setup.model.layers
    if layout.pp == 1:
        if layout.vpp > 1:
            message = f"vpp {layout.vpp} interleaves a pipeline, but pp is 1"
            yield _error("vpp", message, "set vpp to 1, or pp above 1")
        return
    if not setup.knows_model:
        return
    key, stages, work = "pp", f"pp {layout.pp}", layers + END_LAYERS
    if layout.vpp > 1:
        key, stages = "vpp", f"pp {layout.pp} x vpp {layout.vpp} = {layout.stages}"
    if not trainer.uneven_stages and layers % layout.stages:
        valid = [size for size in divisors(layers) if setup.gpus % size == 0 or key == "vpp"]
        hint = f"{'pp x vpp' if key == 'vpp' else 'pp'} may be {listing(valid)}"
        yield _error(key, f"{stages} does not divide {layers} layers", hint)
    elif layout.stages > work:
        message = f"{stages} leaves a stage empty: {layers} layers, the embedding and the loss"
        yield _error(key, f"{message} make {work}")
    # Such a trainer is told the layers of a stage, and by default makes two stages for each rank.
    elif trainer.torch_pipelining and layout.vpp > 2:
        counts = {ceil(work / size) for size in range(1, work + 1)}
        if layout.stages not in counts:
            valid = sorted({1, 2, *(n // layout.pp for n in counts if n % layout.pp == 0)})
            message = f"{stages}, but no number of layers a stage cuts {layers} + 2 into that many"
            yield _error(key, message, f"vpp may be {listing(valid)}")


def _check_experts(setup: Setup) -> Iterator[Problem]:
    model, layout, gpus = setup.model, setup.training, setup.gpus
    is_asked = layout.ep > 1 or layout.etp != setup.trainer.training.etp
    key = "ep" if layout.ep > 1 else "etp"
    if not (is_asked or model.experts):
        return
    if setup.knows_model and not model.experts:
        yield _error(key, f"{model.name} has no experts, so it has no {key}", f"leave {key} out")
        return
    if model.experts % layout.ep:
        valid = [size for size in divisors(model.experts) if gpus % size == 0]
        message = f"ep {layout.ep} does not divide {model.experts} experts"
        yield _error("ep", message, f"ep may be {listing(valid)}")
    if model.expert_ffn % layout.expert_tp:
        message = (
            f"etp {layout.expert_tp} does not divide the experts' width of {model.expert_ffn:,}"
        )
        yield _error("etp" if layout.etp else "tp", message)
    needed = layout.expert_gpus * layout.dp_replicate
    if is_asked and gpus % needed:
        sizes = {
            "etp": layout.expert_tp,
            "pp": layout.pp,
            "ep": layout.ep,
            "dp_replicate": layout.dp_replicate,
        }
        factors = " x ".join(f"{name} {size}" for name, size in sizes.items() if size > 1)
        message = f"the experts' grid, {factors}, needs a multiple of {needed:,} GPUs, not {gpus:,}"
        follows_tp = layout.tp > 1 and not layout.etp
        yield _error(key, message, "etp is tp unless it is set" if follows_tp else "")


def _experts_need_sequence_parallel(setup: Setup) -> Iterator[Problem]:
    has_experts = setup.model.experts or setup.training.ep > 1
    if has_experts and setup.training.tp > 1 and not setup.trainer.sequence_parallel:
        message = "experts under tp need sequence parallelism, or the first forward pass fails"
        yield _error("tp", message, "add --sequence-parallel")


def _no_etp_with_biases(setup: Setup) -> Iterator[Problem]:
    model, layout = setup.model, setup.training
    if model.experts and model.has_linear_bias and layout.expert_tp > 1:
        message = f"{model.name}'s experts have biases, which rule out etp {layout.expert_tp}"
        yield _error("etp" if layout.etp else "tp", message, "set etp to 1")


def _etp_is_1_or_tp(setup: Setup) -> Iterator[Problem]:
    layout = setup.training
    if layout.ep > 1 and layout.expert_tp not in (1, layout.tp):
        message = f"{setup.trainer.name} needs etp 1 or etp = tp {layout.tp}, not {layout.etp}"
        yield _error("etp", message)


def _ep_fills_tp_and_cp(setup: Setup) -> Iterator[Problem]:
    layout = setup.training
    unit = layout.sequence_gpus // layout.expert_tp
    if layout.ep > 1 and unit and layout.ep % unit:
        message = (
            f"early releases of {setup.trainer.name} need ep to be a multiple of tp x cp / etp"
        )
        yield _warning("ep", f"{message} = {unit}, not {layout.ep}")


def _cp_splits_kv_heads(setup: Setup) -> Iterator[Problem]:
    """Warn if tp x cp does not divide the KV heads. Other attention kernels have no such limit."""
    layout, kv_heads = setup.training, setup.model.kv_heads
    if layout.cp > 1 and kv_heads % layout.sequence_gpus:
        message = (
            f"{setup.trainer.name}'s usual attention splits the KV heads under cp, "
            f"but tp {layout.tp} x cp {layout.cp} does not divide {kv_heads}"
        )
        yield _warning("cp", message, "lower one of them, or give your recipe flex attention")


def _ep_at_least_tp(setup: Setup) -> Iterator[Problem]:
    layout = setup.training
    if (setup.model.experts or layout.ep > 1) and layout.ep < layout.tp:
        message = f"{setup.trainer.name} needs ep of at least tp {layout.tp}, not {layout.ep}"
        yield _error("ep" if layout.ep > 1 else "tp", message)


def _no_pp_when_tied(setup: Setup) -> Iterator[Problem]:
    if setup.knows_model and setup.model.tied and setup.training.pp > 1:
        message = f"{setup.trainer.name} has no pp for a tied embedding, as {setup.model.name}'s"
        yield _error("pp", message, "set pp to 1")


def _no_muon_in_fp16(setup: Setup) -> Iterator[Problem]:
    if (setup.training.optimizer, setup.training.precision) == ("muon", "mixed-fp16"):
        yield _error("optimizer", f"{setup.trainer.name} has no muon in fp16", "use mixed-bf16")


def _replicas_need_shards(setup: Setup) -> Iterator[Problem]:
    layout = setup.training
    if layout.dp_replicate > 1 and layout.used_axes and layout.shard_gpus(setup.gpus) == 1:
        message = f"dp_replicate {layout.dp_replicate} leaves nothing to shard, and "
        message += f"{setup.trainer.name} has no plain DDP beside {listing(layout.used_axes)}"
        yield _error("dp_replicate", message, "use fewer copies")


# What a trainer may list under `limits`.
LIMITS: dict[str, Callable[[Setup], Iterator[Problem]]] = {
    "experts-need-sequence-parallel": _experts_need_sequence_parallel,
    "no-etp-with-biases": _no_etp_with_biases,
    "etp-is-1-or-tp": _etp_is_1_or_tp,
    "ep-fills-tp-and-cp": _ep_fills_tp_and_cp,
    "cp-splits-kv-heads": _cp_splits_kv_heads,
    "ep-at-least-tp": _ep_at_least_tp,
    "no-pp-when-tied": _no_pp_when_tied,
    "no-muon-in-fp16": _no_muon_in_fp16,
    "replicas-need-shards": _replicas_need_shards,
}


def _error(key: str, message: str, hint: str = "", rule: str = "layout") -> Problem:
    return Problem(rule, "error", message, hint=hint, key=key)


def _warning(key: str, message: str, hint: str = "", rule: str = "layout") -> Problem:
    return Problem(rule, "warning", message, hint=hint, key=key)
