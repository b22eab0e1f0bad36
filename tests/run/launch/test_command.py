"""The `command` in plan's JSON is what the trainer gets, through the real runner and bash."""

import pytest

from matrix.run.launch.command import first_command
from tests.run.targets.scripts import started
from tests.specs import solved, spec_text

VARIABLES = {"DATA": "/a b/*", "WEIGHTS": "0.3 /a 0.7 /b"}


@pytest.mark.parametrize(
    "command",
    [
        'train.py --data "$DATA" --blend $WEIGHTS',
        "train.py --name '$DATA' --empty '' --price \\$5  # a comment",
        'train.py --out="${DATA}/phase-$PHASE" \\\n  --quote "a \\"b\\""',
        ["train.py", "--data", "$DATA", "a b"],
    ],
)
def test_the_command_is_what_the_trainer_gets(command):
    solution = solved(trainer="hf", variables=VARIABLES, launch={"command": command})
    [trainer] = started(solution, CHECKPOINT_DIR="$CHECKPOINT_DIR")
    assert first_command(solution, solution.jobs[0]) == trainer.words


def test_what_only_the_job_knows_stays_a_variable():
    launch = {"command": 'train.py "$DATA" $HOME $(hostname)', "setup": ["DATA=/scratch"]}
    solution = solved(variables=VARIABLES, launch=launch)
    words = first_command(solution, solution.jobs[0])
    assert words[:4] == ["train.py", "$DATA", "$HOME", "$(hostname)"]


@pytest.mark.parametrize(
    ("launch", "first_word"), [({"command": "train.py"}, ["train.py"]), ({"script": "a.sh"}, None)]
)
def test_plan_prints_a_command_unless_a_script_runs(jobmatrix, write, launch, first_word):
    spec = write("spec.yaml", spec_text(launch=launch))
    [job] = jobmatrix("plan", spec, "--format", "json").json["jobs"]
    assert (job["command"] and job["command"][:1]) == first_word
