"""Say what could not be checked, so that silence never passes for approval."""

from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.infer.vocabulary import BATCH_VARIABLES
from matrix.check.rules.topics import BATCH, RATE, topics_of
from matrix.core.batch import FACTORS, RATES
from matrix.core.layout import REPLICA_AXES
from matrix.text.problem import Location, Problem, Severity
from matrix.text.wording import quoted

NAME = "unchecked"
INPUT = "jobs"
_BATCHES = [quantity for quantity in FACTORS if quantity.endswith("batch")]
_NEEDED = (*FACTORS, *RATES, *REPLICA_AXES, "nodes", "gpus_per_node")


def check(matrix: Matrix) -> Iterator[Problem]:
    for document in matrix.documents:
        for message, place, hint in document.unread:
            hint = (
                hint or "whatever it would bring is not checked; jobmatrix never uses the network"
            )
            yield Problem(NAME, "note", message, place.location, hint=hint)
    for job in matrix.jobs:
        for message, place, hint in job.description.unread:
            yield Problem(NAME, "note", message, place.location, job.name, hint, once=True)
        for path in job.missing_configs:
            reason = "is not in the project" if path.known else "is settled only when the job runs"
            kind: Severity = "warning" if path.known else "note"
            if path.known and job.document.format == "kubernetes":
                reason, kind = "lies in the pod's image or on a volume", "note"
            message = f"the config {quoted(path.text)} is not checked: it {reason}"
            hint = "it may hold the batch, the learning rate or the layout"
            yield Problem(NAME, kind, message, path.location, job.name, hint, once=True)
        # What a spec asks for has to be checked, so --strict fails without it.
        severity: Severity = "warning" if job.spec_job else "note"
        unknown = [q for q, value in job.settings.items() if q in _NEEDED and not value.known]
        if lr := next((quantity for quantity in unknown if quantity in RATES), None):
            yield _settled_later(job, lr, severity)
        if job.expected_lr and job.spec_job and job.settings.keys().isdisjoint(RATES):
            message = (
                "the learning rate is not checked: the spec asks for one, and the job gives none"
            )
            yield Problem(NAME, severity, message, job.location, job.name, topics=RATE)
        if not job.split:
            # DeepSpeed's "auto" follows from the other settings, if the job has any.
            derived = [q for q in unknown if job.settings[q].text == "auto" and job.command.main]
            culprit = next((q for q in unknown if q not in (*RATES, *derived)), None)
            if culprit:
                yield _settled_later(job, culprit, severity)
            elif job.has_batch or job.spec_job or not job.missing_configs:
                yield _no_batch(job)
        if again := job.command.second_run:
            message = "this command is not checked: the job trains more than once"
            hint = "the checks use the first; give each run a job of its own"
            yield Problem(NAME, severity, message, again.location, job.name, hint, once=True)
        for other in job.description.conditional:
            if any(value.name == other.name for value in job.settings.values()):
                message = f"this value of {other.name} is not checked: it depends on `rules`"
                yield Problem(NAME, severity, message, other.location, job.name, once=True)


def _settled_later(job: InferredJob, quantity: str, severity: Severity) -> Problem:
    value = job.settings[quantity]
    what, topics = ("learning rate", topics_of(quantity)) if quantity in RATES else ("batch", BATCH)
    message = f"the {what} is not checked: {value.name} is {quoted(value.text)}"
    hint = "its value is known only when the job runs"
    if job.description.unread and value.text == f"${value.name}":
        message = f"the {what} is not checked: code that is not read may change {value.name}"
    used, others = value.text.strip("${}"), job.command.variables.keys() - {value.name}
    if used.isidentifier() and (guess := job.document.suggester.hint(used, others)):
        hint += f"; {guess}"
    return Problem(
        NAME, severity, message, value.location, job.name, hint, topics=topics, once=True
    )


def _plain_batch(job: InferredJob) -> str | None:
    """The name of a batch size that says nothing of what it counts."""
    variable = job.command.first(("BATCHSIZE", *BATCH_VARIABLES))
    return job.command.common.get("batch") or (variable.name if variable else None)


def _no_batch(job: InferredJob) -> Problem:
    severity: Severity = "warning" if job.has_batch or job.spec_job else "note"
    if (batch := _plain_batch(job)) and job.settings.keys().isdisjoint(_BATCHES):
        why, hint = f"{batch} may count one GPU's samples, or all", "pass --trainer"
    elif not job.has_batch:
        why, hint = "the job gives none", "it may come from a file that is not read"
    elif not (job.gpus or job.command.is_ci):
        what = "node" if job.gpus_per_node else "GPU"
        why, hint = f"the file never gives the {what} count", "pass --gpus"
    elif not job.gpus:
        why = "nothing says how many GPUs a node has"
        hint = "pass --node-type or --gpus-per-node, or set GPUS_PER_NODE"
    else:
        has_micro_batch = "micro_batch" in job.factoring.factors
        why = f"the job does not give its {'gradient steps' if has_micro_batch else 'micro batch'}"
        hint = "the program or a file that is not read may set that; or pass --trainer"
    message, place = f"the batch is not checked: {why}", Location(job.document.source.name)
    return Problem(NAME, severity, message, place, job.name, hint, topics=BATCH, once=True)
