"""The list of back ends. To add one, write its module and list it here."""

from __future__ import annotations

from .base import Allocation, Backend
from .kubernetes.backend import Kubernetes
from .local import Local
from .slurm import Slurm

BACKENDS: dict[str, Backend] = {
    backend.name: backend for backend in (Slurm(), Kubernetes(), Local())
}


def current_allocation(backend: str) -> Allocation:
    return BACKENDS[backend].allocation()


def is_alive(backend: str, cluster: str, job_id: str) -> bool | None:
    """Whether a job may still write. None if that cannot be told from here, or not yet."""
    return BACKENDS[backend].is_alive(cluster, job_id) if backend in BACKENDS else None
