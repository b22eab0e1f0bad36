"""What `tune` prints: the cost of the trials before they start, and their results at the end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matrix.cli.output import Column, paragraph, table
from matrix.core.job import Job
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import TIGHT_ABOVE
from matrix.plan.measurements.key import SetupKey
from matrix.plan.solver.solution import Solution, spend
from matrix.plan.tuning.jobs import JobGroup
from matrix.plan.tuning.progress import Progress, Saving
from matrix.text.numbers import HOUR, about, amount
from matrix.text.wording import count, listing, some

_START_UP_MIN = 5  # assumed: from a trial's allocation to its first step


class Cost(NamedTuple):
    """What a group's remaining trials will take, if all of them are needed."""

    group: JobGroup
    trials: int
    steps: int
    gpu_hours: float | None  # None without an estimate
    most_gpu_hours: float  # if each ran into its time limit
    price_per_gpu_hour: float | None

    @classmethod
    def of(cls, progress: Progress, trial: Job, solution: Solution) -> "Cost":
        """`trial` is the group's first, which stands for them all."""
        group, gpus = progress.group, trial.gpus
        trials, limit_hours = progress.trials_left, (trial.time_limit_min or 0) / HOUR
        gpu_hours = None
        if trial.speed and trial.speed.hours:
            gpu_hours = trials * gpus * min(trial.speed.hours + _START_UP_MIN / HOUR, limit_hours)
        most, price = trials * gpus * limit_hours, price_of(group, solution)
        return cls(group, trials, trial.steps or 0, gpu_hours, most, price)

    @property
    def cost(self) -> float | None:
        price = self.price_per_gpu_hour
        return None if price is None or self.gpu_hours is None else price * self.gpu_hours

    def to_json(self) -> dict[str, object]:
        return {
            "jobs": [job.name for job in self.group.jobs],
            "candidates": len(self.group.candidates),
            "trials": self.trials,
            "steps": self.steps,
            "gpu_hours": self.gpu_hours,
            "most_gpu_hours": self.most_gpu_hours,
            "cost": self.cost,
        }


def price_of(group: JobGroup, solution: Solution) -> float | None:
    return solution.requests[group.name].group.price_per_gpu_hour


def describe(setup: Setup, group: JobGroup) -> str:
    """`tp 2, pp 4, micro batch 1`: the values that the group's spec leaves open."""
    return ", ".join(filter(None, (_layout(setup, group), f"micro batch {setup.micro_batch:,}")))


def _layout(setup: Setup, group: JobGroup) -> str:
    words = [f"{key} {getattr(setup.training, key)}" for key in group.space.auto]
    if group.space.chooses_recompute_layers and (layers := setup.training.recompute_layers):
        words.append(f"recompute_layers {layers}")
    return ", ".join(words)


def _cell(value: float | None, digits: int = 2) -> str:
    return "" if value is None else about(value, digits)


def cost_lines(costs: Sequence[Cost]) -> list[str]:
    sharing = [len(cost.group.jobs) - 1 for cost in costs]
    columns = [
        Column("job", [cost.group.name for cost in costs], right=False),
        Column("shared with", [count(n, "job") if n else "" for n in sharing], spare=1),
        Column("candidates", [f"{len(cost.group.candidates):,}" for cost in costs], spare=2),
        Column("trials", [str(cost.trials) for cost in costs]),
        Column("steps", [str(cost.steps) for cost in costs], spare=3),
        Column("GPU-hours", [_cell(cost.gpu_hours) for cost in costs]),
        Column("cost", [_cell(cost.cost) for cost in costs]),
    ]
    trials = count(sum(cost.trials for cost in costs), "trial")
    most = about(sum(cost.most_gpu_hours for cost in costs))
    text = f"Up to {trials}, whose time limits allow {most} GPU-hours."
    if all(cost.gpu_hours is not None for cost in costs):
        likely = about(sum(cost.gpu_hours or 0 for cost in costs))
        text = (
            f"Up to {trials} will cost about {likely} GPU-hours, counting {_START_UP_MIN} minutes "
            f"for each to start; their time limits allow {most}."
        )
    if whole := spend([job for cost in costs for job in cost.group.jobs]):
        text += f" The jobs themselves take about {about(whole.gpu_hours)} GPU-hours."
    return [*table(columns), "", *paragraph(text)]


class _Row(NamedTuple):
    """One setup that was tried, once or twice."""

    setup: Setup
    estimated_step_s: float | None
    step_s: float | None
    estimated_gib: float | None
    total_gib: float | None
    tries: int
    result: str


def _rows(progress: Progress) -> list[_Row]:
    """The fastest first."""
    rows = []
    for setup in dict.fromkeys(trial.setup for trial in progress.trials):
        tries = [trial for trial in progress.trials if trial.setup == setup]
        rows.append(
            _Row(
                setup,
                estimated_step_s=step_seconds(setup) if setup.can_estimate else None,
                step_s=progress.step_s(setup),
                estimated_gib=estimate_memory(setup).total_gib if setup.can_estimate else None,
                total_gib=progress.evidence.measured_gib(setup),
                tries=len(tries),
                result=_result(progress, setup),
            )
        )
    return sorted(rows, key=lambda row: row.step_s or float("inf"))


def _result(progress: Progress, setup: Setup) -> str:
    evidence = progress.evidence
    if progress.winner and progress.winner.setup == setup:
        return "winner"
    if evidence.ran_out(setup):
        return "out of memory"
    if progress.step_s(setup):
        return "slower" if evidence.has_memory_to_spare(setup) else "too full"
    has_hung = any(run.cause == "hang" for run in evidence.history(SetupKey.of(setup)))
    return "hung" if has_hung else "failed"


def result_lines(progress: Progress, solution: Solution) -> list[str]:
    group, rows = progress.group, _rows(progress)
    first_choice = group.candidates[0]
    layouts = [row.setup.training for row in rows]
    keys = [*group.space.auto, *(["recompute_layers"] * group.space.chooses_recompute_layers)]
    columns = [
        *(Column(key, [str(getattr(each, key) or "") for each in layouts]) for key in keys),
        Column(
            "micro x steps", [f"{r.setup.micro_batch} x {r.setup.gradient_steps}" for r in rows]
        ),
        Column("est. step s", [_cell(row.estimated_step_s, 3) for row in rows]),
        Column("step s", [amount(row.step_s, 3) if row.step_s else "" for row in rows]),
        Column("est. GiB", [_cell(row.estimated_gib) for row in rows], spare=1),
        Column("GiB", [f"{row.total_gib:.1f}" if row.total_gib else "" for row in rows]),
        Column("runs", [str(row.tries) if row.tries > 1 else "" for row in rows], spare=2),
        Column("result", [r.result + " *" * (r.setup == first_choice) for r in rows], right=False),
    ]
    remarks = " ".join(_remarks(progress, progress.saving(price_of(group, solution))))
    title = some([job.name for job in group.jobs])
    return [*paragraph(title), *table(columns), *paragraph(remarks)]


def _remarks(progress: Progress, saving: Saving | None) -> Iterator[str]:
    if not (winner := progress.winner):
        return
    first_choice = progress.group.candidates[0]
    if winner.setup == first_choice:
        yield "The choice without trials (*) was the best."
    elif saving and saving.share > 0:
        yield (
            f"A step of the winner takes {saving.share:.1%} less time than one of the choice "
            f"without trials (*){_saves([saving], ', which saves ')}."
        )
    else:
        yield f"The choice without trials (*) is of no use: {_result(progress, first_choice)}."
    if winner.memory_share:
        spare = f"{1 - winner.memory_share:.0%}"
        yield f"It leaves {spare} of a GPU's memory free; {1 - TIGHT_ABOVE:.0%} is required."
    else:
        yield "Its log shows no peak memory, so how much it has to spare was not measured."


def _saves(savings: Sequence[Saving], start: str) -> str:
    """Empty unless every saving is known in hours."""
    if not savings or any(saving.hours is None for saving in savings):
        return ""
    parts = [
        f"{about(sum(saving.hours or 0 for saving in savings))} hours",
        f"{about(sum(saving.gpu_hours or 0 for saving in savings))} GPU-hours",
    ]
    if all(saving.cost is not None for saving in savings):
        parts.append(f"{about(sum(saving.cost or 0 for saving in savings))} in cost")
    return start + listing(parts, "and")


def total_lines(results: Sequence[Progress], solution: Solution) -> list[str]:
    """The sum of the savings, if more than one group has any."""
    savings = (progress.saving(price_of(progress.group, solution)) for progress in results)
    gains = [saving for saving in savings if saving and saving.share > 0]
    text = _saves(gains, "In all, the winners save ") if len(gains) > 1 else ""
    return ["", *paragraph(f"{text}.")] if text else []


def result_json(progress: Progress, solution: Solution) -> dict[str, object]:
    saving = progress.saving(price_of(progress.group, solution))
    trials = [
        {
            **row.setup.training.layout_keys(),
            "micro_batch": row.setup.micro_batch,
            "gradient_steps": row.setup.gradient_steps,
            **{key: value for key, value in row._asdict().items() if key != "setup"},
        }
        for row in _rows(progress)
    ]
    names = [job.name for job in progress.group.jobs]
    return {"jobs": names, "trials": trials, "saved": saving._asdict() if saving else None}
