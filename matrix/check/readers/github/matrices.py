"""The jobs that `strategy.matrix` makes of one, after `exclude` and `include`."""

from itertools import product
from math import prod

from matrix.check.readers.fields import Field
from matrix.text.source import Budget

# By dotted key, since a value may be a mapping: `size.nodes`.
Combination = dict[str, Field]


def combinations(matrix: Field, budget: Budget) -> list[Combination]:
    """Each job's matrix values. Those from an expression, such as `fromJSON`, are left out."""
    axes = {
        name: values.items
        for name, values in matrix.entries.items()
        if name not in ("include", "exclude") and values.items
    }
    excluded = [_leaves(row.entries) for row in matrix["exclude"].items]
    included = [_leaves(row.entries) for row in matrix["include"].items]
    size = prod(map(len, axes.values()))
    budget.spend(size * (1 + len(axes) + len(excluded) + len(included)), matrix.key)
    crossed = [_leaves(dict(zip(axes, row, strict=True))) for row in product(*axes.values())]
    originals = [
        combination
        for combination in (crossed if axes else [])
        if not any(row.keys() <= combination.keys() and _fits(row, combination) for row in excluded)
    ]
    # A row of `include` adds to every combination whose original values it does not contradict.
    # If there is none, it is a combination of its own.
    extended = [dict(combination) for combination in originals]
    added = []
    for row in included:
        fitting = [new for new, old in zip(extended, originals, strict=True) if _fits(row, old)]
        for combination in fitting:
            combination |= row
        if not fitting:
            added.append(row)
    return extended + added or [{}]


def _leaves(fields: dict[str, Field]) -> Combination:
    leaves: Combination = {}
    for name, value in fields.items():
        inner = {f"{name}.{key}": leaf for key, leaf in _leaves(value.entries).items()}
        leaves |= inner or {name: value}
    return leaves


def _fits(row: Combination, combination: Combination) -> bool:
    return all(combination[key].text == row[key].text for key in row.keys() & combination.keys())
