"""What `tune` prints: the cost of the trials before they start, and their results at the end."""

from collections.abc import Iterator, Sequence

from matrix.cli.output import Column, paragraph, table
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import TIGHT_ABOVE
from matrix.plan.solver.solution import spend
from matrix.plan.tuning.cost import START_UP_MIN, TrialsCost
from matrix.plan.tuning.progress import Progress, Saving
from matrix.text.numbers import about, amount
from matrix.text.wording import count, some


def cost_lines(costs: Sequence[TrialsCost]) -> list[str]:
    if not costs:
        return []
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
    return [*table(columns), "", *paragraph(_total_cost(costs))]


def _total_cost(costs: Sequence[TrialsCost]) -> str:
    if not any(cost.trials for cost in costs):
        return "As many trials as --trials allows are recorded already, so none will run."
    trials = count(sum(cost.trials for cost in costs), "trial")
    most = about(sum(cost.most_gpu_hours for cost in costs))
    text = f"Up to {trials}, whose time limits allow {most} GPU-hours."
    if all(cost.gpu_hours is not None for cost in costs):
        likely = about(sum(cost.gpu_hours or 0 for cost in costs))
        text = (
            f"Up to {trials} will cost about {likely} GPU-hours, counting {START_UP_MIN} minutes "
            f"for each to start; their time limits allow {most}."
        )
    if whole := spend([job for cost in costs for job in cost.group.jobs]):
        text += f" The jobs themselves take about {about(whole.gpu_hours)} GPU-hours."
    return text


def result_lines(results: Sequence[Progress]) -> list[str]:
    """A table of each group's trials, and the sum of the savings if several groups have any."""
    lines = [""]
    for progress in results:
        lines += paragraph(some([job.name for job in progress.group.jobs]))
        lines += [*_trials_table(progress), *paragraph(" ".join(_remarks(progress))), ""]
    savings = [each.saving for each in results if each.saving and each.saving.share]
    if len(savings) > 1 and (total := _amounts(savings)):
        lines += [*paragraph(f"In all, the winners save {total}."), ""]
    return lines


def _trials_table(progress: Progress) -> list[str]:
    outcomes = progress.outcomes
    setups = [outcome.setup for outcome in outcomes]
    results = [f"{o.result} *" if o == progress.baseline else o.result for o in outcomes]
    columns = [
        *(
            Column(key, [str(getattr(setup.training, key) or "") for setup in setups])
            for key in progress.group.open_keys
        ),
        Column("micro x steps", [f"{s.micro_batch} x {s.gradient_steps}" for s in setups]),
        Column("est. step s", [_cell(_estimated_step_s(setup), 3) for setup in setups]),
        Column("step s", [amount(o.step_s, 3) if o.step_s else "" for o in outcomes]),
        Column("est. GiB", [_gib(_estimated_gib(setup)) for setup in setups], spare=1),
        Column("GiB", [_gib(outcome.total_gib) for outcome in outcomes]),
        Column("tries", [str(o.tries) if o.tries > 1 else "" for o in outcomes], spare=2),
        Column("result", results, right=False),
    ]
    return table(columns)


def _remarks(progress: Progress) -> Iterator[str]:
    winner, baseline, saving = progress.winner, progress.baseline, progress.saving
    if not winner:
        return
    if baseline and saving:
        is_first_choice = baseline.setup == progress.group.candidates[0]
        rival = "the choice without trials" if is_first_choice else "the best estimate that worked"
        if saving.share:
            yield f"The winner takes {saving.share:.1%} less time than {rival} (*)."
            if amounts := _amounts([saving]):
                yield f"That saves {amounts}."
        else:
            yield f"No trial was faster than {rival} (*)."
    if winner.memory_share:
        spare, needed = f"{1 - winner.memory_share:.0%}", f"{1 - TIGHT_ABOVE:.0%}"
        yield f"The winner leaves {spare} of a GPU's memory free; {needed} is required."
    else:
        yield "The winner's log shows no peak memory, so how much it has to spare is not known."


def _amounts(savings: Sequence[Saving]) -> str:
    """Add up savings, as in `20 hours and 40 GPU-hours`. Empty unless all are known in hours."""
    if any(saving.hours is None for saving in savings):
        return ""
    hours = about(sum(saving.hours or 0 for saving in savings))
    gpu_hours = about(sum(saving.gpu_hours or 0 for saving in savings))
    amounts = f"{hours} hours and {gpu_hours} GPU-hours"
    if all(saving.cost is not None for saving in savings):
        amounts += f", which cost {about(sum(saving.cost or 0 for saving in savings))}"
    return amounts


def result_json(progress: Progress) -> dict[str, object]:
    trials = [
        {
            **outcome.setup.training.layout_keys(),
            "micro_batch": outcome.setup.micro_batch,
            "gradient_steps": outcome.setup.gradient_steps,
            "estimated_step_s": _estimated_step_s(outcome.setup),
            "step_s": outcome.step_s,
            "estimated_gib": _estimated_gib(outcome.setup),
            "total_gib": outcome.total_gib,
            "tries": outcome.tries,
            "result": outcome.result,
            "is_baseline": outcome == progress.baseline,
        }
        for outcome in progress.outcomes
    ]
    return {
        "jobs": [job.name for job in progress.group.jobs],
        "trials": trials,
        "saved": progress.saving._asdict() if progress.saving else None,
    }


def _estimated_step_s(setup: Setup) -> float | None:
    return step_seconds(setup) if setup.can_estimate else None


def _estimated_gib(setup: Setup) -> float | None:
    return estimate_memory(setup).total_gib if setup.can_estimate else None


def _cell(value: float | None, digits: int = 2) -> str:
    return "" if value is None else about(value, digits)


def _gib(value: float | None) -> str:
    return f"{value:.1f}" if value else ""
