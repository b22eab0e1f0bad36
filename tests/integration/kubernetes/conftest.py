import os

import pytest

from tests.integration.kubernetes.cluster import PROGRAMS, Cluster
from tests.integration.kubernetes.project import Project


# One for all tests: it takes up to half a minute to start, and 500 MB.
@pytest.fixture(scope="session")
def cluster(require, tmp_path_factory):
    programs = [require(program) for program in PROGRAMS]
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("the cluster's namespaces need root")
    cluster = Cluster(tmp_path_factory.mktemp("kubernetes"), programs)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def project(cluster, tmp_path):
    project = Project(f"p{os.urandom(3).hex()}", cluster, tmp_path)
    yield project
    project.close()
