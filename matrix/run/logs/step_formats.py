"""How each trainer prints its settings, steps and memory. Each section names its source."""

import re
from datetime import datetime
from math import isfinite, nan, prod

from matrix.plan.measurements.evidence import MEMORY_FIGURES
from matrix.plan.measurements.key import JOB_LINE_PREFIX, parse_job_line
from matrix.run.logs.log import (
    COUNT,
    NUMBER,
    REST,
    Finding,
    Format,
    Log,
    Match,
    before,
    finder,
    number,
    whole,
)
from matrix.text.limits import MAX_PROGRESS_BARS

OWN = "jobmatrix"
BACK_END = "the back end"  # the runner's own lines do not say which
MEGATRON = "Megatron"
NANOGPT = "nanoGPT"
TORCHTITAN = "torchtitan"
NVIDIA_BERT = "NVIDIA BERT"
HUGGING_FACE = "Hugging Face"
DEEPSPEED = "DeepSpeed"
ANY_TRAINER = "the trainer"
# Of a log that has the lines of several, the first is believed.
SOURCES = (OWN, MEGATRON, NANOGPT, TORCHTITAN, NVIDIA_BERT, HUGGING_FACE, DEEPSPEED)

_FLOAT = r"([-+\w.]{1,30})"  # nan and inf too


def _setting(source: str, name: str, word: str, pattern: str) -> Format:
    """A line in which a program states one of its settings."""
    return Format(word, pattern, lambda log, m: log.note_printed(source, name, number(m[1])))


def _read_done(log: Log, _: Match) -> None:
    log.attempt.trainer_done = True


# The lines that jobmatrix defines: a step of any trainer, and those that a generated job prints.

_FIGURES = re.compile(rf"\b([a-z_]{{1,20}})={NUMBER}(?=,?(?:\s|$))", re.ASCII).findall
_NOT_FINITE = re.compile(r"\b(loss|grad_norm)=(?i:[-+]?(?:nan|inf))").findall
_PAIRS = re.compile(r"\b([a-z_]{1,20})=([\w-]{1,40})(?=\s|$)", re.ASCII).findall
_WHOLE_NUMBER = finder(r"^(\d{1,12})$")
_SIGKILL = 9
_ENDINGS = {
    "time-limit": "time-limit",
    "preempted": "preempted",
    "cancelled": "cancelled",
    "requeued": "cancelled",
    "lost": "node-failure",
    "hang": "hang",
}
# Printed to a fixed number of decimals, a small learning rate only looks like 0.
_ROUNDED_LR = re.compile(r"\blr=0\.00+(?![\deE])").search


def _read_own_step(log: Log, match: Match) -> None:
    if match[1].startswith(("stopped: ", "confirmed: ", "note: ")):
        # A CI job may echo the command that prints such a line, in quotes.
        if match[1].startswith("stopped: ") and not before(match).endswith(("'", '"')):
            why = match[1].removeprefix("stopped: ").strip()
            log.attempt.stopped = log.attempt.stopped or Finding("crash", log.line, OWN, detail=why)
        return
    figures = {name: float(text.replace(",", "")) for name, text in _FIGURES(match[1])}
    if len(figures) < match[1].count("="):
        figures |= dict.fromkeys(_NOT_FINITE(match[1]), nan)
    get = figures.get
    if get("lr") == 0 and _ROUNDED_LR(match[1]):
        del figures["lr"]
    step = int(figures["step"]) if "step" in figures else None
    if log.wants_time(OWN):
        speeds = ("step_s", "samples_per_s", "tokens_per_s")
        log.time_step(OWN, step, **{name: get(name) for name in speeds})
    log.peak(OWN, **{name: figures[name] for name in MEMORY_FIGURES if name in figures})
    for name in figures.keys() & ("global_batch", "world_size"):
        log.note_printed(OWN, name, figures[name])
    if step is not None or "loss" in figures:
        log.advance(OWN, step, get("loss"), get("lr"), get("grad_norm"), may_overflow=True)


def _read_job_line(log: Log, match: Match) -> None:
    """Keep the first job line, and the first that contradicts it. A restart prints it again."""
    if not (pairs := parse_job_line(match[0])):
        return
    log.start_attempt()
    if len(log.job_lines) < 2 and all(_differ(pairs, other) for _, other in log.job_lines):
        log.job_lines.append((log.line, pairs))


def _read_after_line(log: Log, match: Match) -> None:
    log.after_job = match[1]


def _differ(pairs: dict[str, str], other: dict[str, str]) -> bool:
    # A CI job and its Slurm script may each print the line, under names of their own.
    return any(other.get(key, value) != value for key, value in pairs.items() if key != "job")


def _read_attempt(log: Log, match: Match) -> None:
    pairs = dict(_PAIRS(match[1]))
    time_s, step = (whole(_WHOLE_NUMBER(pairs.get(key, ""))) for key in ("time", "step"))
    ending = pairs.get("ended")
    if not ending:
        log.start_attempt()
        log.attempt.started_s, log.attempt.start_step = time_s, step
        return
    # An attempt that was lost is written off by the next, which may have printed its job line.
    is_late = ending == "lost" and log.attempt.is_blank and len(log.attempts) > 1
    attempt = log.attempts[-2] if is_late else log.attempt
    attempt.ended_s = None if ending == "lost" else time_s
    if step is not None:
        attempt.saved_step = step
    attempt.exit_ok = ending == "exit-0"
    attempt.restarts = pairs.get("next") == "restart"
    attempt.saved_last_step = pairs.get("next") == "finished"
    if not attempt.exit_ok:
        kind = _ENDINGS.get(ending, "crash")
        detail = ending.replace("exit-", "exit status ") if kind == "crash" else ""
        source = OWN if kind == "hang" else BACK_END
        attempt.failures.setdefault(kind, Finding(kind, log.line, source, detail=detail))
        if ending == f"exit-{128 + _SIGKILL}":
            attempt.failures.setdefault("killed", Finding("killed", log.line, OWN))


def _read_saved_step(log: Log, match: Match) -> None:
    attempt, step = log.attempt, int(match[1])
    # Before any attempt, this line says that the job found its last step saved already.
    if attempt.is_blank:
        attempt.start_step = step
    attempt.saved_step, attempt.saved_last_step = step, step >= int(match[2])


def _read_checkpoint_dir(log: Log, match: Match) -> None:
    if not (log.checkpoint_dir or "$" in match[1]):
        log.checkpoint_dir = match[1].strip()


def _resumes(word: str, pattern: str, offset: int = 0) -> Format:
    """A line in which a trainer says from which step's checkpoint it starts."""

    def read(log: Log, match: Match) -> None:
        if log.attempt.start_step is None and not log.attempt.has_steps:
            log.attempt.start_step = int(match[1]) + offset

    return Format(word, pattern, read)


def _read_success(log: Log, _: Match) -> None:
    log.attempt.exit_ok = True


# Megatron-LM and its forks. From training_log, report_memory and _print_args.

_ITERATION = re.compile(rf"iteration {{1,9}}{COUNT}/ {{0,9}}{COUNT}?", re.ASCII).search
_GLOBAL_BATCH = finder(rf"global batch size: {{1,9}}{COUNT}")
_MEGATRON_TFLOPS = finder(rf"(?:\(TFLOP/s/GPU\)|\| TFLOPs): {NUMBER}")
_MEGATRON_LOSS = finder(rf"lm[ _]loss: {_FLOAT}")
_MEGATRON_LR = finder(rf"learning rate: {_FLOAT}")
_BAD_NORM = finder(r"grad norm: -?(nan|inf)")
_BAD_ITERATIONS = finder(r"nan iterations: {1,3}([1-9])")
_LOSS_SCALE = finder(rf"loss scale: {_FLOAT}")
_ALLOCATED = finder(rf"max allocated: {NUMBER}")
_RESERVED = finder(rf"max (?:reserved|cached): {NUMBER}")
_BRIDGE_ALLOCATED = finder(rf"mem-max-allocated-gigabytes: {NUMBER}")
_BRIDGE_RESERVED = finder(rf"mem-max-reserved-gigabytes: {NUMBER}")
_ARGUMENT = r" \.{3,50} "


def _read_megatron_step(log: Log, match: Match) -> None:
    unit, elapsed, text = match.groups()
    counter = _ITERATION(before(match))
    step = int(counter[1]) if counter else None
    global_batch = whole(_GLOBAL_BATCH(text))
    if global_batch and log.notes.get("global_batch") != global_batch:
        # While the batch ramps up, the steps are not yet the job's own.
        log.notes["global_batch"] = global_batch
        log.step_times.pop(MEGATRON, None)
        log.note_printed(MEGATRON, "global_batch", global_batch)
    if log.wants_time(MEGATRON):
        step_s = (number(elapsed) or 0) / (1000 if unit == "ms" else 1)
        log.time_step(
            MEGATRON,
            step,
            step_s=step_s,
            samples_per_s=global_batch / step_s if global_batch and step_s else None,
            tflops_per_gpu=number(_MEGATRON_TFLOPS(text)),
            global_batch=global_batch,
        )
    # While the loss scale can still fall, an overflow only skips the step.
    is_bad = (_BAD_NORM(text) or _BAD_ITERATIONS(text)) and (number(_LOSS_SCALE(text)) or 0) <= 1
    loss, lr = number(_MEGATRON_LOSS(text)), number(_MEGATRON_LR(text))
    log.advance(MEGATRON, step, loss, lr, nan if is_bad else None)
    if counter and counter[2]:
        log.progress[MEGATRON].planned = int(counter[2])


def _read_megatron_memory(log: Log, match: Match) -> None:
    per_gib = 1024 if match[1] == "MB" else 1
    log.peak(
        MEGATRON,
        allocated_gib=(number(_ALLOCATED(match[2])) or 0) / per_gib,
        reserved_gib=(number(_RESERVED(match[2])) or 0) / per_gib,
    )


def _read_bridge_memory(log: Log, match: Match) -> None:
    """Read Megatron Bridge's memory line, whose gigabytes are 10^9 bytes."""
    gib_per_gigabyte = 1e9 / 2**30
    log.peak(
        MEGATRON,
        allocated_gib=(number(_BRIDGE_ALLOCATED(match[1])) or 0) * gib_per_gigabyte,
        reserved_gib=(number(_BRIDGE_RESERVED(match[1])) or 0) * gib_per_gigabyte,
    )


def _read_early_exit(log: Log, _: Match) -> None:
    log.progress_of(MEGATRON).exits_early = True


def _read_ramp(log: Log, _: Match) -> None:
    log.batch_ramps = True


# nanoGPT. From train.py. Its MFU is left out: it is an A100's, whatever the GPU.


def _read_nanogpt_step(log: Log, match: Match) -> None:
    step, step_s = int(match[1]), (number(match[3]) or 0) / 1000
    log.advance(NANOGPT, step, number(match[2]))
    if step_s and log.wants_time(NANOGPT):
        tokens = printed.value if (printed := log.printed.get("step_tokens")) else 0
        log.time_step(
            NANOGPT, step, step_s=step_s, tokens_per_s=tokens / step_s, step_tokens=tokens
        )


# torchtitan. From its trainer and metrics processor: tps is per GPU, and memory is peak reserved.

_TOKENS = finder(rf" [tw]ps: {NUMBER}")  # wps in 2024
_TORCHTITAN_TFLOPS = finder(rf" tflops: {NUMBER}")
_MEMORY = finder(rf" memory: {{1,5}}{NUMBER}GiB")
_GRAD_NORM = finder(rf" grad_norm: {{1,9}}{_FLOAT}")
_TORCHTITAN_BATCH = finder(rf"global batch size {COUNT}")
_TORCHTITAN_TOKENS = finder(rf"{COUNT} tokens per train step")
_TORCHTITAN_STEPS = finder(rf"total steps {COUNT}")


def _read_torchtitan_step(log: Log, match: Match) -> None:
    step, loss, text = int(match[1]), number(match[2]), match[3]
    tokens_per_s_per_gpu = number(_TOKENS(text))
    if tokens_per_s_per_gpu is None:
        return
    log.peak(TORCHTITAN, reserved_gib=number(_MEMORY(text)))
    if before(match).endswith("validate "):
        return
    log.advance(TORCHTITAN, step, loss, grad_norm=number(_GRAD_NORM(text)))
    if tokens_per_s_per_gpu and log.wants_time(TORCHTITAN):
        tflops = number(_TORCHTITAN_TFLOPS(text))
        log.time_step(
            TORCHTITAN, step, tokens_per_s_per_gpu=tokens_per_s_per_gpu, tflops_per_gpu=tflops
        )


def _read_torchtitan_settings(log: Log, match: Match) -> None:
    log.note_printed(TORCHTITAN, "global_batch", number(_TORCHTITAN_BATCH(match[1])))
    log.note_printed(TORCHTITAN, "step_tokens", number(_TORCHTITAN_TOKENS(match[1])))
    log.progress_of(TORCHTITAN).planned = whole(_TORCHTITAN_STEPS(match[1]))


def _read_mesh(log: Log, match: Match) -> None:
    """Older releases list the mesh's sizes; newer ones name them, with ep, which reuses ranks."""
    sizes = re.findall(r"(?<!\w)(?<!\bep=)(?<!\betp=)\d{1,6}\b", match[1])
    log.note_printed(TORCHTITAN, "world_size", prod(map(int, sizes[:8])) if sizes else None)


# The Hugging Face Trainer. From its ProgressCallback, speed_metrics and TrainerMemoryTracker.

# A metric as a dictionary prints it, with or without quotes, or as a row of log_metrics.
_METRIC = rf"['\"]? {{0,40}}[:=] {{1,40}}['\"]?(-?){NUMBER}(MB)?"
_DESCRIBED = re.compile(r":(?<=[A-Za-z)]:) {1,3}\d{1,3}%\|")
_HF_GRAD_NORM = finder(rf"'grad_norm': '?{_FLOAT}")
_HF_LR = finder(rf"'learning_rate': '?{_FLOAT}")
_HF_MEAN_LOSS = finder(rf"'train_loss': '?{_FLOAT}")
_MEMORY_METRICS = (
    "before_init_mem_gpu",
    "init_mem_gpu_alloc_delta",
    "train_mem_gpu_alloc_delta",
    "train_mem_gpu_peaked_delta",
)


def _read_bar(log: Log, match: Match) -> None:
    """Read a progress bar. Any program may draw one, so it waits until it proves to count steps."""
    step, steps, rate, unit = int(match[1]), int(match[2]), number(match[3]), match[4]
    if _DESCRIBED.search(before(match)) or not rate:
        return
    if log.notes.get("training_bar") == steps:
        source, log.notes["bar_step"] = HUGGING_FACE, step
        log.advance(HUGGING_FACE, step)
        # The Trainer's log names no step. The bar that is drawn right after it does.
        zero_lr = log.progress[HUGGING_FACE].zero_lr
        if log.notes.pop("just_logged", False) and zero_lr and zero_lr.reports == 1:
            zero_lr.step = step
    else:
        source = _bar(steps)
        log.notes.update(latest_bar=steps, latest_bar_step=step)
        if source not in log.step_times and len(log.step_times) >= MAX_PROGRESS_BARS:
            return
    if log.wants_time(source):
        log.time_step(source, step, step_s=rate if unit == "s/it" else 1 / rate)


def _read_hf_log(log: Log, match: Match) -> None:
    """Read a log line of the Trainer. Its step is that of the progress bar drawn last."""
    if "latest_bar" in log.notes and "training_bar" not in log.notes:
        _choose_bar(log, int(log.notes["latest_bar"]))
        log.notes["bar_step"] = log.notes["latest_bar_step"]
    step = int(log.notes["bar_step"]) if "bar_step" in log.notes else None
    if match[1] == "train_runtime":
        # It prints a summary even if its checkpoint was at the last step, with a loss of 0.
        if not log.attempt.has_steps and number(_HF_MEAN_LOSS(match[3])) == 0:
            log.attempt.trainer_was_idle = True
        else:
            log.advance(HUGGING_FACE, step)
        log.attempt.trainer_done = True
        return
    log.notes["just_logged"] = True
    loss, grad_norm = number(match[2]), number(_HF_GRAD_NORM(match[3]))
    if loss == 0 and grad_norm is not None and not isfinite(grad_norm):
        loss = nan  # its logging_nan_inf_filter prints such a loss as 0
    log.advance(HUGGING_FACE, step, loss, number(_HF_LR(match[3])), grad_norm, may_overflow=True)


def _choose_bar(log: Log, steps: int) -> None:
    if "training_bar" not in log.notes:
        log.notes["training_bar"] = log.progress_of(HUGGING_FACE).planned = steps
        if times := log.step_times.pop(_bar(steps), None):
            log.step_times[HUGGING_FACE] = times


def _bar(steps: int) -> str:
    return f"a bar of {steps}"


def _read_hf_speed(log: Log, match: Match) -> None:
    unit, rate = match[1], number(match[3])
    if unit == "steps":
        log.total(HUGGING_FACE, step_s=rate and 1 / rate)
    elif unit == "samples":
        log.total(HUGGING_FACE, samples_per_s=rate)
    elif "'num_input_tokens_seen'" in before(match):
        # With each log it prints the rate so far, over all devices.
        log.total(HUGGING_FACE, tokens_per_s=rate)
        if rate and HUGGING_FACE in log.totals:
            log.totals[HUGGING_FACE].figures["tokens_per_s"] = rate
    else:  # --include_tokens_per_second counts what one device's loader gives
        log.total(HUGGING_FACE, tokens_per_s_per_gpu=rate)


def _read_hf_memory(log: Log, match: Match) -> None:
    """Read the Trainer's memory metrics. They are differences, whose sum is the peak."""
    name, sign, amount, unit = match.groups()
    log.notes[name] = (-1 if sign else 1) * (number(amount) or 0) / (1024 if unit else 2**30)
    if all(name in log.notes for name in _MEMORY_METRICS[2:]):
        log.peak(HUGGING_FACE, allocated_gib=sum(log.notes.get(n, 0) for n in _MEMORY_METRICS))


# DeepSpeed. From its ThroughputTimer, whose GB are GiB.


def _read_deepspeed_step(log: Log, match: Match) -> None:
    step = int(match[1])
    log.advance(DEEPSPEED, step)
    log.peak(DEEPSPEED, allocated_gib=number(match[3]))
    if log.wants_time(DEEPSPEED):
        log.time_step(DEEPSPEED, step, samples_per_s=number(match[2]))


# NVIDIA's BERT, through dllogger. From run_pretraining.py, for PyTorch and for TensorFlow.

_DLL_VALUE = rf"\"? ?: {NUMBER}"  # as text, or as JSON
_DLL_STEP = finder(rf"Iteration: {COUNT}")
_DLL_LOSS = finder(rf"(?:total|average)_loss\"? ?: {_FLOAT}")


def _read_bert_total(log: Log, match: Match) -> None:
    log.total(NVIDIA_BERT, samples_per_s=number(match[1]))
    log.attempt.trainer_done = True


def _read_bert_throughput(log: Log, match: Match) -> None:
    step = whole(_DLL_STEP(before(match)))
    if log.wants_time(NVIDIA_BERT):
        log.time_step(NVIDIA_BERT, step, samples_per_s=number(match[1]))
    log.advance(NVIDIA_BERT, step, number(_DLL_LOSS(match[2])))


def _read_bert_clock(log: Log, match: Match) -> None:
    """Time a step of NVIDIA's PyTorch BERT from its time stamps, as it prints no speed."""
    step, notes = int(match[2]), log.notes
    log.advance(NVIDIA_BERT, step, number(_DLL_LOSS(match[3])))
    try:
        time_s = (datetime.fromisoformat(match[1]) - datetime.min).total_seconds()
    except ValueError:
        return
    if step > notes.get("clock_step", step) and log.wants_time(NVIDIA_BERT):
        step_s = (time_s - notes["clock_s"]) / (step - notes["clock_step"])
        log.time_step(NVIDIA_BERT, step, step_s=step_s)
    if step != notes.get("clock_step"):
        notes.update(clock_step=step, clock_s=time_s)


def _read_any_loss(log: Log, match: Match) -> None:
    """Read an unknown trainer's loss near a NaN, to tell whether the loss came back."""
    if (loss := number(match[1])) is None:
        return
    if isfinite(loss):
        log.progress_of(ANY_TRAINER).add(log.line, None, loss, None)
    else:
        log.progress_of(ANY_TRAINER).add_bad(log.line, None, "loss", certain=False)


STEP_FORMATS = (
    Format(f"{OWN}:", rf"{OWN}: {REST}", _read_own_step),
    Format(JOB_LINE_PREFIX, rf"{JOB_LINE_PREFIX}{REST}", _read_job_line),
    Format("jobmatrix-after:", r"jobmatrix-after: job=(\S+)", _read_after_line),
    Format(f"{OWN}-attempt:", rf"{OWN}-attempt: attempt=\d{REST}", _read_attempt),
    Format(f"{OWN}-progress:", rf"-progress: step={COUNT} last_step={COUNT}", _read_saved_step),
    Format("Checkpoints:", rf"Checkpoints: (?=[/~.]){REST}", _read_checkpoint_dir),
    Format("COMPLETED", r"(?:Slurm|Local|Kubernetes) job [\w./-]{1,253}: COMPLETED", _read_success),
    _resumes(
        "successfully", rf"loaded checkpoint from [^\r\n]{{1,400}} at iteration {{1,9}}{COUNT}"
    ),
    _resumes("Continuing", rf"Continuing training from global step {COUNT}"),
    _resumes("starts", rf"Training starts at step {COUNT}", offset=-1),
    Format("succeeded", r"Job succeeded(?=\s*$|[\r\n])", _read_success),
    _setting("the launcher", "ranks_per_node", "--nproc", rf"--nproc[_-]per[_-]node[= ]{COUNT}"),
    _setting("the launcher", "ranks_per_node", "--num_gpus", rf"--num_gpus[= ]{COUNT}"),
    Format(
        "elapsed", rf"elapsed time per iteration \((ms|s)\): {NUMBER}{REST}", _read_megatron_step
    ),
    Format("allocated:", rf"memory \((MB|GB)\) \|{REST}", _read_megatron_memory),
    Format("mem-max-allocated-gigabytes", rf"memory \(GB\) \|{REST}", _read_bridge_memory),
    _setting(MEGATRON, "world_size", "world", rf"using world size: {COUNT}, data-parallel"),
    _setting(MEGATRON, "global_batch", "_size", rf" global_batch_size{_ARGUMENT}{COUNT}"),
    _setting(MEGATRON, "lr", "." * 40, rf" lr{_ARGUMENT}{NUMBER}"),
    Format("exit_interval", rf" exit_interval{_ARGUMENT}\d", _read_early_exit),
    Format("exiting", r"exiting program at iteration \d", _read_early_exit),
    Format("rampup", rf" rampup_batch_size{_ARGUMENT}\[", _read_ramp),
    Format("_size_schedule", rf" step_batch_size_schedule{_ARGUMENT}\d", _read_ramp),
    _setting(DEEPSPEED, "global_batch", "train_batch", rf" train_batch_size{_ARGUMENT}{COUNT}"),
    Format(
        "CurrSamplesPerSec",
        rf"global_step={COUNT}, RunningAvgSamplesPerSec=\S{{1,30}} CurrSamplesPerSec={_FLOAT},"
        rf" MemAllocated=\S{{1,30}} MaxMemAllocated={NUMBER}GB",
        _read_deepspeed_step,
    ),
    _setting(NANOGPT, "step_tokens", "tokens", rf"tokens per iteration will be: {NUMBER}"),
    Format("iter", rf"iter {COUNT}: loss (\S{{1,30}}), time {NUMBER}ms", _read_nanogpt_step),
    Format(
        "ps:", rf"step: {{1,9}}{COUNT} {{1,9}}loss: {{0,9}}{_FLOAT}{REST}", _read_torchtitan_step
    ),
    Format("initialized", rf"Trainer is initialized with {REST}", _read_torchtitan_settings),
    Format("mesh", rf"Building (?:\d-D )?device mesh with {REST}", _read_mesh),
    Format("completed", r"Training completed(?=\s*$|[\r\n]|\. Do not forget)", _read_done),
    Format(
        "%|",
        rf"\| {COUNT}/{COUNT} \[[\d:]{{1,12}}<[\d:]{{1,12}}, {{1,9}}{NUMBER}(it/s|s/it)",
        _read_bar,
    ),
    *(
        Format(f"{{'{key}':", rf"\{{'({key})': '?{_FLOAT}([^\r\n}}]{{0,999}})", _read_hf_log)
        for key in ("loss", "train_runtime")
    ),
    Format(
        "optimization",
        rf"Total optimization steps = {NUMBER}",
        lambda log, match: _choose_bar(log, int(number(match[1]) or 0)),
    ),
    _setting(HUGGING_FACE, "global_batch", "accumulation)", rf"& accumulation\) = {NUMBER}"),
    Format(
        "_per_second",
        rf"train_(steps|samples|tokens)_per_second{_METRIC}",
        _read_hf_speed,
    ),
    Format("_mem_gpu", rf"({'|'.join(_MEMORY_METRICS)}){_METRIC}", _read_hf_memory),
    Format("_per_second", rf"training_sequences_per_second{_DLL_VALUE}", _read_bert_total),
    Format(
        "(sentences/sec)", rf"Throughput Average \(sentences/sec\) = {NUMBER}", _read_bert_total
    ),
    Format("throughput_train", rf"throughput_train{_DLL_VALUE}{REST}", _read_bert_throughput),
    Format(
        "average_loss",
        r"DLL (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{6})?) - Training Epoch: \d{1,9} "
        rf"Training Iteration: {COUNT} {{1,3}}(?=average_loss){REST}",
        _read_bert_clock,
    ),
    _setting(NVIDIA_BERT, "lr", "PARAMETER", rf"PARAMETER learning_rate : {NUMBER}"),
    *(
        Format(f"loss{mark}nan", rf"\b[Ll]oss ?{mark} ?{_FLOAT}", _read_any_loss, spans_lines=True)
        for mark in ":="
    ),
)
