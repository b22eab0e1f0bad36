import pytest

from tests.run.runner.local import LocalProject


@pytest.fixture
def project(jobmatrix, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # where jobs lock GPUs
    monkeypatch.delenv("JOBMATRIX_DIR", raising=False)
    project = LocalProject(tmp_path, jobmatrix)
    yield project
    project.cancel()
