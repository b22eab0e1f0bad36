from matrix import solve
from matrix.text.numbers import HOUR
from tests.specs import load, messages, spec_text


def trials(phase=None, **top):
    return solve(load(spec_text(phase, **top)), candidates=2)


def test_without_an_estimate_a_trial_still_ends_within_the_hour():
    limits = [trials({"time_limit": limit})[0].time_limit_min for limit in (None, "3d", "10m")]
    assert limits == [HOUR, HOUR, 10]


def test_fewer_trials_than_asked_for_are_explained():
    [note] = messages(trials({"max_micro_batch": None, "micro_batch": 2}), "note")
    assert "only 1 candidate to try" in note
    assert "fixes the layout and the micro batch" in note
    assert trials({"max_micro_batch": None, "seq_len": 128}, model="gpt2").problems == ()


def test_steps_that_travel_by_flag_end_a_trial():
    assert "only its time limit" in messages(trials(trainer="nvidia-bert"), "warning")[0]
    assert messages(trials(trainer="nvidia-bert", launch={"command": "t.py"}), "warning") == []


def test_a_long_step_shortens_a_trial_but_never_its_batch():
    def trial(batch):
        return trials({"global_batch": batch, "seq_len": 1024}, model="gpt2")[0]

    found = [(job.steps, job.global_batch) for job in map(trial, (64, 65536))]
    assert found == [(30, 64), (10, 65536)]
