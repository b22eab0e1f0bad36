"""The arguments that `render` and `plan` share: a spec, and the flags that narrow or change it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Annotated, NamedTuple

import typer

from matrix.catalog.lookup import workload_names
from matrix.cli.options import parse_flag, split_list
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.measurements.file import load_evidence
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import attempt
from matrix.plan.spec.load import load_spec
from matrix.plan.spec.selection import select
from matrix.plan.spec.types import Spec
from matrix.text.limits import MAX_NODES
from matrix.text.numbers import Rate, may_be_several, parse_count
from matrix.text.problem import Problem

_MOST_CANDIDATES = 20


def _complete_workload(incomplete: str) -> list[str]:
    return [name for name in workload_names() if name.startswith(incomplete)]


def _option(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=text)


SpecArgument = Annotated[
    str,
    typer.Argument(
        metavar="SPEC", help="A spec file, or a workload's name.", autocompletion=_complete_workload
    ),
]
Values = list[str] | None
Nodes = Annotated[Values, _option("--nodes", "LIST", "Node counts to use for every node type.")]
NodeTypes = Annotated[Values, _option("--node-type", "LIST", "Only these node types.")]
Phases = Annotated[Values, _option("--phase", "LIST", "Only these phases.")]
Batches = Annotated[Values, _option("--global-batch", "N", "Override it. Repeat to sweep.")]
Rates = Annotated[Values, _option("--lr", "RATE", "Override it. Repeat to sweep.")]
Only = Annotated[Values, _option("--only", "KEY=VALUES", "Only these points of a sweep.")]
SkipInfeasible = Annotated[
    bool, typer.Option("--skip-infeasible", help="Leave out jobs that have no solution.")
]
Candidates = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=1, max=_MOST_CANDIDATES, help="Short trials of each job's N best layouts."
    ),
]


class Selection(NamedTuple):
    spec: str
    nodes: Values
    node_types: Values
    phases: Values
    global_batches: Values
    rates: Values
    only: Values
    skip_infeasible: bool
    candidates: int | None

    def load(self, backend: str | None = None) -> tuple[Spec, Evidence]:
        spec = self.narrow(load_spec(self.spec, backend))
        return spec, load_evidence(spec.path)

    def narrow(self, spec: Spec) -> Spec:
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
        """The jobs that have a solution; the others are among its problems, with a target's."""
        solution = attempt(spec, evidence, skip_infeasible=self.skip_infeasible)
        if self.candidates:
            from matrix.plan.tuning.jobs import candidate_trials  # most runs do without tuning

            solution = candidate_trials(solution, evidence, self.candidates)
        return replace(solution, problems=(*solution.problems, *check(solution)))

    def flags(self, spec: Spec) -> list[str]:
        """The same selection, always spelled the same way."""
        values = {
            "--nodes": [",".join(map(str, sorted(set(self._node_counts()))))],
            "--node-type": [",".join(g.name for g in spec.node_types if self.node_types)],
            "--phase": [",".join(p.name for p in spec.phases if p.selected and self.phases)],
            "--global-batch": list(map(str, self._batches())),
            "--lr": list(map(str, self._rates())),
            "--only": self.only or [],
            "--candidates": [str(self.candidates or "")],
        }
        words = [word for flag, texts in values.items() for t in texts if t for word in (flag, t)]
        return [*words, "--skip-infeasible"] if self.skip_infeasible else words

    def part(self, spec: Spec) -> list[str]:
        """Words for the share of the spec's jobs that is selected; none for all of them."""
        node_types = [group.name for group in spec.node_types if self.node_types]
        phases = [f"p{phase.name}" for phase in spec.phases if phase.selected and self.phases]
        return [*node_types, *phases, *(self.only or ()), *(["trials"] if self.candidates else [])]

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
    """`65,536` is one batch and `1024,2048` is two. `256,512` could be either."""
    if not re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", text.strip()):
        return [parse_count(part) for part in text.split(",")]
    whole = parse_count(text)
    if may_be_several(text.strip()):
        raise ValueError(f"{text} may be one batch or several; write {whole}, or repeat the flag")
    return [whole]


def _parse_rates(text: str) -> list[Rate]:
    is_decimal_comma = re.match(r"\s*[0-9]+,[0-9]", text)
    return [Rate.parse(part) for part in ([text] if is_decimal_comma else text.split(","))]
