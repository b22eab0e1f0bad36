"""An inferred job as a Setup, to meet the same constraints and estimates as a solved one."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from matrix.catalog.hardware import Gpu, NodeType, node_of
from matrix.catalog.lookup import canonical_name
from matrix.catalog.models import Model, find_model
from matrix.catalog.trainers import Setting, Trainer
from matrix.check.infer.job import InferredJob
from matrix.check.infer.vocabulary import MODEL_NAMES
from matrix.core.batch import Split
from matrix.core.constraints import check_setup
from matrix.core.job import Job
from matrix.core.layout import AXIS_NAMES, CHOICES, REFINEMENTS, Training
from matrix.core.setup import UNKNOWN_MODEL, Setup, unknown_node
from matrix.plan.estimate.memory import estimate_memory
from matrix.text.limits import MAX_COUNT
from matrix.text.problem import Problem, has_errors
from matrix.trainers import megatron


@dataclass(frozen=True, eq=False)
class PartialSetup:
    """As much of a Setup as a file gives. Jobs that give the same share one, and so its results."""

    model: Model
    trainer: Trainer
    trainer_as_called: Trainer  # with the features that the job's own flags turn on
    node_type: str
    node: NodeType | None
    gpu: Gpu | None
    nodes: int | None
    gpus_per_node: int | None
    gpus: int | None
    training: Training
    has_layout: bool
    seq_len: int | None
    split: Split | None
    unstated: frozenset[str]  # what is not itself found at fault; see `check_setup`
    can_estimate: bool

    @cached_property
    def violations(self) -> tuple[Problem, ...]:
        """What `plan` and `fit` would say of the same job."""
        if self.has_layout and self.nodes and self.gpus_per_node:
            return self._check(self.nodes, self.gpus_per_node)
        if self.has_layout and self.gpus:
            return self._check(1, self.gpus)
        return self.violations_at_any_size

    @cached_property
    def violations_at_any_size(self) -> tuple[Problem, ...]:
        """The violations that remain on a number of GPUs that every parallel size divides."""
        gpus = 2 * self.training.fewest_gpus
        return self._check(1, gpus) if self.has_layout and gpus <= MAX_COUNT else ()

    @cached_property
    def whole(self) -> Setup | None:
        """The Setup, if the size and the batch are known. It has a model only for an estimate."""
        if not (self.split and self.nodes and self.gpus_per_node):
            return None
        setup = self._on(self.nodes, self.gpus_per_node)
        is_sound = not has_errors(each for each in self.violations if each.rule == "layout")
        model = self.model if self.can_estimate and is_sound else UNKNOWN_MODEL
        return replace(setup, model=model, node=replace(setup.node, name=self.node_type))

    def _check(self, nodes: int, gpus_per_node: int) -> tuple[Problem, ...]:
        setup = replace(self._on(nodes, gpus_per_node), trainer=self.trainer_as_called)
        return tuple(check_setup(setup, self.unstated))

    def _on(self, nodes: int, gpus_per_node: int) -> Setup:
        """The Setup at this size. Where the batch is unknown, it gets one that breaks no rule."""
        if self.gpu is None:
            node = unknown_node(self.node_type, gpus_per_node)
        elif self.node:
            node = replace(self.node, gpu=self.gpu, gpus=gpus_per_node)
        else:
            node = node_of(self.gpu, gpus_per_node)
        split = self.split
        return Setup(
            model=self.model,
            trainer=self.trainer,
            node=node,
            nodes=nodes,
            training=self.training,
            seq_len=self.seq_len or self.model.seq_len,
            micro_batch=split.micro_batch if split else self.trainer.micro_batch_multiple,
            gradient_steps=split.gradient_steps if split else 1,
        )


# The jobs of a large matrix repeat a few setups, so each is checked and estimated once.
_shared_setup = lru_cache(maxsize=1024)(PartialSetup)
_memory = lru_cache(maxsize=1024)(estimate_memory)


def partial_setup(job: InferredJob) -> PartialSetup:
    is_parallel = bool(job.training.used_axes or "etp" in job.counts)
    has_own_layout = is_parallel and not job.is_generated  # one that a person wrote
    training = job.training
    if training.pp == 1 < training.vpp and _has_unknown_rules(job):
        training = replace(training, vpp=1)  # it may well ignore virtual stages with no pipeline
    return _shared_setup(
        model=job.model or (_written_model(job) if has_own_layout else UNKNOWN_MODEL),
        trainer=job.trainer,
        trainer_as_called=_trainer_as_called(job) if has_own_layout else job.trainer,
        node_type=job.node_type,
        node=job.node,
        gpu=job.gpu,
        nodes=job.nodes,
        gpus_per_node=job.gpus_per_node,
        gpus=job.gpus,
        training=training,
        has_layout=job.layout is not None,
        seq_len=job.seq_len,
        split=job.split,
        unstated=_unstated(job),
        can_estimate=bool(job.model and job.gpu),
    )


def _unstated(job: InferredJob) -> frozenset[str]:
    """The choices that the job leaves out, and the values whose use by its trainer is not known."""
    unstated = CHOICES.keys() - job.choices.keys()
    # Other programs pad their samples, and have pipeline schedules of their own.
    is_foreign = _has_unknown_rules(job)
    if is_foreign or not job.seq_len:
        unstated.add("seq_len")
    # By hand, torchtitan's batch is cut into a pipeline's micro batches by another setting.
    if is_foreign or not job.split or (job.trainer.torch_pipelining and not job.is_generated):
        unstated.add("gradient_steps")
    return frozenset(unstated)


def _has_unknown_rules(job: InferredJob) -> bool:
    """Whether a script or a config is for a program that is not in the catalog."""
    if job.command.is_ci or job.is_generated:
        return False
    if job.trainer_is_known:
        return any(not each.trainer for each in job.command.configs[:1])
    return job.trainer.name == "generic"


def as_solved(job: InferredJob, partial: PartialSetup) -> Job | None:
    """The job as the rest of jobmatrix knows one, if its batch adds up and its layout is known."""
    if (setup := partial.whole) is None or "vpp" not in job.counts:
        return None
    return Job(
        name=job.name,
        setup=setup,
        phase=job.phase,
        lr=job.lr,
        variables=job.variables,
        states_seq_len=bool(job.seq_len),
        steps=job.counts.get("steps"),
        point=job.point,
        memory=_memory(setup) if setup.knows_model else None,
    )


def _written_model(job: InferredJob) -> Model:
    """As much of the model's shape as the job states. The rest gets sizes that divide."""
    layout, counts = job.training, job.counts
    named = job.command.first(MODEL_NAMES)
    if named and canonical_name("models", named.text):
        model = find_model(named.text)
    else:
        experts = layout.ep if layout.ep > 1 or "etp" in counts else 0
        model = replace(
            UNKNOWN_MODEL,
            name="the model",
            tied=False,
            heads=layout.tp,
            kv_heads=layout.tp,
            experts=experts,
        )
    return replace(
        model,
        heads=counts.get("heads", model.heads),
        kv_heads=counts.get("kv_heads") or counts.get("heads") or model.kv_heads,
        layers=counts.get("layers", model.layers),
        experts=counts.get("experts", model.experts),
    )


def _trainer_as_called(job: InferredJob) -> Trainer:
    """The trainer with the features that the job turns on. `render` would turn on all it needs."""
    command, trainer = job.command, job.trainer
    is_uneven, splits_sequence = trainer.uneven_stages, trainer.sequence_parallel
    if megatron.uses_megatron_core(trainer):
        is_open = command.is_direct and command.main is not None and command.main.partial
        is_uneven = is_open or command.has_switch(megatron.UNEVEN_STAGE_NAMES)
        if (command.is_direct or command.configs) and not is_open:
            splits_sequence = command.has_switch(megatron.SEQUENCE_PARALLEL_NAMES)
    elif not job.trainer_is_known:
        is_uneven = is_uneven or command.is_direct
    # A config may be that of a framework which adds to the trainer.
    is_exact = job.trainer_is_known and not command.configs
    return _adapted(trainer, is_exact, is_uneven, splits_sequence)


@lru_cache(maxsize=256)
def _adapted(trainer: Trainer, is_exact: bool, is_uneven: bool, splits_sequence: bool) -> Trainer:
    trainer = replace(trainer, uneven_stages=is_uneven, sequence_parallel=splits_sequence)
    if is_exact:
        return trainer
    # What a guessed trainer lacks says only that the guess may be wrong.
    refinements = tuple(Setting(key, "") for key in REFINEMENTS)
    return replace(trainer, parallelism=AXIS_NAMES, settings=trainer.settings + refinements)
