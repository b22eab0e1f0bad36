"""Compare a file's jobs: what the numbers in their names mean, and which of them ought to agree."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

from matrix.catalog.lookup import canonical_name
from matrix.check.infer.job import InferredJob, Label
from matrix.check.infer.names import NameNumber
from matrix.check.infer.vocabulary import CONFIG_FILES, WORKLOAD

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
_Use = tuple[InferredJob, NameNumber]

_WORKLOAD = frozenset(WORKLOAD)
# They say where or how a job runs, and not what it trains.
_PLACEMENT_WORDS = frozenset(
    (
        *("single", "multi", "one", "two", "four", "eight"),
        *("node", "nodes", "gpu", "gpus", "multinode", "ddp", "fsdp"),
    )
)
# A model, a count of parameters, or a kind of run with a recipe of its own.
_TELLING_WORD = re.compile(
    r".*(bert|gpt|llama|net)\d*|t5|vit|\d+[mb]|finetun.*|ft|sft|anneal.*|smoke|debug"
)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def is_clear_majority(top: int, runner_up: int, total: int) -> bool:
    return top > 1 and 2 * top > total and top >= 2 * runner_up


def majority(values: Iterable[K]) -> tuple[K, int] | None:
    """The value that more than half have, and twice as many as have the next; and its count."""
    tally = Counter(values)
    ranked = tally.most_common(2)
    runner_up = ranked[1][1] if len(ranked) > 1 else 0
    is_clear = ranked and is_clear_majority(ranked[0][1], runner_up, tally.total())
    return ranked[0] if is_clear else None


def placement(job: InferredJob) -> Hashable:
    """A key that is equal for jobs of the same size on the same node type."""
    return job.node_type, job.nodes, job.gpus_per_node, job.dp


def swept_jobs(
    jobs: Sequence[InferredJob], value: Callable[[InferredJob], Hashable]
) -> set[InferredJob]:
    """Jobs that try several values on the same nodes: three or more, or the same two elsewhere.

    In a `parallel:matrix` that keeps to one size, two values are a sweep too.
    """
    if len({(job.description.definition, placement(job)) for job in jobs}) == 1:
        return set(jobs)
    tried = [
        (group, frozenset(map(value, group)))
        for group in group_by(jobs, placement).values()
        if len(group) > 1
    ]
    repeats = Counter(values for _, values in tried)
    return {
        job
        for group, values in tried
        if len(values) > 2 or (len(values) == 2 and repeats[values] > 1)
        for job in group
    }


def add_labels(jobs: Sequence[InferredJob]) -> None:
    """Settle what each number in a name or a comment means, from how all the jobs use it."""
    uses: dict[tuple[str, str], list[_Use]] = defaultdict(list)
    for job in jobs:
        for origin, name in (("name", job.parsed_name), ("comment", job.parsed_comment)):
            for number in name.numbers:
                uses[origin, number.prefix].append((job, number))
    for (origin, prefix), users in uses.items():
        if prefix == "lr":  # a generated name gives the learning rate before `lr_scaling`
            users = [use for use in users if not use[0].is_generated]
        if users and users[0][1].meanings:
            _label_by_habit(origin, users)


def _label_by_habit(origin: str, users: list[_Use]) -> None:
    """Give one prefix the meaning that suits the most jobs, and label the jobs that use it."""
    first = users[0][1]
    readings: dict[str, list[bool | None]] = {}
    for quantity in first.meanings:
        readings[quantity] = [_agrees(job.value(quantity), number) for job, number in users]
        if all(readings[quantity]):
            break
    quantity = max(readings, key=lambda name: readings[name].count(True))
    judged = list(zip(users, readings[quantity], strict=True))
    right, wrong = readings[quantity].count(True), readings[quantity].count(False)
    # Even a plain prefix is dropped if this file evidently means something else by it.
    disproved = wrong > 2 and wrong > 2 * right and not _one_line_disagrees(users, quantity)
    is_habit = right > max(wrong, 1)
    if first.is_bare:  # it means something only if it varies with its quantity
        is_habit &= len({number.values for (_, number), agrees in judged if agrees}) > 1
    elif first.prefix == "x3":  # a dropped factor means 1 only where others are written out
        is_habit &= any(number.is_plain for _, number in users)
    for (job, number), agrees in judged:
        is_meant = is_habit or (number.is_plain and not disproved)
        if not first.is_bare:
            is_meant = is_meant or job.is_generated or bool(agrees)
        if is_meant and agrees is not None:
            job.labels.append(Label(quantity, number.values[0], origin, agrees, number.prefix))


def _one_line_disagrees(users: list[_Use], quantity: str) -> bool:
    """Whether all the names that disagree do so with one line, such as a template's."""
    lines = {job.settings.get(quantity) for job, n in users if not _agrees(job.value(quantity), n)}
    return len(lines) == 1 and None not in lines


def _agrees(actual: int | Decimal | None, number: NameNumber) -> bool | None:
    if actual is None:
        return None
    if actual in number.values:
        return True
    said = number.values[0]
    if isinstance(said, Decimal):  # a name may give a rate to fewer digits
        rounding = Decimal(5).scaleb(int(said.as_tuple().exponent) - 1)
        return abs(actual - said) <= min(rounding, said / 50)
    return False


def find_workloads(jobs: Sequence[InferredJob]) -> list[list[InferredJob]]:
    """Group the jobs that train the same thing, by their names, programs and models."""
    programs = Counter(filter(None, (job.command.program_name for job in jobs)))
    commonest = max(programs, key=programs.__getitem__, default="")

    def subject(job: InferredJob) -> tuple[Hashable, ...]:
        """What a job trains. If its script cannot be seen, it is taken to run the usual program."""
        program = job.command.program_name or commonest
        return _stem(job.parsed_name.words), program, *_model_settings(job)

    workloads: list[list[InferredJob]] = []
    for group in group_by(jobs, subject).values():
        # The 50 of `resnet-50` recurs; the 3 of `job-3` only counts the jobs.
        numbered = group_by(group, _unexplained_numbers)
        recurs = any(numbers and len(some) > 1 for numbers, some in numbered.items())
        workloads += numbered.values() if recurs or 2 * len(numbered) <= len(group) else [group]
    is_ci = all(job.command.is_ci for job in jobs)
    if is_ci and all(len(each) == 1 for each in workloads) and not _names_tell_apart(jobs):
        # Names such as `small` and `big` say nothing, but one job for each size is a matrix.
        sizes = {(job.phase, job.node_type, job.gpus) for job in jobs}
        if len(sizes) == len(jobs):
            return list(group_by(jobs, lambda job: subject(job)[1:]).values())
    return workloads


def may_differ_on_purpose(workload: Sequence[InferredJob]) -> bool:
    """Whether the config files differ, or the names by more than a serial number."""
    if len({(path := job.command.first(CONFIG_FILES)) and path.text for job in workload}) > 1:
        return True
    if len({_stem(job.parsed_name.words) for job in workload}) > 1:
        return True
    numbers = set(map(_unexplained_numbers, workload))
    return len(numbers) > 1 and any(n > len(workload) for some in numbers for n in some)


@lru_cache(maxsize=1024)
def _stem(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(word for word in words if word not in _PLACEMENT_WORDS and not _is_gpu(word))


def _is_gpu(word: str) -> bool:
    return not word.isalpha() and canonical_name("gpus", word) is not None


def _unexplained_numbers(job: InferredJob) -> tuple[int, ...]:
    bare = [number for number in job.parsed_name.numbers if number.is_bare]
    return tuple(int(n.values[0]) for n in bare if all(n.prefix != b.prefix for b in job.labels))


def _names_tell_apart(jobs: Sequence[InferredJob]) -> bool:
    stems = [_stem(job.parsed_name.words) for job in jobs]
    uses = Counter(word for stem in stems for word in set(stem))
    return any(_TELLING_WORD.fullmatch(word) for word, n in uses.items() if n < len(jobs)) or any(
        len(stem) > 1 and canonical_name("models", "-".join(stem)) for stem in set(stems)
    )


def _model_settings(job: InferredJob) -> list[str]:
    command = job.command
    names = sorted(_WORKLOAD.intersection([*command.variables, *command.flags]))
    values = [*map(command.get, names), *map(job.settings.get, ("layers", "heads"))]
    return [*(value.text for value in values if value), repr(command.point)]


def find_phases(workload: Sequence[InferredJob]) -> list[list[InferredJob]]:
    """Group the jobs by phase. A job with its own length and batch is a phase of its own."""
    phases = []
    for jobs in group_by(workload, lambda job: job.phase).values():
        by_length = group_by(jobs, lambda job: job.counts.get("seq_len"))
        main, *others = sorted(by_length.values(), key=len, reverse=True)
        batches = Counter(job.global_batch for job in main)
        phases.append(main)
        for other in others:
            if len(other) == 1 and other[0].global_batch in batches:
                main += other
            else:
                phases.append(other)
    return phases
