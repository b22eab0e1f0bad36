"""Runs whose schedules the trainers' own schedulers are asked to follow."""

from tests.specs import messages, solved

MAIN = {"name": "main", "seq_len": 1024, "global_batch": 64, "micro_batch": 2, "lr": "3e-4"}
LATER = {**MAIN, "name": "later", "continues": True}
COSINE = {"warmup_steps": 2000, "decay": "cosine", "min_lr": "3e-5"}
LARGER_BATCH = [{**MAIN, "steps": 6000}, {**LATER, "global_batch": 128, "steps": 4000}]
RECIPES = {
    "cosine": (COSINE, [{**MAIN, "steps": 10_000}]),
    "hold, then anneal": (
        {"warmup_steps": 2000, "decay": "constant"},
        [
            {**MAIN, "steps": 8000},
            {**LATER, "steps": 2000, "schedule": {"decay": "linear", "min_lr": 0}},
        ],
    ),
    "cosine across a larger batch": (COSINE, LARGER_BATCH),
    "linear across a larger batch": ({**COSINE, "decay": "linear"}, LARGER_BATCH),
    "warm-up across a larger batch": ({**COSINE, "warmup_steps": 7000}, LARGER_BATCH),
    "anneal at a smaller batch": (
        {"warmup_tokens": "200M", "decay": "constant"},
        [
            {**MAIN, "steps": 8000},
            {**LATER, "global_batch": 32, "steps": 3000, "schedule": {"min_lr": "1e-5"}},
        ],
    ),
}
TOLERANCE = 0.001  # of the peak


def solve_recipe(trainer, command, schedule, phases, **keys):
    keys = {"node_types": {"DGXH100": {"nodes": [1]}}, "launch": {"command": command}, **keys}
    solution = solved(trainer=trainer, schedule=schedule, phases=phases, **keys)
    assert messages(solution) == []
    return solution


def probed_steps(job):
    """The steps done at the start, at each quarter and before the last step of a job."""
    return [job.first_step + (job.steps - 1) * quarter // 4 for quarter in range(5)]


def assert_follows(job, learning_rates):
    peak = float(job.lr.value)
    for step, rate in zip(probed_steps(job), learning_rates, strict=True):
        assert abs(rate - job.learning_rate_at(step)) <= TOLERANCE * peak, (job.name, step, rate)
