"""Find a log's progress, speed and peak memory, each from the most reliable source in it."""

from dataclasses import replace

from matrix.plan.measurements.key import SetupKey
from matrix.run.logs.log import Finding, Log
from matrix.run.logs.step_formats import SOURCES
from matrix.run.logs.steps import Figures, Progress, StepTimes
from matrix.text.numbers import amount, as_size

_UNITS = {
    "step_s": "s a step",
    "samples_per_s": "samples/s",
    "tokens_per_s": "tokens/s",
    "tokens_per_s_per_gpu": "tokens/s a GPU",
    "tflops_per_gpu": "TFLOPS a GPU",
}
_MEMORY_WORDS = {"allocated_gib": "allocated", "reserved_gib": "reserved", "total_gib": "in all"}
# With fewer, a program's own figure for the whole run is the better one.
_ENOUGH_REPORTS = 4


def find_progress(log: Log) -> tuple[str, Progress | None]:
    """The name and progress of the first trainer with a loss, or else of the first with steps."""
    known = [(source, log.progress[source]) for source in SOURCES if source in log.progress]
    known.sort(key=lambda pair: not (pair[1].recent or pair[1].bad_steps))
    return known[0] if known else ("", None)


def find_speed(log: Log, job: SetupKey | None) -> Finding | None:
    for source in SOURCES:
        times, total = log.step_times.get(source), log.totals.get(source)
        if times and not (total and times.reports < _ENOUGH_REPORTS):
            return _from_steps(source, times, total, job)
        if total:
            note = "the mean of the whole run, warm-up included"
            return _speed(_unrounded(total, job), job, note)
    return None


def _unrounded(total: Finding, job: SetupKey | None) -> Finding:
    """Take the step time from samples a second, since steps a second may have only one digit."""
    figures = total.figures
    if job and {"step_s", "samples_per_s"} <= figures.keys():
        step_s = job.global_batch / figures["samples_per_s"]
        if round(1 / step_s, 3) == round(1 / figures["step_s"], 3):
            return replace(total, figures={**figures, "step_s": step_s})
    return total


def _from_steps(
    source: str, times: StepTimes, total: Finding | None, job: SetupKey | None
) -> Finding:
    medians = times.medians()
    if times.only_warm_up:
        message = "only the first step is timed, and it is warm-up"
        figures = {f"warm_up_{name}": value for name, value in medians.items()}
        advice = ("run a few more steps",)
        return Finding("speed", times.line, source, figures, message=message, advice=advice)
    used = times.reports - times.skipped
    note = f"the median of {used:,} reports" if used > 1 else "a single report"
    if times.skipped:
        note += f", after {times.skipped} of warm-up"
    if spread := round(medians.get("spread", 0), 3):
        note += f"; half lie within {spread:.1%}"
    whole_run = total.figures if total else {}
    if rates := {n: v for n, v in whole_run.items() if n not in (*medians, "step_s")}:
        medians |= rates
        note += "; the throughput is the whole run's"
    return _speed(Finding("speed", times.line, source, {**medians, "reports": used}), job, note)


def _speed(finding: Finding, job: SetupKey | None, note: str) -> Finding:
    figures = dict(finding.figures)
    advice = [f"{note} ({finding.source})"]
    if job and "step_s" not in figures and (samples_per_s := _samples_per_s(figures, job)):
        figures["step_s"] = job.global_batch / samples_per_s
    if (tokens := figures.pop("step_tokens", None)) and job and job.seq_len:
        figures["global_batch"] = tokens / job.seq_len
    if "global_batch" in figures:
        figures["global_batch"] = logged = round(figures["global_batch"])
        if job and logged != job.global_batch:
            advice.append(f"its global batch was {logged:,}, not the job's {job.global_batch:,}")
    shown = [f"{amount(figures[name])} {unit}" for name, unit in _UNITS.items() if name in figures]
    return replace(finding, figures=figures, message=", ".join(shown), advice=tuple(advice))


def _samples_per_s(figures: Figures, job: SetupKey) -> float | None:
    if "samples_per_s" in figures:
        return figures["samples_per_s"]
    tokens_per_s = figures.get("tokens_per_s") or figures.get("tokens_per_s_per_gpu", 0) * job.gpus
    return tokens_per_s / job.seq_len if job.seq_len else None


def find_memory(log: Log) -> Finding | None:
    peak = next((log.peaks[source] for source in SOURCES if source in log.peaks), None)
    if peak is None:
        return None
    shown = [
        f"{as_size(peak.figures[n])} {word}"
        for n, word in _MEMORY_WORDS.items()
        if n in peak.figures
    ]
    return replace(peak, message=f"peak of {', '.join(shown)}")
