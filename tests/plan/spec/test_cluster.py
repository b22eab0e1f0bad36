import pytest

from matrix.plan.spec.load import parse_spec
from matrix.text.problem import InputError
from matrix.text.source import Source
from tests.specs import load, solved, spec_text

PHASE = {"name": "a", "global_batch": 8, "lr": 1, "micro_batch": 1}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ('t.py --a "b; c" d\\;e', ("t.py", "--a", "b; c", "d;e")),
        ("t.py \\\n  --a  # it's a > b\n  c#d", ("t.py", "--a", "c#d")),
        ("t.py $((2*3))", ("t.py", "$((2*3))")),
        (["t.py", "a && b", 3], ("t.py", "a && b", "3")),
    ],
)
def test_one_command_is_accepted(command, words):
    assert solved(launch={"command": command}).spec.launch.words == words


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"launch": {"command": "cd src && t.py"}}, "one command, which flags can follow"),
        ({"launch": {"command": "t.py > log"}}, "but has >"),
        ({"launch": {"command": "t.py 'a"}}, "inside a quote"),
        ({"launch": {"command": "A=1 t.py"}}, "starts with a variable"),
        ({"launch": {"command": " # nothing"}}, "names no program"),
        ({"launch": {"command": "t.py", "setup": ["a\rb"]}}, "invisible character"),
        ({"launch": {"script": "a", "flags": False}}, "needs launch.command"),
        ({"slurm": {"options": ["-N4"]}}, "-N cannot be among"),
        ({"slurm": {"options": ["--time 5"]}}, "--time cannot be among"),
        ({"slurm": {"options": ["--qos high"]}}, "not one sbatch option"),
        ({"slurm": {"options": ["--comment=a\nb"]}}, "not one sbatch option"),
        ({"slurm": {"checkpoint_root": "runs"}}, "full path"),
        ({"slurm": {"restarts": 2}}, "needs launch.progress"),
        ({"slurm": {"restarts": 2}, "trainer": "hf"}, "steps or tokens"),
        ({"slurm": {"restarts": "auto"}, "trainer": "hf"}, "auto needs a model"),
        ({"slurm": {"restarts": "many"}}, "not a number"),
        ({"slurm": {"restarts": -1}}, "restarts"),
        ({"slurm": {"restarts": True}}, "restarts"),
        ({"slurm": {"restarts": 2, "options": ["--signal=USR1@9"]}}, "restarts sets this option"),
        ({"slurm": {"save_time": "5m"}}, "needs slurm.restarts"),
        ({"phase": {"continues": True}}, "first phase has none to continue"),
        ({"phases": [PHASE, {**PHASE, "name": "b", "continues": True}]}, "steps or tokens"),
        ({"gitlab": {"rules": [{"iff": "$A"}]}}, 'did you mean "if"'),
        ({"gitlab": {"rules": [{"when": "on-success"}]}}, 'did you mean "on_success"'),
        ({"gitlab": {"rules": [{"when": "delayed"}]}}, "only together"),
        ({"gitlab": {"rules": [{"start_in": "1 day"}]}}, "only together"),
        ({"gitlab": {"rules": [{"changes": "a.py"}]}}, "must be a list"),
        ({"gitlab": {"rules": [{"variables": {"LR": 1}}]}}, "would override a solved value"),
    ],
)
def test_what_could_not_run_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        solved(**keys)


def test_a_rule_s_variables_keep_their_spelling():
    spec = load(spec_text() + "gitlab: {rules: [{variables: {A: 1.10, B: 010, C: true}}]}")
    assert spec.gitlab.rules == ({"variables": {"A": "1.10", "B": "010", "C": "true"}},)


SECTIONS = {
    "slurm": {},
    "local": {},
    "kubernetes": {"image": "trainer", "volumes": {"shared": "/shared"}},
}


@pytest.mark.parametrize("backend", SECTIONS)
def test_a_variant_has_the_time_limit_of_its_back_end(backend):
    section = {**SECTIONS[backend], "time_limit": "2h"}
    text = spec_text(variants={"base": None}, **{backend: section})
    spec = parse_spec(Source("spec.yaml", text), backend=backend)
    assert [phase.time_limit_min for phase in spec.variants["base"].spec.phases] == [120]


@pytest.mark.parametrize("backend", SECTIONS)
def test_a_variant_that_restarts_needs_a_length(backend):
    section = {**SECTIONS[backend], "restarts": 2}
    with pytest.raises(InputError, match="needs steps or tokens"):
        load(spec_text(trainer="megatron", variants={"base": None}, **{backend: section}))


@pytest.mark.parametrize(("own", "warnings"), [({}, 1), ({"restarts": 0}, 0), ({"restarts": 1}, 0)])
def test_restarts_that_only_another_back_end_has_are_pointed_out(jobmatrix, write, own, warnings):
    sections = {"slurm": {"restarts": 5}, "kubernetes": {**SECTIONS["kubernetes"], **own}}
    spec = write("spec.yaml", spec_text({"steps": 9}, trainer="hf", **sections))
    plan = jobmatrix("plan", spec, "--on", "kubernetes", "--format", "json").json
    assert [job["restarts"] for job in plan["jobs"]] == [own.get("restarts", 0)]
    assert [problem["rule"] for problem in plan["problems"]].count("restarts") == warnings


def test_a_stored_trainer_with_saves_last_step_opens():
    assert load(spec_text(trainer={"base": "hf", "saves_last_step": True})).trainer.settings
