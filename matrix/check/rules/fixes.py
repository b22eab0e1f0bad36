"""The arithmetic that several rules show, and the fix for a wrong batch."""

from typing import NamedTuple

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.rules.edits import edit_settings, matches_labels
from matrix.core.batch import FACTORS, Split
from matrix.core.constraints import micro_batches
from matrix.text.limits import MAX_COUNT
from matrix.text.problem import Edit
from matrix.text.wording import count, listing


class BatchFix(NamedTuple):
    changes: dict[str, int]  # by quantity
    advice: str
    edits: tuple[Edit, ...]


def setting_name(job: InferredJob, quantity: str) -> str:
    """The flag, variable or key for a quantity, as the job writes it or would have to."""
    if quantity in job.settings:
        return job.settings[quantity].name
    setting = job.trainer.setting(quantity)
    if setting and setting.key and not job.command.variables:
        return setting.key
    if setting and setting.flag and any(each.key is None for each in job.settings.values()):
        return setting.flag
    return setting.variable if setting else quantity.replace("_", " ")


def show_replicas(job: InferredJob) -> str:
    """Show how many replicas a job has: `16 nodes x 16 GPUs`, or `2 nodes x 8 GPUs / tp 4`."""
    text = f"{count(job.nodes or 1, 'node')} x {count(job.gpus_per_node or 1, 'GPU')}"
    sizes = job.training.replica_sizes
    return text + "".join(f" / {axis} {size}" for axis, size in sizes.items() if size > 1)


def batch_quantities(job: InferredJob) -> list[str]:
    return [setting.holds for setting in job.trainer.settings if setting.holds in FACTORS]


def fix_batch(matrix: Matrix, job: InferredJob, target: int) -> BatchFix | None:
    """Find settings that give the target global batch, with edits if no others are as likely."""
    dp, gpus_per_node = job.dp, job.gpus_per_node
    if not (dp and gpus_per_node) or target % dp or target > MAX_COUNT:
        return None
    quantities = dict.fromkeys([*batch_quantities(job), *(q for q in job.counts if q in FACTORS)])
    written = [q for q in quantities if q in job.counts or q in job.settings]
    changes = {}  # by the micro batch that they lead to
    for size in micro_batches(job.trainer, target // dp, job.training):
        split = Split(size, target // dp // size, dp, gpus_per_node)
        changes[size] = {q: n for q in written if (n := split.quantity(q)) != job.counts.get(q)}
    if not changes:
        return None
    size, is_sure = _choose_micro_batch(job, changes)
    if not (needed := changes[size]):
        return None
    is_awkward = len(needed) > 1 or size != _own_micro_batch(job) == job.fitting_micro_batch
    is_sure = is_sure and not _nodes_may_be_wrong(matrix, job, target, is_awkward)
    words = [f"{setting_name(job, quantity)} {value}" for quantity, value in needed.items()]
    if len(needed) == 2 and list(needed)[1] == "gradient_steps":
        words[1] = count(needed["gradient_steps"], "step")
    advice = f"{listing(words, 'with')} gives {target:,}"
    is_named = matches_labels(job, needed)  # then the name and the target confirm each other
    is_sure = is_sure and (is_named or bool(job.expected_batch and job.expected_batch.is_certain))
    # A batch that adds up and matches its name may be meant, whatever the other jobs use.
    proven = is_named or bool(job.spec_job or job.factoring.broken)
    return BatchFix(needed, advice, edit_settings(job, needed, proven=proven) if is_sure else ())


def _choose_micro_batch(job: InferredJob, changes: dict[int, dict[str, int]]) -> tuple[int, bool]:
    """Choose the repaired job's micro batch, and say whether no other is as likely.

    It is the one in the job's name, else the one that its peers use, else one that takes one edit.
    """
    for label in job.labels:
        if label.quantity == "micro_batch" and label.value in changes:
            return int(label.value), True
    ceiling = job.fitting_micro_batch
    one_edit = [size for size in changes if len(changes[size]) == 1]
    fitting = [n for n in one_edit if n <= (ceiling or n) or n < job.avoided_micro_batch]
    if usual := max((size for size in changes if size <= (ceiling or 0)), default=None):
        old = sorted(job.counts.get(quantity, 0) for quantity in changes[usual])
        were_swapped = sorted(changes[usual].values()) == old
        if usual in one_edit or were_swapped or not fitting:
            return usual, True
    options, own = fitting or list(changes), _own_micro_batch(job)  # its own is known to fit
    return max((size for size in options if size <= own), default=options[0]), len(fitting) == 1


def _own_micro_batch(job: InferredJob) -> int:
    """The job's present micro batch, rounded up if its settings do not divide."""
    per_gpu, steps = job.counts.get("per_gpu_batch", 1), job.counts.get("gradient_steps", 1)
    return job.factoring.factors.get("micro_batch") or -(-per_gpu // steps)


def _nodes_may_be_wrong(matrix: Matrix, job: InferredJob, target: int, is_awkward: bool) -> bool:
    """Whether no label confirms the node count, and changing it is the likelier repair."""
    if labels := [label for label in job.labels if label.quantity in ("nodes", "gpus")]:
        return not all(label.agrees for label in labels)
    batch, nodes, expected = job.global_batch, job.nodes, job.expected_batch
    if not (batch and nodes):
        return False
    is_weak = bool(expected and expected.follows_dp)
    other, rest = divmod(nodes * batch, target) if is_weak else divmod(nodes * target, batch)
    resized = job.with_count("nodes", other)
    is_right = not rest and resized.global_batch == (batch if is_weak else target)
    return is_right and (is_weak or is_awkward or job in matrix.twins)
