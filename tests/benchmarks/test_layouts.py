"""The layouts that `auto` and tuning choose, against published runs."""

import pytest

from benchmarks.recipes import bridge_jobs, chosen_for
from benchmarks.speed_sweeps import layout_sweeps
from benchmarks.tuning import mean_losses

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sweep", ["Ultra-Scale Playbook", "BLOOM", "SimuMax", "Lucie"])
def test_a_few_noisy_trials_find_nearly_the_fastest_layout(sweep):
    losses = mean_losses(layout_sweeps()[sweep], replays=10)
    assert losses[5] <= 0.03
    assert losses[8] <= 0.015


def test_few_of_nvidias_jobs_with_experts_get_full_recompute():
    chosen = [chosen_for(run).training.recompute for run in bridge_jobs()]
    assert len(chosen) > 30
    assert chosen.count("full") <= 4
