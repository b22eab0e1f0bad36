"""`jobmatrix mfu`: the utilisation of a timed run, beside that of published ones."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from matrix.catalog.hardware import Gpu, find_gpu
from matrix.catalog.lookup import UnknownName
from matrix.catalog.models import resolve_model
from matrix.cli.options import (
    optional_count,
    parse_choice,
    parse_flag,
    refuse_spec_as_model,
    usage_error,
)
from matrix.cli.output import emit, emit_json, printable, report
from matrix.core.layout import CHOICES
from matrix.core.precision import NUMBER_FORMATS, number_format
from matrix.plan.estimate.mfu import TimedRun, correct, usual_mfu
from matrix.text.limits import MAX_MAGNITUDE, MAX_PARAMETERS
from matrix.text.numbers import amount, parse_count, parse_decimal, suffix_value
from matrix.text.problem import InputError, JobmatrixError, has_errors
from matrix.text.wording import count, listing, quoted

_TIME_UNITS = {"ms": 1e-3, "s": 1}
_OTHER_GPU = "for a GPU outside the catalog, give --peak-tflops"
_RATE_UNITS = {suffix: float(suffix_value(suffix)) for suffix in "km"}


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def mfu(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL",
            help="A name from `jobmatrix list models`, or a Hugging Face config.json.",
        ),
    ] = None,
    gpu: Annotated[str | None, _option("NAME", "The GPU; see `jobmatrix list gpus`.")] = None,
    peak_tflops: Annotated[
        str | None, _option("N", "The peak of a GPU that is not listed, without sparsity.")
    ] = None,
    gpus: Annotated[str, _option("N", "The GPUs of all nodes together.")] = "1",
    global_batch: Annotated[str | None, _option("N", "Samples in one optimizer step.")] = None,
    seq_len: Annotated[
        str | None, _option("N", "Tokens in a sample. Default: the model's usual length.")
    ] = None,
    step_time: Annotated[
        str | None, _option("SECONDS", "The time of one optimizer step, such as 0.576 or 576ms.")
    ] = None,
    tokens_per_s: Annotated[
        str | None, _option("N", "The speed of all GPUs together, in place of --step-time.")
    ] = None,
    params: Annotated[
        str | None, _option("N", "Count the FLOPs from this many parameters, as nanoGPT does.")
    ] = None,
    precision: Annotated[
        str | None, _option("NAME", "The format whose peak counts, such as fp8. Default: 16 bits.")
    ] = None,
    recompute: Annotated[
        str, _option("NAME", "With selective or full, also show the share with recomputed work.")
    ] = "none",
    reported: Annotated[
        str | None, _option("MFU", "Correct this MFU, such as 29%, which assumed another GPU.")
    ] = None,
    assumed_gpu: Annotated[
        str | None, _option("NAME", "The GPU that the --reported figure assumed.")
    ] = None,
    output_format: Annotated[
        str, typer.Option("--format", metavar="text|json", help="How to print the result.")
    ] = "text",
) -> None:
    """Work out a run's MFU, and compare it with published runs.

    MFU, or model FLOPs utilisation, is the share of the GPUs' peak that goes into the model's own
    arithmetic. Give --tokens-per-s, or else --step-time and --global-batch.

    Example: jobmatrix mfu qwen3-8b --gpu h200 --gpus 8 --tokens-per-s 70k
    """
    as_json = parse_choice("--format", output_format, ("text", "json")) == "json"
    refuse_spec_as_model(model, "give the spec's model, such as llama3-8b or a config.json")
    device, peak_format = _gpu_and_format(gpu, peak_tflops, precision)
    shape = None if model is None else resolve_model(model, Path())
    parameters = optional_count("--params", params, MAX_PARAMETERS, si=True)

    if reported is not None or assumed_gpu is not None:
        if reported is None or assumed_gpu is None:
            hint = "for a figure from nanoGPT: --reported 29% --assumed-gpu a100"
            raise usage_error("--reported and --assumed-gpu go together", hint=hint)
        if step_time is not None or tokens_per_s is not None:
            raise usage_error("give either --reported or the run's own speed, not both")
        share, assumed = _share(reported), find_gpu(assumed_gpu)
        corrected, problems = correct(share, assumed, device, peak_format)
        figures = {"mfu": corrected, "tokens_per_s": None, "reported_mfu": share}
        assumed_peak = f"{assumed.name}'s {assumed.peak_flops('fp16') / 1e12:g} TFLOPS"
        rows = {"MFU": f"{corrected:.1%}", "reported": f"{100 * share:g}% of {assumed_peak}"}
    elif shape is None:
        raise usage_error("MODEL is missing", "give a name from `jobmatrix list models`")
    elif not shape.heads and (params or tokens_per_s):
        message = f"{shape.name} is an image model, so --params and --tokens-per-s do not apply"
        raise usage_error(message, hint="give --global-batch and --step-time")
    else:
        length = optional_count("--seq-len", seq_len) or shape.seq_len
        batch = optional_count("--global-batch", global_batch)
        rate = _samples_per_s(tokens_per_s, length, step_time, batch)
        run = TimedRun(
            model=shape,
            gpu=device,
            gpus=parse_flag("--gpus", gpus, parse_count),
            precision=peak_format,
            seq_len=length,
            samples_per_s=rate,
            global_batch=None if step_time is None else batch,
            parameters=parameters,
            recompute=parse_choice("--recompute", recompute, CHOICES["recompute"]),
        )
        tokens = rate * length if shape.heads else None
        figures = {"mfu": run.mfu, "tokens_per_s": tokens, "hfu": run.hfu, "samples_per_s": rate}
        rows, problems = _run_rows(run), run.problems()

    usual = usual_mfu(shape, device, peak_format, parameters) if shape else None
    peak = device.peak_tflops(peak_format)
    if as_json:
        published = usual._asdict() if usual else None
        emit_json(
            {**figures, "peak_tflops": peak, "precision": peak_format, "published": published}
        )
    else:
        rows["peak"] = f"{peak:g} TFLOPS a GPU: {device.name}, {peak_format}, dense"
        if usual:
            spread = f"{usual.lowest:.0%} to {usual.highest:.0%}, median {usual.median:.0%}"
            rows["published"] = f"{spread}: {usual.runs} runs of {usual.kind}"
        rows["note"] = device.caveat
        emit("".join(f"{name:<11}{printable(text)}\n" for name, text in rows.items() if text))
    if has_errors(problems):
        raise JobmatrixError(*problems)
    report(problems)


def _samples_per_s(
    tokens_per_s: str | None, seq_len: int, step_time: str | None, global_batch: int | None
) -> float:
    """Read the run's speed, from its tokens a second or from its step time and batch."""
    if tokens_per_s is not None and step_time is None:
        return _quantity("--tokens-per-s", tokens_per_s, _RATE_UNITS) / seq_len
    if step_time is None or tokens_per_s is not None:
        raise usage_error("give either --step-time or --tokens-per-s")
    if global_batch is None:
        raise usage_error(
            "--step-time needs --global-batch", "give the number of samples in one optimizer step"
        )
    return global_batch / _quantity("--step-time", step_time, _TIME_UNITS)


def _share(text: str) -> float:
    """Read a share, which may be written as `29%`, `29` or `0.29`."""
    share = _quantity("--reported", text, {"%": 0.01})
    return share / 100 if share >= 1 and "%" not in text else share


def _gpu_and_format(name: str | None, peak: str | None, precision: str | None) -> tuple[Gpu, str]:
    """Read the GPU, and the number format whose peak counts."""
    choices = list(dict.fromkeys((*NUMBER_FORMATS, *CHOICES["precision"])))
    asked = number_format(parse_choice("--precision", precision, choices)) if precision else None
    if peak is not None:
        numbers = asked or "bf16"
        gpu = Gpu(name or "your GPU", memory_mib=0, bandwidth_gbs=0, fp32_tflops=0)
        peaks: dict[str, Any] = {f"{numbers}_tflops": _quantity("--peak-tflops", peak, {})}
        return replace(gpu, **peaks), numbers
    if name is None:
        raise usage_error("no GPU was given", hint=f"name it with --gpu; {_OTHER_GPU}")
    try:
        gpu = find_gpu(name)
    except UnknownName as error:
        problem = error.problems[0]
        raise InputError(replace(problem, hint=f"{problem.hint} ({_OTHER_GPU})")) from None
    offered = [numbers for numbers in NUMBER_FORMATS if gpu.peak_tflops(numbers)]
    if not asked:
        halves = [numbers for numbers in ("bf16", "fp16") if numbers in offered]
        return gpu, halves[0] if halves and gpu.tensor_cores else "fp32"
    if asked not in offered:
        raise usage_error(f"--precision: {gpu.name} has no {asked}", hint=f"use {listing(offered)}")
    return gpu, asked


def _quantity(flag: str, text: str, units: dict[str, float]) -> float:
    """Read a positive number, which may end in one of `units`."""
    number = text.strip()
    unit = next((unit for unit in units if number.lower().endswith(unit)), "")
    digits = number[: len(number) - len(unit)] or number
    value = float(parse_flag(flag, digits, parse_decimal)) * units.get(unit, 1)
    if not 1 / MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
        bound = f"past the limits, {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}"
        raise usage_error(f"{flag}: {quoted(text)} is {bound if value > 0 else 'not above 0'}")
    return value


def _run_rows(run: TimedRun) -> dict[str, str]:
    """Write the output's rows for a timed run, by their labels."""
    unit, per_sample = ("token", run.seq_len) if run.model.heads else ("image", 1)
    formula = "6N + 12 x layers x hidden x length" if run.parameters else "its matrix products"
    mfu = f"{run.mfu:.2%}"
    if run.recompute != "none":
        mfu += f", or {run.hfu:.2%} of the hardware with {run.recompute} recompute"
    speed = amount(run.samples_per_s * per_sample, 3)
    gflop = amount(run.sample_flops / per_sample / 1e9, 3)
    return {
        "MFU": mfu,
        "speed": f"{speed} {unit}s/s on {count(run.gpus, 'GPU')}",
        "work": f"{gflop} GFLOP per {unit}, from {formula}",
    }
