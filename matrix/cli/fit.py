"""`jobmatrix fit`: the memory of one job, and remedies when it is too much."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from math import ceil, gcd
from pathlib import Path
from typing import Annotated, Any

import typer

from matrix.catalog.hardware import Gpu, NodeType, find_gpu, find_node_type, node_of
from matrix.catalog.huggingface import config_of, read_config, usual_use
from matrix.catalog.lookup import canonical_name, fold
from matrix.catalog.models import CHOICE_KEYS, COUNT_KEYS, SWITCH_KEYS, config_path, resolve_model
from matrix.catalog.shape import MAY_BE_ZERO, MLA_KEYS, Model
from matrix.catalog.trainers import Trainer, find_runtime, find_trainer
from matrix.cli.options import optional_count, parse_choice, refuse_spec_as_model, usage_error
from matrix.cli.output import emit, emit_json, paragraph, printable, report
from matrix.core.batch import FACTORS
from matrix.core.constraints import default_training
from matrix.core.estimates import Memory
from matrix.core.layout import AXES, CHOICES, REFINEMENTS, SIZE_KEYS, Training
from matrix.core.precision import GRADIENT_BYTES
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import kind_of, untested_part
from matrix.plan.estimate.parameters import active_parameters
from matrix.plan.estimate.traced import TracedEstimator
from matrix.plan.solver.fit import USUAL_NODE_GPUS, Fit, fit_job
from matrix.plan.solver.space import SearchSpace
from matrix.text.limits import MAX_COUNT, MAX_GPUS_PER_NODE, MAX_NODES
from matrix.text.numbers import compact
from matrix.text.wording import count

Text = str | None
Switch = bool | None
Names = Sequence[str]
Flags = Mapping[str, Any]  # by the name of the command's parameter; None when not given

_LARGEST_NODE = 16  # up to this many GPUs are taken to be in one node
_BAR_COLUMNS = 40  # the whole GPU, or the whole job if that is larger
_VERDICTS = {"fits": "fits", "tight": "tight", "oom": "out of memory"}


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


def _choice_option(key: str) -> object:
    return _option("NAME", f"{', '.join((CHOICES | CHOICE_KEYS)[key])}.")


def _size_option(name: str) -> object:
    descriptions = {axis.name: axis.description for axis in AXES} | REFINEMENTS
    return _option("N", f"{descriptions[name]}.")


def fit(
    model: Annotated[
        Text,
        typer.Argument(
            metavar="MODEL",
            help="A name from `jobmatrix list models`, a family, or a Hugging Face config.json.",
        ),
    ] = None,
    gpu: Annotated[
        Text, _option("NAME", "The GPU, such as h100; see `jobmatrix list gpus`.")
    ] = None,
    gpus: Annotated[Text, _option("N", "The GPUs of all nodes together.")] = None,
    node_type: Annotated[
        Text, _option("NAME", "The kind of node, such as DGXH200, in place of --gpu.")
    ] = None,
    nodes: Annotated[Text, _option("N", "How many nodes.")] = None,
    memory_mib: Annotated[Text, _option("N", "The GPU's usable memory, if it differs.")] = None,
    micro_batch: Annotated[Text, _option("N", "Samples in one GPU's forward pass.")] = None,
    gradient_steps: Annotated[Text, _option("N", "Micro batches in an optimizer step.")] = None,
    global_batch: Annotated[
        Text, _option("N", "Split this batch, and show the trainer's settings for it.")
    ] = None,
    seq_len: Annotated[Text, _option("N", "Tokens in a sample, or an image's side.")] = None,
    trainer: Annotated[
        str, _option("NAME", "The program that trains; see `jobmatrix list trainers`.")
    ] = "generic",
    runtime: Annotated[
        Text,
        _option("NAME", "The kind of code, such as compiled, if it differs from the trainer's."),
    ] = None,
    precision: Annotated[Text, _choice_option("precision")] = None,
    grad_precision: Annotated[Text, _option("NAME", "Sum gradients in fp32 or bf16.")] = None,
    fp8_params: Annotated[Switch, typer.Option(help="Keep the layers' weights in fp8.")] = None,
    optimizer: Annotated[Text, _choice_option("optimizer")] = None,
    attention: Annotated[Text, _choice_option("attention")] = None,
    recompute: Annotated[Text, _choice_option("recompute")] = None,
    sharding: Annotated[Text, _choice_option("sharding")] = None,
    tp: Annotated[Text, _size_option("tp")] = None,
    pp: Annotated[Text, _size_option("pp")] = None,
    cp: Annotated[Text, _size_option("cp")] = None,
    ep: Annotated[Text, _size_option("ep")] = None,
    vpp: Annotated[Text, _size_option("vpp")] = None,
    etp: Annotated[Text, _size_option("etp")] = None,
    dp_replicate: Annotated[Text, _size_option("dp_replicate")] = None,
    recompute_layers: Annotated[Text, _size_option("recompute_layers")] = None,
    overlap: Annotated[Switch, typer.Option(help="Whether communication overlaps compute.")] = None,
    sequence_parallel: Annotated[
        Switch, typer.Option(help="Whether tp splits the tokens too.")
    ] = None,
    family: Annotated[Text, _choice_option("family")] = None,
    layers: Annotated[Text, _option("N", "Transformer layers.")] = None,
    hidden: Annotated[Text, _option("N", "Width of the residual stream.")] = None,
    heads: Annotated[Text, _option("N", "Attention heads.")] = None,
    kv_heads: Annotated[Text, _option("N", "Key and value heads.")] = None,
    head_dim: Annotated[Text, _option("N", "Width of a head.")] = None,
    ffn: Annotated[Text, _option("N", "Width of the feed-forward layer.")] = None,
    vocab: Annotated[Text, _option("N", "Vocabulary size.")] = None,
    head: Annotated[Text, _choice_option("head")] = None,
    mem_len: Annotated[Text, _option("N", "XLNet's cached positions.")] = None,
    window: Annotated[Text, _option("N", "Positions in a sliding window.")] = None,
    experts: Annotated[Text, _option("N", "Routed experts in a layer.")] = None,
    top_k: Annotated[Text, _option("N", "Experts that a token goes to.")] = None,
    expert_ffn: Annotated[Text, _option("N", "Width of one expert.")] = None,
    shared_expert_ffn: Annotated[Text, _option("N", "Width of all shared experts.")] = None,
    dense_layers: Annotated[Text, _option("N", "First layers, without experts.")] = None,
    mla: Annotated[Text, _option("Q/KV/NOPE/ROPE/V", "Latent attention's sizes.")] = None,
    tied: Annotated[
        Switch,
        typer.Option("--tied/--untied", help="Whether the head shares the embedding's weights."),
    ] = None,
    dropout: Annotated[Switch, typer.Option(help="Whether the model has dropout.")] = None,
    trace: Annotated[
        bool,
        typer.Option(
            "--trace",
            help="Run the model on fake tensors, and count their bytes. Needs the trace extra.",
        ),
    ] = False,
    output_format: Annotated[
        str, typer.Option("--format", metavar="text|json", help="How to print the result.")
    ] = "text",
) -> None:
    """Estimate a job's GPU memory, and find settings that fit.

    Most jobs need only a model, --gpu, --gpus and --trainer, which sets the defaults of the flags
    from --runtime to --sequence-parallel. Those from --family to --dropout change the model's
    shape. It exits with 1 if the job is expected to run out of memory.

    Example: jobmatrix fit qwen3-30b-a3b --gpu h200 --gpus 16 --trainer torchtitan --ep 8
    """
    flags = dict(locals())
    wants_json = parse_choice("--format", output_format, ("text", "json")) == "json"
    refuse_spec_as_model(model, f"for the memory of a spec's jobs, run jobmatrix plan {model}")
    result = fit_flags(flags)
    report(result.warnings)
    if wants_json:
        emit_json(_as_json(result))
    else:
        emit(_as_text(result, shows_settings=bool(global_batch)))
    if result.memory.verdict == "oom":
        raise typer.Exit(1)


def fit_flags(flags: Flags) -> Fit:
    """Estimate the job that `fit`'s flags describe."""
    model, config = _read_traced_model(flags) if flags["trace"] else (_read_model(flags), {})
    node, nodes = _read_cluster(flags)
    trainer = _read_trainer(flags)
    training = _read_training(flags, trainer, model, node.gpu)
    seq_len = _read_count(flags, "seq_len") or model.seq_len
    space = SearchSpace(
        Setup(model, trainer, node, nodes, training, seq_len, micro_batch=1),
        micro_batch=_read_count(flags, "micro_batch"),
        gradient_steps=_read_count(flags, "gradient_steps"),
        batch=_read_count(flags, "global_batch") or 0,
        assumed=frozenset(key for key in (*CHOICES, "seq_len") if not flags[key]),
    )
    traced_micro_batch = space.micro_batch or trainer.micro_batch_multiple
    return fit_job(space, TracedEstimator(config, traced_micro_batch) if flags["trace"] else None)


def _read_count(flags: Flags, key: str, most: int = MAX_COUNT) -> int | None:
    return optional_count(_flag(key), flags[key], most, least=0 if key in MAY_BE_ZERO else 1)


def _read_model(flags: Flags) -> Model:
    shape, name = _read_shape(flags), flags["model"]
    if name and fold(name) in CHOICE_KEYS["family"] and not canonical_name("models", name):
        shape.setdefault("family", fold(name))
    elif name:
        shape["base"] = name
    elif "family" not in shape:
        raise usage_error("MODEL is missing", "give a name from `jobmatrix list models`")
    return resolve_model(shape, Path())


def _read_traced_model(flags: Flags) -> tuple[Model, dict[str, Any]]:
    """Read the model and its Hugging Face config. A config file may be of any architecture."""
    path = config_path(flags["model"], Path()) if flags["model"] else None
    if path is None:
        model = _read_model(flags)
        if not model.heads:
            raise usage_error(f"{model.name} has no Hugging Face config", "leave out --trace")
        return model, config_of(model)
    config, shape = read_config(path), _read_shape(flags)
    if changed := [key for key in shape if key != "head"]:
        raise usage_error(f"{_flag(changed[0])} cannot change a traced config", "edit the file")
    # The trace finds the shape, so the model needs only a name, a length and a head.
    blank = Model(flags["model"], config["model_type"], 1, 1, 1, 1, 1, 1)
    return replace(blank, **{**usual_use(config), **shape}), config


def _read_cluster(flags: Flags) -> tuple[NodeType, int]:
    """Read the kind of node, and how many of them there are."""
    gpus = _read_count(flags, "gpus", MAX_NODES * USUAL_NODE_GPUS)
    nodes = _read_count(flags, "nodes", MAX_NODES)
    if flags["node_type"]:
        node = find_node_type(flags["node_type"])
        node = replace(node, gpu=find_gpu(flags["gpu"])) if flags["gpu"] else node
    elif flags["gpu"]:
        node = node_of(find_gpu(flags["gpu"]), 1)
        if nodes and not gpus:
            raise usage_error(
                "--nodes needs --gpus or --node-type",
                "add --gpus, the GPUs of all those nodes together",
            )
    else:
        raise usage_error("--gpu is missing", "name a GPU, such as h100, or give --node-type")
    if gpus:
        nodes = nodes or _nodes_for(gpus, node.gpus if flags["node_type"] else None)
        if gpus % nodes or gpus // nodes > MAX_GPUS_PER_NODE:
            raise usage_error(f"{count(gpus, 'GPU')} cannot be shared among {count(nodes, 'node')}")
        node = replace(node, gpus=gpus // nodes)
    if memory_mib := _read_count(flags, "memory_mib"):
        node = replace(node, gpu=replace(node.gpu, memory_mib=memory_mib))
    return node, nodes or 1


def _read_trainer(flags: Flags) -> Trainer:
    trainer = find_trainer(flags["trainer"])
    if flags["sequence_parallel"] is not None:
        trainer = replace(trainer, sequence_parallel=flags["sequence_parallel"])
    return replace(trainer, runtime=find_runtime(flags["runtime"] or trainer.runtime).name)


def _read_training(flags: Flags, trainer: Trainer, model: Model, gpu: Gpu) -> Training:
    training = default_training(trainer, gpu)
    if not model.heads and "sgd-momentum" in trainer.choices("optimizer"):
        training = replace(training, optimizer="sgd-momentum")
    if model.traits.relative_attention:
        training = replace(training, attention="eager")
    choices = {**CHOICES, "grad_precision": tuple(GRADIENT_BYTES)}
    training = replace(
        training, **_read_given(flags, choices, SIZE_KEYS, ["overlap", "fp8_params"])
    )
    if model.traits.relative_attention and training.attention == "flash":
        raise usage_error("XLNet's relative attention has no flash kernel", "use --attention eager")
    return training


def _read_shape(flags: Flags) -> dict[str, Any]:
    """Read the flags that change the model's shape, as the keys of a spec's `model`."""
    shape = _read_given(flags, CHOICE_KEYS, COUNT_KEYS, SWITCH_KEYS)
    if flags["mla"] is not None:
        sizes = [optional_count("--mla", size, least=0) for size in flags["mla"].split("/")]
        if len(sizes) != len(MLA_KEYS):
            raise usage_error(f"--mla takes {'/'.join(MLA_KEYS)}", "such as 1536/512/128/64/128")
        shape["mla"] = dict(zip(MLA_KEYS, sizes, strict=True))
    return shape


def _read_given(
    flags: Flags, choices: Mapping[str, Names], counts: Names, switches: Names
) -> dict[str, Any]:
    """Parse each of these flags that was given."""
    given = {key: flags[key] for key in (*counts, *switches, *choices) if flags[key] is not None}
    for key, text in given.items():
        if key in choices:
            given[key] = parse_choice(_flag(key), text, choices[key])
        elif key in counts:
            given[key] = _read_count(flags, key)
    return given


def _nodes_for(gpus: int, per_node: int | None) -> int:
    """Guess how many nodes hold these GPUs, when --nodes does not say."""
    if gpus <= (per_node or _LARGEST_NODE):
        return 1
    return ceil(gpus / (per_node or gcd(gpus, USUAL_NODE_GPUS)))


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _as_json(result: Fit) -> dict[str, object]:
    setup = result.setup
    return {
        **result.memory.to_json(),
        "remedies": [remedy.to_json() for remedy in result.remedies],
        "notes": result.notes,
        "parameters": result.parameters,
        "seq_len": setup.seq_len,
        "micro_batch": setup.micro_batch,
        "gradient_steps": setup.gradient_steps,
        "global_batch": setup.global_batch,
        "training": asdict(setup.training),
        "settings": _settings(setup),
    }


def _as_text(result: Fit, shows_settings: bool) -> str:
    sections = [
        _describe_job(result),
        _verdict(result.setup, result.memory),
        _bars(result.memory),
        _what_to_type(result.setup) if shows_settings else (),
        [line for note in result.notes for line in paragraph(note)],
        _remedies(result),
    ]
    blocks = ("".join(printable(line).rstrip() + "\n" for line in lines) for lines in sections)
    return "\n".join(filter(None, blocks))


def _describe_job(result: Fit) -> Iterator[str]:
    setup, training = result.setup, result.setup.training
    parameters = f"{compact(result.parameters, 3)} parameters"
    if setup.model.experts:
        parameters += f" ({compact(active_parameters(setup.model), 3)} active)"
    gpus = f"{setup.gpus:,} x {setup.node.gpu.name}"
    yield f"{setup.model.name}, {parameters}, on {gpus} with {setup.trainer.name}"

    facts = [f"{'length' if setup.model.heads else 'image side'} {setup.seq_len:,}"]
    if setup.model.mem_len:
        facts += [f"mem_len {setup.model.mem_len:,}"]
    facts += [training.precision]
    if training.grad_precision:
        facts += [f"gradients in {training.grad_precision}"]
    if training.has_fp8_weights:
        facts += ["weights in fp8"]
    facts += [training.optimizer]
    if setup.model.heads:
        facts += [f"{training.attention} attention"]
    facts += [f"recompute {training.recompute}"]
    if training.recompute_layers:
        facts[-1] += f" of {count(training.recompute_layers, 'layer')} a stage"
    facts += [training.sharding]
    facts += [f"{key} {n}" for key, n in training.used_axes.items()]
    yield ", ".join(facts)

    steps = count(setup.gradient_steps, "gradient step")
    batch = f"micro batch {setup.micro_batch:,} x {steps} x dp {setup.dp:,}"
    yield f"{batch} = global batch {setup.global_batch:,}"


def _verdict(setup: Setup, memory: Memory) -> Iterator[str]:
    share = memory.total_gib / memory.capacity_gib
    amount = f"{memory.total_gib:,.1f} of {memory.capacity_gib:,.1f} GiB ({share:,.0%})"
    yield f"{_VERDICTS[memory.verdict]}: {amount} on the fullest GPU, {memory.basis}"
    largest = f"{memory.max_micro_batch:,}" if memory.max_micro_batch else "none"
    yield f"largest micro batch that leaves {memory.margin:.0%} free: {largest}"
    if memory.basis == "estimated":
        kind = kind_of(setup)
        yield f"for {kind.name}, three estimates in four are within {kind.error:.0%}"
        if untested := untested_part(setup):
            yield f"few peaks are published for {untested}, so allow {memory.error:.0%}"


def _bars(memory: Memory) -> Iterator[str]:
    """Draw a bar for each part of the memory."""
    column_gib = max(memory.total_gib, memory.capacity_gib) / _BAR_COLUMNS
    width = len(f"{memory.total_gib:,.2f}")
    for name, gib in memory.parts.items():
        row = f"  {name:<12}{gib:>{width},.2f} GiB  "
        if round(gib, 2):
            yield row + ("█" * round(gib / column_gib) or "▏")
        elif name == "gradients" and not gib:
            yield row + "(made after the peak, as activations are freed)"


def _what_to_type(setup: Setup) -> Iterator[str]:
    trainer = setup.trainer
    yield f"For {trainer.name}, set:"
    for name, value in _settings(setup).items():
        yield f"  {name}{trainer.flag_separator if name.startswith('--') else ': '}{value}"
    if trainer.caveat:
        yield from paragraph(f"Note: {trainer.caveat}.")


def _settings(setup: Setup) -> dict[str, int]:
    """Give the batch in the trainer's own terms, by flag, config key or variable."""
    split = setup.split
    values = {name: split.quantity(name) for name in FACTORS} | {"gpus_per_node": setup.node.gpus}
    return {
        setting.flag or setting.key or setting.variable: values[setting.holds]
        for setting in setup.trainer.settings
        if setting.holds in values
    }


def _remedies(result: Fit) -> Iterator[str]:
    if result.remedies:
        yield "What would fit, least intrusive first:"
    elif result.memory.verdict != "fits":
        yield "Nothing that was tried would fit."
    for number, remedy in enumerate(result.remedies, 1):
        memory = remedy.memory
        amount = f"{memory.total_gib:.1f} of {memory.capacity_gib:.1f} GiB"
        yield from paragraph(f"  {number}. {remedy.text}: {amount}", "     ")
