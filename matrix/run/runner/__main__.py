"""Start the runner from its folder, whatever that is called: `python3 .jobmatrix COMMAND`.

Every Python must be able to parse this file, so that an old one can say what to do.
"""

import os
import sys

if sys.version_info < (3, 9):
    newer = os.environ.pop("JOBMATRIX_PYTHON", "")
    if newer and os.access(newer, os.X_OK):
        os.execv(newer, [newer] + sys.argv)
    sys.exit(
        "jobmatrix: the runner needs Python 3.9 or newer, and this is %d.%d; "
        % sys.version_info[:2]
        + "put a newer python3 first on PATH, or set JOBMATRIX_PYTHON to its full path"
    )

if __name__ == "__main__":
    import importlib
    import types

    folder = os.path.dirname(os.path.abspath(__file__))
    # Its modules must not hide the standard library's, nor leave bytecode in a repository.
    sys.path = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    sys.dont_write_bytecode = os.path.basename(folder) == ".jobmatrix"
    package = sys.modules["jobmatrix_runner"] = types.ModuleType("jobmatrix_runner")
    package.__path__ = [folder]
    sys.exit(importlib.import_module("jobmatrix_runner.cli").main(sys.argv[1:]))
