"""Tell the programs that do not train, such as tests and inference, from those that may."""

import re

from matrix.check.infer.invocation import TRAINS, Invocation
from matrix.check.infer.names import short_name

_TEST_RUNNER = re.compile(r"(^|/)(pytest|py\.test|unittest|coverage|nosetests|tox)\b")
_TEST_PROGRAM = re.compile(r"^test_|_test\.py$")
_TOOL = re.compile(
    "conver[st]|eval|infer|generat|serve|predict|tokeniz|preproc|hf2|2hf|export|deploy|merge"
    "|quantiz|rollout|download|prepare|[nr]ccl|all.?reduce"
)


def is_not_training(command: Invocation) -> bool:
    """Whether a script or a config runs tests, or converts, evaluates or serves a model.

    The jobs of a CI file are judged by their names and settings instead.
    """
    if command.is_ci or command.is_generated:
        return False
    program = command.program_name.lower()
    if _TEST_RUNNER.search(program):
        return True
    if (mode := command.variables.get("MODE")) and mode.text == "inference":
        return True
    if _TEST_PROGRAM.search(program) and not (TRAINS.search(program) or "lr" in command.common):
        return True
    if _TOOL.search(program) and not TRAINS.search(program):
        return True
    name = short_name(command).lower()
    return bool(_TOOL.search(name)) and not any(map(TRAINS.search, (program, name)))
