"""Check a solved job against what its spec asks for."""

from collections.abc import Iterator

from matrix.catalog.huggingface import UNKNOWN_ARCHITECTURE
from matrix.core.batch import written_rate
from matrix.core.job import Job
from matrix.plan.estimate.parameters import active_parameters, count_parameters
from matrix.plan.solver.after import check_after
from matrix.plan.solver.clock import check_time
from matrix.plan.solver.recipe import check_recipe
from matrix.plan.solver.request import Request
from matrix.plan.solver.variables import INIT_VARIABLE, check_variables
from matrix.plan.spec.types import Spec
from matrix.text.numbers import compact
from matrix.text.problem import Problem
from matrix.text.wording import listing
from matrix.trainers import behaviour_of

_MOST_SAMPLES_IN_A_BATCH = 131_072  # LAMB's largest, in arXiv:1904.00962
_USUAL_SEQ_LEN = 1024


def check_job(spec: Spec, request: Request, job: Job, parent: Job | None) -> Iterator[Problem]:
    """Report every problem of a solved job. `parent` is the job of the phase before."""
    yield from check_time(request, job)
    yield from _check_auto(request, job, parent)
    yield from _check_base_batch(request, job)
    yield from check_recipe(spec, request, job)
    yield from check_after(request, job)
    yield from _check_init_from(request, job)
    yield from _check_model_is_known(request)
    yield from _check_tokens_per_parameter(request)
    if job.setup.model.heads and not job.seq_len:
        message = f"no seq_len is given, so the estimates assume {job.setup.seq_len:,}"
        yield Problem("seq-len", "note", message, key="name")
    yield from _check_rounded_rate(job)
    yield from check_variables(spec, request, job)


def check_node_counts(spec: Spec) -> Iterator[Problem]:
    """Report several node counts that make no difference to any job."""
    specs = [variant.spec for variant in spec.variants.values()] or [spec]
    phases = (phase for each in specs for phase in each.phases)
    if all(phase.nodes or "phase_nodes" in phase.sweep for phase in phases):
        for group in spec.node_types:
            if len(group.counts) > 1:
                message = f"every phase has its own nodes, so all {group.name} runs are the same"
                hint = "give the node type one count, or delete nodes from a phase"
                yield Problem("nodes", "warning", message, group.where.get("nodes"), hint=hint)


def check_restarts_apply(spec: Spec) -> Iterator[Problem]:
    """Warn if restarts are set only for a back end that is not the one in use."""
    if other := spec.policy.other_restarts:
        message = f"{other}.restarts does not apply to {spec.backend} jobs, so none would restart"
        hint = f"set {spec.backend}.restarts too, or set it to 0 if you mean that"
        yield Problem("restarts", "warning", message, spec.where.get(other), hint=hint)


def _check_rounded_rate(job: Job) -> Iterator[Problem]:
    """Note a learning rate for each replica that cannot be written exactly."""
    setting = job.trainer.setting("lr_per_replica")
    if setting and job.lr and written_rate(setting.holds, job.lr, job.dp).rounded > job.lr.rounded:
        message = f"lr / dp has no finite decimal, so {setting.variable} holds its first 15 digits"
        yield Problem("rounded-rate", "note", message, key="lr")


def _check_init_from(request: Request, job: Job) -> Iterator[Problem]:
    """Report an `init_from` that nothing passes on. A user's script is taken to read it."""
    launch = request.launch
    texts = (*launch.words, *launch.setup, *job.variables.values())
    is_passed = launch.flags and behaviour_of(job.trainer).CAN_INIT_FROM
    is_named = any(INIT_VARIABLE in text for text in texts)
    if job.init_from and launch.command and not (is_passed or is_named):
        message = (
            f"init_from does not reach {job.trainer.name}, so it would start from random weights"
        )
        hint = f'pass "${INIT_VARIABLE}" in the command'
        yield Problem("init-from", "error", message, hint=hint, key="init_from")


def _check_base_batch(request: Request, job: Job) -> Iterator[Problem]:
    """Warn if the base of `lr_scaling`, which counts samples, seems to be meant in tokens."""
    if not (scaling := request.phase.lr_scaling):
        return
    base, samples = scaling.base_batch, job.global_batch
    # On a log scale, whether the base is nearer to the batch in tokens than to that in samples.
    is_nearer_tokens = (base / samples) ** 2 > (job.seq_len or _USUAL_SEQ_LEN)
    if is_nearer_tokens and (request.phase.in_tokens or base > _MOST_SAMPLES_IN_A_BATCH):
        message = (
            f"base_batch counts samples, so lr is scaled by {samples:,} / {base:,} to {job.lr}"
        )
        hint = "if it is in tokens, write base_batch_tokens"
        yield Problem("lr-scaling", "warning", message, hint=hint, key="lr_scaling")


def _check_model_is_known(request: Request) -> Iterator[Problem]:
    if not request.model and (name := request.facts.get("model")):
        message = f"the architecture of {name} is not modelled, so there are no estimates"
        hint = "nor is the layout checked against its shape, which the command must give itself"
        yield Problem(UNKNOWN_ARCHITECTURE, "warning", message, hint=hint, key="model")


def _check_tokens_per_parameter(request: Request) -> Iterator[Problem]:
    if request.phase.tokens_per_parameter and (model := request.model) and model.experts:
        active, total = active_parameters(model), count_parameters(model)
        message = (
            f"tokens_per_parameter counts the {compact(active, 3)} active parameters "
            f"of {model.name}, not all {compact(total, 3)}"
        )
        yield Problem("tokens-per-parameter", "note", message, key="tokens_per_parameter")


def _check_auto(request: Request, job: Job, parent: Job | None) -> Iterator[Problem]:
    """Warn if `auto` also decides the global batch, or reshards the phase before's checkpoint."""
    free = [key for key in request.auto if key in request.trainer.parallelism]
    if request.phase.weak and (keys := [key for key in free if key in job.training.replica_sizes]):
        message = "per_gpu_batch counts one replica, so auto decides the global batch too"
        hint = f"give {listing(keys, 'and')} as numbers, or use global_batch"
        yield Problem("weak-scaling", "warning", message, hint=hint, key="batch")
    # Where it is known what a trainer cannot resume across, the whole run is held to just that.
    is_held = job.continues and behaviour_of(job.trainer).fixed_on_resume
    if parent and request.parent and not is_held:
        changed = [
            key
            for key in ("tp", "pp", "ep", "vpp", "sharding")  # cp divides no weights
            if key in (*request.auto, *request.parent.auto)
            and getattr(job.training, key) != getattr(parent.training, key)
        ]
        if changed:
            message = f"auto changes {listing(changed, 'and')} from the phase before"
            hint = "unless your trainer can reshard its checkpoint, give both phases one layout"
            yield Problem("reshard", "warning", message, hint=hint, key=changed[0])
