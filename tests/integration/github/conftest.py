from tests.integration.slurm.conftest import cluster, project  # noqa: F401
