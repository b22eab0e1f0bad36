"""Markdown tables, as the benchmarks print them and the docs show them."""

from collections.abc import Iterable, Sequence


def markdown(rows: Iterable[Sequence[object]]) -> str:
    """The first row is the header. A float is written as a percentage."""
    header, *body = (f"| {' | '.join(map(_cell, row))} |" for row in rows)
    return "\n".join([header, "|---|" + "--:|" * header.count(" | "), *body])


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.1%}" if abs(value) < 0.0995 else f"{value:.0%}"
