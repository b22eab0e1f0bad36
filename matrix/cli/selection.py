"""The arguments that several commands share: a spec, and the flags that narrow or change it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum
from typing import Annotated, NamedTuple

import typer

from matrix.catalog.lookup import workload_names
from matrix.cli.options import parse_flag, split_list
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.file import load_evidence
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.cluster import BACKENDS
from matrix.plan.spec.load import load_spec
from matrix.plan.spec.selection import select
from matrix.plan.spec.types import Spec
from matrix.text.limits import MAX_NODES
from matrix.text.numbers import Rate, may_be_several, parse_count
from matrix.text.problem import Problem

_MOST_CANDIDATES = 20

Backend = Enum("Backend", {name: name for name in BACKENDS}, type=str)  # type: ignore[misc]


def _complete_workload(incomplete: str) -> list[str]:
    return [name for name in workload_names() if name.startswith(incomplete)]


def _option(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=text)


def _spec_argument(text: str) -> object:
    return typer.Argument(metavar="SPEC", help=text, autocompletion=_complete_workload)


SpecArgument = Annotated[
    str, _spec_argument("A spec file, or a workload: an example spec from `jobmatrix list`.")
]
SpecOrGeneratedFile = Annotated[
    str, _spec_argument("A spec file, a workload from `jobmatrix list`, or a generated file.")
]
Values = list[str] | None  # one text for each time that the flag was given
Nodes = Annotated[
    Values, _option("--nodes", "LIST", "Use these node counts, such as 4,16, for every node type.")
]
NodeTypes = Annotated[Values, _option("--node-type", "LIST", "Keep only these node types.")]
Phases = Annotated[Values, _option("--phase", "LIST", "Keep only these phases.")]
Batches = Annotated[
    Values, _option("--global-batch", "N", "Replace the spec's global batch. Repeat it to sweep.")
]
Rates = Annotated[
    Values, _option("--lr", "RATE", "Replace the spec's learning rate. Repeat it to sweep.")
]
Only = Annotated[
    Values, _option("--only", "KEY=VALUES", "Keep only a part of a sweep, such as model=gpt2.")
]
SkipInfeasible = Annotated[
    bool,
    typer.Option(
        "--skip-infeasible",
        help="Leave out the jobs that cannot work, such as those whose batch does not divide.",
    ),
]
Candidates = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        max=_MOST_CANDIDATES,
        help="Replace each job with short trials of its N best layouts.",
    ),
]


class Selection(NamedTuple):
    """A spec and the flags that choose its jobs, as they were typed."""

    spec: str
    nodes: Values
    node_types: Values
    phases: Values
    global_batches: Values
    rates: Values
    only: Values
    skip_infeasible: bool
    candidates: int | None

    @property
    def has_flags(self) -> bool:
        return any(value for name, value in self._asdict().items() if name != "spec")

    def load(self, backend: str | None = None) -> tuple[Spec, Evidence]:
        """Read the spec, apply the flags to it, and read its recorded runs."""
        spec = self.narrow(load_spec(self.spec, backend))
        return spec, load_evidence(spec.path)

    def narrow(self, spec: Spec) -> Spec:
        """Apply the flags to a spec."""
        return select(
            spec,
            nodes=self._node_counts(),
            node_types=_items("--node-type", self.node_types),
            phases=_items("--phase", self.phases),
            global_batches=self._batches(),
            rates=self._rates(),
            only=self._only(),
        )

    def solve(
        self, spec: Spec, evidence: Evidence, check: Callable[[Solution], Iterable[Problem]]
    ) -> Solution:
        """Solve the jobs. A job with no solution becomes a problem, beside those of `check`."""
        solution = attempt(spec, evidence, skip_infeasible=self.skip_infeasible)
        if self.candidates:
            from matrix.plan.tuning.jobs import candidate_trials  # most runs do without tuning

            solution = candidate_trials(solution, evidence, self.candidates)
        return replace(solution, problems=(*solution.problems, *check(solution)))

    def flags(self, spec: Spec) -> list[str]:
        """Write the flags again, in one order and spelling however they were typed."""
        comma_separated = {
            "--nodes": [str(nodes) for nodes in sorted(set(self._node_counts()))],
            "--node-type": self._selected_node_types(spec),
            "--phase": self._selected_phases(spec),
        }
        repeated: dict[str, Sequence[object]] = {
            "--global-batch": self._batches(),
            "--lr": self._rates(),
            "--only": self.only or [],
        }
        words: list[str] = []
        for flag, items in comma_separated.items():
            if items:
                words += [flag, ",".join(items)]
        for flag, values in repeated.items():
            for value in values:
                words += [flag, str(value)]
        if self.candidates:
            words += ["--candidates", str(self.candidates)]
        if self.skip_infeasible:
            words.append("--skip-infeasible")
        return words

    def part(self, spec: Spec) -> list[str]:
        """Name the selected part of the spec, as in `["DGX1", "p2"]`. Empty for the whole spec."""
        phases = [f"p{name}" for name in self._selected_phases(spec)]
        trials = ["trials"] if self.candidates else []
        return [*self._selected_node_types(spec), *phases, *(self.only or ()), *trials]

    def _selected_node_types(self, spec: Spec) -> list[str]:
        """The node types that --node-type kept, as the spec spells them. Empty without the flag."""
        return [group.name for group in spec.node_types] if self.node_types else []

    def _selected_phases(self, spec: Spec) -> list[str]:
        return [phase.name for phase in spec.phases if phase.selected] if self.phases else []

    def _only(self) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {}
        for text in self.only or ():
            key, value = parse_flag("--only", text, _parse_pair)
            values.setdefault(key, []).append(value)
        return values

    def _node_counts(self) -> list[int]:
        words = [word for item in _items("--nodes", self.nodes) for word in item.split()]
        return [parse_flag("--nodes", word, _parse_nodes) for word in words]

    def _batches(self) -> list[int]:
        texts = self.global_batches or ()
        return [n for text in texts for n in parse_flag("--global-batch", text, _parse_batches)]

    def _rates(self) -> list[Rate]:
        return [
            rate for text in self.rates or () for rate in parse_flag("--lr", text, _parse_rates)
        ]


def _items(flag: str, values: Values) -> list[str]:
    return [item for value in values or () for item in split_list(flag, value)]


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError("name a swept key and its values, as model=gpt2 or SEED=1,2")
    return key.strip(), value


def _parse_nodes(text: str) -> int:
    if re.fullmatch(r"0\d\d", text):
        raise ValueError("a comma separates node counts, so write a thousand without one")
    return parse_count(text, most=MAX_NODES)


def _parse_batches(text: str) -> list[int]:
    """Read one batch, as in `65,536`, or several, as in `1024,2048`. `256,512` is refused."""
    if not re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", text.strip()):
        return [parse_count(part) for part in text.split(",")]
    whole = parse_count(text)
    if may_be_several(text.strip()):
        raise ValueError(f"{text} may be one batch or several; write {whole}, or repeat the flag")
    return [whole]


def _parse_rates(text: str) -> list[Rate]:
    """Read a list of learning rates. `0,001` is left whole, to be refused for its comma."""
    is_decimal_comma = re.match(r"\s*[0-9]+,[0-9]", text)
    return [Rate.parse(part) for part in ([text] if is_decimal_comma else text.split(","))]
