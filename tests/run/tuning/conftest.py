from tests.run.runner.conftest import project

__all__ = ["project"]
