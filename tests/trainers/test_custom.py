"""A trainer that a spec describes: its own switches, and the behaviour of its base."""

from tests.specs import messages, solved
from tests.trainers.helpers import added_flags, added_words
from tests.trainers.recipes import LATER, MAIN

PHASES = [{**MAIN, "steps": 100}, {**LATER, "global_batch": 32, "steps": 50}]


def test_megatrons_behaviour_does_not_depend_on_the_runtime():
    trainer = {"base": "megatron", "runtime": "compiled"}
    launch = {"command": "t.py --step-batch-size-schedule '0:256 1B:512'"}
    assert "ends at a batch of 512" in messages(solved(trainer=trainer, launch=launch))[0]


def test_switches_have_their_conditions_and_values():
    trainer = {
        "settings": {
            "global_batch": {"variable": "B", "flag": "--batch", "unless": ["--ramp !continues"]},
            "lr": "LR",
            "micro_batch": "M",
        },
        "switches": {
            "always": ["--go"],
            "tp": ["--split"],
            "continues": ["--from={schedule_start}"],
        },
        "model_switches": {"layers !rotary": ["--depth", "{layers}"]},
        "default_switches": {"saved batch_fell": ["--rewind", "{checkpoint_dir}/{saved_step}"]},
    }
    solution = solved(
        trainer=trainer, model="gpt2", phases=PHASES, launch={"command": "t.py --ramp"}
    )
    first, later = (" ".join(added_words(solution, job)) for job in solution)
    assert first == "--go --depth 12"
    assert later == "--batch 32 --go --from=100 --depth 12 --rewind /ckpt/7"


def test_a_switch_replaces_its_bases_flags_for_the_same_condition():
    decay = "continues !--lr-decay-iters !--lr-warmup-fraction !--train-samples"
    trainer = {"base": "megatron", "switches": {"tp": [], "overlap": ["--my-overlap"], decay: []}}
    phases = [PHASES[0], {**LATER, "steps": 50}]
    solution = solved(
        trainer=trainer, training={"tp": 2}, phases=phases, launch={"command": "t.py"}
    )
    flags = added_flags(solution, solution.jobs[1]).keys()
    assert flags >= {"--my-overlap", "--override-opt-param-scheduler"}
    assert flags.isdisjoint({"--sequence-parallel", "--overlap-grad-reduce", "--lr-decay-iters"})
