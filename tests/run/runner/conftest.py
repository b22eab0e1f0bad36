import os
import sys
from pathlib import Path

import pytest

from tests.run.runner.local import LocalProject


@pytest.fixture
def project(jobmatrix, tmp_path, monkeypatch):
    # `make integration` runs these jobs again on the oldest Python that the runner supports.
    python = Path(os.environ.get("RUNNER_PYTHON", sys.executable))
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # where jobs lock GPUs
    monkeypatch.delenv("JOBMATRIX_DIR", raising=False)
    project = LocalProject(tmp_path, jobmatrix)
    yield project
    project.cancel()
