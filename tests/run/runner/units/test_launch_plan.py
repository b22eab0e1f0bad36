import random

import pytest

from matrix.run.runner.output import Output, compare
from matrix.run.runner.plan import LaunchPlan, expand, literal
from matrix.run.runner.plan_text import PLAN_VARIABLE, parse_plan, plan_text, shared_plan_text
from matrix.run.runner.secrets import is_credential, without_secrets
from matrix.run.runner.system import Refused
from tests.run.runner.units.jobs import job

PIECES = [
    "a",
    " ",
    "\n",
    "\t",
    "'",
    '"',
    "\\",
    "$X",
    "é",
    "\u2028",
    "=",
    "--f",
    "PLAN",
    "[A=b]",
    "#",
]


def random_plan(rng):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(6)))

    words = tuple(text() for _ in range(rng.randrange(40)))
    mapping = {key: text() for key in rng.sample("ABC", rng.randrange(3))}
    chance = rng.random() < 0.5
    return LaunchPlan(phase=text(), setup=text(), flags=words, defaults=mapping, continues=chance)


def test_any_plan_survives_its_text():
    rng = random.Random(1)
    for _ in range(300):
        plans = [random_plan(rng) for _ in range(3)]
        assert parse_plan(plan_text(plans[0]), {}) == plans[0]
        plans.append(plans[0])
        phases = [plan.phase for plan in plans]
        text, labels = shared_plan_text(plans, {"PHASE": phases})
        assert "PLAN" not in text.split("\n")
        assert all(line.isprintable() and line == line.rstrip() for line in text.split("\n"))
        for number, plan in enumerate(plans):
            assert parse_plan(text, {"PHASE": plan.phase, PLAN_VARIABLE: labels[number]}) == plan


def test_a_variable_that_picks_no_section_is_refused():
    text, _ = shared_plan_text([LaunchPlan(phase="1"), LaunchPlan(phase="2")], {"PHASE": "12"})
    with pytest.raises(Refused, match="PHASE is 3, but the file was rendered for 1, 2"):
        parse_plan(text, {"PHASE": "3"})


def test_only_variables_expand():
    text = "$A ${A}x $$A $(no) ${A:-no} $"
    assert expand(text, {"A": "$B", "B": "no"}) == "$B $Bx $A $(no) ${A:-no} $"
    assert expand(literal(text), {"A": "no"}) == text


@pytest.mark.parametrize(
    ("settings", "variables", "refusal"),
    [
        ({"micro_batch": "2", "gradient_steps": "2"}, {}, None),
        ({"micro_batch": "2", "gradient_steps": "2"}, {"N": "2"}, "global batch of 16"),
        ({"micro_batch": "4", "gradient_steps": "2", "tp": "2"}, {}, None),
        ({"micro_batch": "2", "gradient_steps": "two"}, {}, "must be a whole number"),
        ({"micro_batch": "2", "global_batch": "8"}, {"N": "2"}, None),
        ({"micro_batch": "2", "global_batch": "8"}, {"N": "4"}, "does not divide"),
        ({"micro_batch": "2", "global_batch": "4"}, {}, "global batch of 4"),
        ({"micro_batch": "2", "global_batch": "8", "tp": "4"}, {}, "does not divide the job's"),
        ({"per_gpu_batch": "4", "gradient_steps": "2"}, {}, None),
        ({"per_gpu_batch": "4", "gradient_steps": "3"}, {}, "does not divide"),
        ({"micro_batch": "2", "total_gradient_steps": "4"}, {}, None),
        ({"micro_batch": "8", "total_gradient_steps": "1"}, {}, "does not divide"),
        ({"node_batch": "4", "gradient_steps": "2"}, {}, None),
        ({"micro_batch": "2"}, {}, "global batch of 4"),
    ],
)
def test_the_variables_must_give_the_global_batch(settings, variables, refusal):
    names = {"nodes": "N", **{key: key for key in settings}}
    checked = job({**settings, **variables}, settings=names)
    if refusal:
        with pytest.raises(Refused, match=refusal):
            checked.check_batch()
    else:
        assert checked.check_batch()


DOTS = "." * 30


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("using world size: 2, data-parallel size: 2", [True]),
        ("using world size: 1, data-parallel size: 1", [False]),
        (f"  global_batch_size {DOTS} 8\n  lr {DOTS} 0.1\n  min_lr {DOTS} 0.01", [True, True]),
        (f"  lr {DOTS} 0.01", [False]),
        (f"  global_batch_size {DOTS} 4\n  rampup_batch_size {DOTS} ['2', '2', '9']", []),
        (" iteration 1/ 10 | learning rate: 1.0E-03 | global batch size:  8 |", [True]),
        (" iteration 1/ 10 | learning rate: 2.0E-01 |", [False]),
        ("Total train batch size (w. parallel, distributed & accumulation) = 1,024", [False]),
        ("Trainer is initialized with local batch size 2, global batch size 8, g", [True]),
        ("jobmatrix: step=1 lr=0.001", []),
        ("jobmatrix: lr=0.001", [False]),
        ("jobmatrix: step=10 world_size=2\nusing world size: 1, data-parallel", [True]),
    ],
)
def test_what_a_trainer_states_is_held_to_the_plan(printed, expected):
    output = Output([])
    output.take(printed + "\n", 10)
    assert [agrees for *_, agrees in compare(job(), output.stated)] == expected


def test_credentials_are_told_by_their_names():
    assert all(map(is_credential, ["HF_TOKEN", "WANDB_API_KEY", "--hf-token", "DB_PASSWORD"]))
    assert not any(map(is_credential, ["TOKENIZER", "TRAIN_TOKENS", "EOS_TOKEN", "--json-key"]))
    command = 't.py --token "a b" --api_key=c --hf-token $T --data s3://me:d@x/y --lr 1'
    hidden = (
        "t.py --token (hidden) --api_key=(hidden) --hf-token $T --data s3://(hidden)@x/y --lr 1"
    )
    assert without_secrets(command) == hidden
