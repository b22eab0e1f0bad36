"""One job as the runner sees it: a launch plan, and the variables that fill it in."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from urllib.parse import quote

from .plan import LaunchPlan, expand
from .secrets import is_credential, without_secrets
from .system import Refused

UNCOUNTED = "--gpu-request=none"  # among a local job's options: run it without counting GPUs

_TRAINS = ("model", "trainer", "seq_len", "optimizer", "precision")
_SIZES = ("tp", "pp", "cp", "ep", "vpp", "dp_replicate")
_DIVIDE_THE_GPUS = ("tp", "pp", "cp")


@dataclass(frozen=True)
class Job:
    name: str
    plan: LaunchPlan
    variables: Mapping[str, str]
    needs: str = ""  # the job that must finish first
    script: str = ""  # the bash that sets its variables and starts its supervisor
    path: str = ""  # of that script, if it is a file
    options: tuple[str, ...] = ()  # for its back end, beyond those in the script

    def value(self, setting: str) -> str:
        """The text of a setting such as `lr` or `tp`. Empty if the job has none."""
        variable = self.plan.settings.get(setting, "")
        return self.plan.constants.get(setting) or self.variables.get(variable, "")

    def count(self, setting: str) -> int:
        """A setting that is a whole number. 0 if the job has none."""
        if setting not in self.plan.settings and setting not in self.plan.constants:
            return 0
        return _whole(self.plan.settings.get(setting, setting), self.value(setting), least=1)

    @property
    def nodes(self) -> int:
        return self.count("nodes")

    @property
    def gpus_per_node(self) -> int:
        return _whole("GPUS_PER_NODE", self.variables.get("GPUS_PER_NODE", ""))

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def dp(self) -> Fraction:
        dp = Fraction(self.gpus)
        for size in _DIVIDE_THE_GPUS:
            dp /= self.count(size) or 1
        return dp

    @property
    def last_step(self) -> int:
        """The step at which the job ends. 0 if the spec gives no length."""
        return self._expanded_number(self.plan.last_step)

    @property
    def restarts(self) -> int:
        return self._expanded_number(self.plan.restarts)

    @property
    def save_s(self) -> int:
        return self._expanded_number(self.plan.save_s)

    @property
    def limit_s(self) -> int:
        """The time limit of one attempt. 0 for none."""
        limit = self.variables.get("JOBMATRIX_TIME", "")
        found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", limit)
        if limit and not found:
            raise Refused(f"JOBMATRIX_TIME is {limit!r}; write it as DAYS-HH:MM:SS")
        days, hours, minutes, seconds = map(int, found.groups("0")) if found else (0, 0, 0, 0)
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    @property
    def hang_s(self) -> int | None:
        """The hang timeout. 0 is off, and None is the default."""
        text = self.variables.get("JOBMATRIX_HANG_S") or self.plan.hang_timeout
        return _whole("JOBMATRIX_HANG_S", text) if text else None

    @property
    def checkpoint_gib(self) -> int:
        """The room that a checkpoint needs. 0 if that is not known."""
        text = self.variables.get("JOBMATRIX_CHECKPOINT_GIB") or self.plan.needs_gib
        return _whole("JOBMATRIX_CHECKPOINT_GIB", text) if text else 0

    def _expanded_number(self, text: str) -> int:
        return _whole(text.lstrip("$"), expand(text, self.variables)) if text else 0

    @property
    def lr(self) -> float:
        """The peak learning rate that the optimizer uses. 0 if the job has none."""
        text = self.value("lr") or self.value("lr_per_replica")
        try:
            replicas = 1 if self.value("lr") else float(self.dp)
            return float(text or 0) * replicas
        except ValueError:
            raise Refused(f"the learning rate is {text!r}, which is not a number") from None

    @property
    def size(self) -> str:
        """Its node type and node count, as in `DGXH100_4`."""
        return f"{self.variables.get('NODE_TYPE', '')}_{self.nodes}"

    @property
    def point(self) -> str:
        """Its place in the spec's sweep, apart from its batch and learning rate."""
        return self.variables.get("JOBMATRIX_SWEEP", "")

    @property
    def run(self) -> str:
        """The name of its run in the matrix. A run that has moved keeps its old directory name."""
        return self.variables.get("JOBMATRIX_RUN") or self.size

    @property
    def parent_run(self) -> str:
        """The run whose checkpoints this run starts from, where a later phase opens a sweep."""
        return self.variables.get("JOBMATRIX_PARENT_RUN", "")

    @property
    def user_directory(self) -> str:
        """The CHECKPOINT_DIR that the spec gives it, if any."""
        names = (entry.partition("=")[0] for entry in self.plan.variables)
        return self.variables.get("CHECKPOINT_DIR", "") if "CHECKPOINT_DIR" in names else ""

    @property
    def trains(self) -> dict[str, str]:
        """The settings that a resume must not change unasked, with secrets hidden."""
        plan = self.plan
        values = {setting: self.value(setting) for setting in _TRAINS}
        values["global_batch"] = str(plan.global_batch)
        values["lr"] = f"{self.lr:.12g}"
        values["schedule"] = plan.schedule
        values["command"] = without_secrets(" ".join((plan.command or plan.script).split()))
        for entry in plan.variables:
            # What a variable expands to comes from the environment, so its text stands for it.
            name, _, unexpanded = entry.partition("=")
            if name != "CHECKPOINT_DIR" and not is_credential(name):
                values[f"${name}"] = without_secrets(unexpanded or self.variables.get(name, ""))
        return {key: text for key, text in values.items() if text or key.startswith("$")}

    @property
    def layout(self) -> dict[str, str]:
        sizes = {size: str(self.count(size) or 1) for size in _SIZES}
        choices = {key: self.value(key) for key in ("sharding", "recompute", "micro_batch")}
        return {"dp": str(self.dp), **sizes, **{k: text for k, text in choices.items() if text}}

    def line(self) -> str:
        """The log's first line, from which `diagnose` and `report` learn what the job ran."""
        if self.plan.reads_only:
            return f"jobmatrix-after: job={self.name}"
        pairs = {key: quote(text, safe="+:/@%") for key, text in self.plan.constants.items()}
        pairs.update({name: self.variables.get(name, "") for name in self.plan.settings.values()})
        if self.point:
            pairs["sweep"] = self.point
        return f"jobmatrix-job: job={self.name} " + " ".join(f"{k}={v}" for k, v in pairs.items())

    def global_batches(self) -> Iterator[tuple[str, Fraction]]:
        """Compute the global batch in each way that its variables allow, with the arithmetic."""

        def term(setting: str) -> str:
            return f"{self.plan.settings[setting]} {self.count(setting)}"

        dp, count = self.dp, self.count
        if count("global_batch"):
            yield term("global_batch"), Fraction(count("global_batch"))
        if count("per_gpu_batch"):
            yield f"{term('per_gpu_batch')} x dp {dp}", count("per_gpu_batch") * dp

        if count("micro_batch"):
            text, batch = term("micro_batch"), Fraction(count("micro_batch"))
        elif count("node_batch"):
            text = f"{term('node_batch')} / {self.gpus_per_node} GPUs"
            batch = Fraction(count("node_batch"), self.gpus_per_node)
        else:
            return
        if count("total_gradient_steps"):
            yield f"{text} x {term('total_gradient_steps')}", batch * count("total_gradient_steps")
        elif count("gradient_steps"):
            steps = count("gradient_steps")
            yield f"{text} x {term('gradient_steps')} x dp {dp}", batch * steps * dp
        elif not (count("global_batch") or count("per_gpu_batch")):
            yield f"{text} x dp {dp}", batch * dp

    def check_batch(self) -> str:
        """Refuse variables that do not give the planned global batch. Returns the arithmetic."""
        planned, dp, arithmetic = self.plan.global_batch, self.dp, ""
        cure = "undo the override or the setup line, or change the spec and render it again"
        gpus = f"{self.nodes} x {self.gpus_per_node} GPUs"
        if dp.denominator > 1 or not dp:
            raise Refused(f"tp x pp x cp does not divide the job's {gpus}; {cure}")
        for arithmetic, batch in self.global_batches():
            if batch != planned:
                raise Refused(
                    f"the job's variables give a global batch of {batch} ({arithmetic}, "
                    f"on {gpus}), but the spec asks for {planned}; {cure}"
                )
        # A trainer that is told only some of the factors rounds the others, often silently.
        parts = (self.count("micro_batch") or 1) * (self.count("gradient_steps") or 1) * dp
        if planned % parts or self.count("total_gradient_steps") % dp:
            raise Refused(
                f"the global batch of {planned} does not divide into whole micro batches "
                f"and gradient steps for dp {dp} ({gpus}); {cure}"
            )
        return arithmetic


def _whole(name: str, text: str, least: int = 0) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or int(text) < least:
        raise Refused(f"{name} is {text!r}, but it must be a whole number, at least {least}")
    return int(text)
