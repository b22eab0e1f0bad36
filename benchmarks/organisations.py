"""Who published each run. Runs from one site miss alike, so every figure counts organisations."""

from collections.abc import Iterable
from statistics import mean, median

# By the start of a row's source. Otherwise the organisation is the owner of the repository.
_ORGANISATIONS = {
    "NVIDIA": ("NVIDIA", "yanring/", "arXiv:2104.04473", "arXiv:2205.05198", "arXiv:2504.14960"),
    "Dao-AILab": ("arXiv:2307.08691",),
    "meta-llama": ("arXiv:2407.21783",),
    "pytorch": ("meta-pytorch/",),
}
# Only their runs with experts, fp8, cp or recent GPUs may shape a formula or a constant.
_FITTING_MODERN = ("NVIDIA", "pytorch")


def organisation_of(source: str) -> str:
    named = (name for name, starts in _ORGANISATIONS.items() if source.startswith(starts))
    repository = source.removeprefix("https://").removeprefix("github.com/")
    return next(named, repository.partition("/")[0])


def is_held_out(source: str) -> bool:
    """Whether a modern run only tests the estimates."""
    return organisation_of(source) not in _FITTING_MODERN


def typical_errors(errors: Iterable[Iterable[float]]) -> list[float]:
    """Take each organisation's median error; then give the median and the mean of those."""
    each = [median(map(abs, own)) for own in errors]
    return [median(each), mean(each)]


def share_by_organisation(outcomes: Iterable[Iterable[bool]]) -> float:
    """Average the share of each organisation's runs for which something holds."""
    return float(mean(map(mean, outcomes)))
