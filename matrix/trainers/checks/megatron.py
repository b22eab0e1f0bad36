"""Launch checks of Megatron-LM's learning rate schedule, and of its flags against a solved job."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from matrix.check.infer.invocation import Invocation
from matrix.check.infer.size import Count, count_of
from matrix.check.readers.description import Value
from matrix.text.numbers import parse_decimal
from matrix.text.problem import Problem, Severity
from matrix.trainers.behaviour import Context
from matrix.trainers.checks.user_flags import about_option
from matrix.trainers.options import whole_number
from matrix.trainers.settings import same_value

LR_SCHEDULE = "lr-schedule"
# The last word of its flags for a length. Where a fork counts tokens, the others are only ceilings.
_UNITS = {"tokens": "tokens", "samples": "samples", "iters": "steps"}


class Decay(NamedTuple):
    end: Count | None  # where the learning rate stops falling
    length: int | None  # of training
    unit: str


def read_decay(flags: Mapping[str, Value]) -> Decay | None:
    """The decay that Megatron's flags give, or None if they give no length of training."""
    style = flags.get("--lr-decay-style")
    is_constant = style is not None and style.text == "constant"
    for word, unit in _UNITS.items():
        if given := flags.get(f"--train-{word}"):
            end = None if is_constant else count_of(flags.get(f"--lr-decay-{word}"))
            # After a phase transition, the length no longer counts the samples that were read.
            length = None if "--phase-transition-iterations" in flags else count_of(given)
            return Decay(end, length.number if length else None, unit)
    return None


def check(invocation: Invocation) -> Iterator[Problem]:
    """Report what the assertions of megatron/core/optimizer_param_scheduler.py refuse."""
    flags = invocation.flags
    if not read_decay(flags) or "--skip-train" in flags:
        return
    lowest, peak = flags.get("--min-lr"), flags.get("--lr")
    if lowest and peak and _number(lowest) > _number(peak) > 0:
        message = f"Megatron refuses --min-lr {lowest.text} above the learning rate of {peak.text}"
        yield refusal(invocation, message, "lower it", lowest, peak)
    for word in ("iters", "samples"):
        warmup = count_of(flags.get(f"--lr-warmup-{word}"))
        # Without a length of its own, the decay lasts as long as training.
        name = f"--lr-decay-{word}" if f"--lr-decay-{word}" in flags else f"--train-{word}"
        if warmup and (decay := count_of(flags.get(name))) and warmup.number >= decay.number:
            message = (
                f"Megatron refuses a warm-up of {warmup.number:,} {_UNITS[word]}, "
                f"which outlasts the decay: {name} is {decay.number:,}"
            )
            hint = "shorten it, or give --lr-warmup-fraction instead"
            yield refusal(invocation, message, hint, warmup.value, decay.value)


def refusal(invocation: Invocation, message: str, hint: str, *values: Value) -> Problem:
    """An error at the first value; a warning if the values may still change when the job runs."""
    is_open = not invocation.is_direct or (invocation.main is not None and invocation.main.partial)
    is_certain = not (is_open or any(value.assumed for value in values))
    severity: Severity = "error" if is_certain else "warning"
    return Problem(LR_SCHEDULE, severity, message, values[0].location, hint=hint)


def _number(value: Value) -> Decimal:
    """The value as a number, or 0 if it is not known to be one."""
    try:
        return parse_decimal(value.text) if value.known else Decimal(0)
    except ValueError:
        return Decimal(0)


def check_against_job(context: Context) -> Iterator[Problem]:
    job, model = context.job, context.job.setup.model
    layers = context.user_flag("--num-layers-per-virtual-pipeline-stage")
    solved_layers = str(model.layers / job.training.stages)
    if layers and (job.vpp == 1 or model.layers) and not same_value(layers.value, solved_layers):
        # Unplanned virtual stages train the same batch, and only spoil the estimates.
        severity: Severity = "error" if job.vpp > 1 else "warning"
        fault = f"but {job.name} is solved for vpp {job.vpp}"
        yield about_option(layers, severity, fault, "set vpp under training instead")
    positions = context.user_flag("--max-position-embeddings")
    if positions and 0 < whole_number(positions) < (job.seq_len or 0):
        yield about_option(positions, "error", f"but seq_len is {job.seq_len:,}", "delete it")
    if (finetune := context.user_flag("--finetune")) and (job.restarts or job.continues):
        # A job that may restart loses its steps only if it does.
        severity = "error" if job.continues else "warning"
        fault = "with which each checkpoint loads as step 0"
        yield about_option(finetune, severity, fault, "use --pretrained-checkpoint")
    if job.continues and not job.schedule:
        yield from _check_continued_decay(context)


def _check_continued_decay(context: Context) -> Iterator[Problem]:
    """Report flags with which a continuing phase would start below its learning rate.

    Megatron's schedule counts from the start of the run, in steps of this phase's batch.
    """
    job = context.job
    style, decay = context.user_flag("--lr-decay-style"), context.user_flag("--lr-decay-iters")
    lowest = context.user_flag("--min-lr")
    if (style and style.value == "constant") or (lowest and same_value(lowest.value, str(job.lr))):
        return
    start = job.samples_before // job.global_batch
    if decay and 0 < whole_number(decay) <= start:
        fault = (
            f"which ends the decay before phase {job.phase} starts at step {start:,}, "
            f"so it trains at the lowest learning rate and not at {job.lr}"
        )
        yield about_option(decay, "error", fault, "count it from the start of the run")
    elif not decay and (fraction := context.user_flag("--lr-warmup-fraction")):
        fault = (
            f"with which the decay spans the whole run, so phase {job.phase} "
            f"starts far below its learning rate of {job.lr}"
        )
        yield about_option(fraction, "warning", fault, "give --lr-warmup-iters instead")
