from dataclasses import replace
from math import log, log1p
from statistics import mean

import pytest

from benchmarks.calibration import scaling_pairs
from benchmarks.speed_runs import published_runs
from matrix.catalog.hardware import find_gpu
from matrix.catalog.models import find_model
from matrix.core.setup import UNKNOWN_MODEL
from matrix.plan.estimate.memory import estimate_memory
from matrix.plan.estimate.speed import estimate_speed, step_seconds
from matrix.plan.measurements.evidence import Evidence, calibration_error
from matrix.plan.measurements.key import SetupKey, fingerprint
from tests.plan.measurements.helpers import failed, ran, setup


@pytest.mark.parametrize(
    ("failure", "job", "applies"),
    [
        ({}, {}, True),
        ({}, {"micro_batch": 32, "gradient_steps": 1}, True),
        ({}, {"micro_batch": 15}, False),
        ({}, {"nodes": 64}, True),
        ({}, {"nodes": 1}, True),
        ({}, {"node": replace(setup().node, inter_node_gbit=800)}, True),
        ({}, {"recompute": "full"}, False),
        ({"recompute": "full"}, {}, True),
        ({}, {"sharding": "zero1"}, False),
        ({}, {"tp": 2}, False),
        ({"sharding": "zero3"}, {"sharding": "zero3", "nodes": 2}, True),
        ({"gpus_per_node": 1}, {"node": replace(setup().node, gpus=1), "nodes": 1}, False),
    ],
)
def test_where_a_failure_applies(failure, job, applies):
    assert bool(Evidence((failed(**failure),)).ran_out(setup(**job))) == applies


@pytest.mark.parametrize(
    ("model", "nodes", "applies"),
    [
        ("bert-large", 8, True),  # its shards are small already
        ("llama2-7b", 2, False),  # 5 GiB a GPU less
    ],
)
def test_a_sharded_failure_applies_to_more_nodes_unless_they_free_much(model, nodes, applies):
    sharded = replace(setup().training, sharding="zero1")
    before = setup(model=find_model(model), training=sharded, nodes=1)
    after = replace(before, nodes=nodes)
    record = replace(failed(), key=SetupKey.of(before))
    assert bool(Evidence((record,)).ran_out(after)) == applies


def test_without_a_model_a_sharded_failure_says_nothing_of_more_nodes():
    before = setup(model=UNKNOWN_MODEL, sharding="zero3")
    evidence = Evidence((replace(failed(), key=SetupKey.of(before)),))
    assert evidence.ran_out(before)
    assert not evidence.ran_out(replace(before, nodes=8))


def test_a_run_on_this_many_nodes_outranks_a_failure_on_another_number():
    evidence = Evidence((failed(nodes=64), ran(nodes=1)))
    assert evidence.ran(setup(nodes=1))
    assert evidence.ran_out(setup(nodes=1, micro_batch=32))
    assert evidence.ran_out(setup(nodes=4))


def test_a_failure_outranks_a_run_of_the_same_job():
    for records in ((failed(), ran()), (ran(), failed())):
        assert Evidence(records).ran_out(setup())
        assert not Evidence(records).ran(setup())


@pytest.mark.parametrize(
    ("run", "job", "proven"),
    [
        ({}, {"micro_batch": 8, "nodes": 64}, True),
        ({}, {"micro_batch": 17}, False),
        ({"gradient_steps": 1}, {"gradient_steps": 2}, False),
        ({"gradient_steps": 2}, {"gradient_steps": 99}, True),
        ({"pp": 4, "gradient_steps": 2}, {"pp": 4, "gradient_steps": 4}, False),
        ({"pp": 4, "gradient_steps": 4}, {"pp": 4, "gradient_steps": 8}, True),
        ({"pp": 4, "vpp": 2, "gradient_steps": 4}, {"pp": 4, "vpp": 2, "gradient_steps": 8}, False),
        ({"sharding": "zero3"}, {"sharding": "zero3", "nodes": 2}, False),
    ],
)
def test_what_a_run_proves_to_fit(run, job, proven):
    assert Evidence((ran(**run),)).ran(setup(**job)) == proven


@pytest.mark.parametrize(
    "changed",
    [
        setup(model=replace(setup().model, layers=23)),
        setup(model=replace(setup().model, vocab=50000)),
        setup(seq_len=512),
        setup(training=replace(setup().training, precision="fp32")),
        setup(training=replace(setup().training, optimizer="adam")),
        setup(node=replace(setup().node, gpu=find_gpu("v100-32gb"))),
        setup(node=replace(setup().node, gpu=replace(setup().node.gpu, memory_mib=20000))),
        setup(node=replace(setup().node, gpus=4)),
    ],
)
def test_a_change_of_workload_ends_every_measurement(changed):
    assert not Evidence((failed(),)).ran_out(changed)
    assert Evidence((ran(),)).speed(changed, 10, None) == estimate_speed(changed, 10, None)


@pytest.mark.parametrize("links", [{"inter_node_gbit": 25}, {"nvlink_gpus": 32}])
def test_other_links_end_a_measured_speed(links):
    rewired = setup(node=replace(setup().node, **links))
    assert Evidence((ran(),)).speed(rewired, 10, None).basis == "estimated"


def test_a_models_fingerprint_is_its_shape():
    model = setup().model
    assert fingerprint(replace(model, name="mine", source="")) == fingerprint(model)


def test_a_job_that_ran_shows_its_own_time():
    speed = Evidence((replace(ran(9.0), spread=0.02),)).speed(setup(), 400, 2.0)
    assert (speed.basis, speed.step_s, speed.error) == ("measured", 9.0, 0.02)
    assert (speed.hours, speed.cost) == (1.0, 64.0)


def slower(factor, **changes):
    return ran(factor * step_seconds(setup(**changes)), **changes)


def factor(evidence, **changes):
    speed = evidence.speed(setup(**changes), None, None)
    assert speed.basis == "calibrated"
    return speed.step_s / step_seconds(setup(**changes))


def test_siblings_take_the_ratio_of_the_nearest_runs():
    evidence = Evidence(
        (slower(2, nodes=2, gradient_steps=256), slower(8, nodes=8, gradient_steps=64))
    )
    assert factor(evidence, nodes=1, gradient_steps=512) == pytest.approx(2)
    assert factor(evidence, nodes=4, gradient_steps=128) == pytest.approx(4)
    assert factor(evidence, nodes=64, gradient_steps=8) == pytest.approx(8)


def test_a_farther_sibling_is_trusted_less():
    evidence = Evidence((ran(),))
    near, far = (setup(nodes=4 * n, gradient_steps=128 // n) for n in (2, 8))
    assert 0 < evidence.speed(near, 1, None).error < evidence.speed(far, 1, None).error


def test_the_stated_error_holds_about_three_published_pairs_in_four():
    held = [
        abs(log(wanted.speed_ratio(step_seconds) / measured.speed_ratio(step_seconds)))
        <= log1p(calibration_error(*(SetupKey.of(r.setup) for r in (wanted, measured))))
        for measured, wanted in scaling_pairs(published_runs())
    ]
    assert 0.7 <= mean(held) <= 0.85


def test_a_sibling_whose_gpus_hold_the_same_takes_the_runs_memory():
    evidence = Evidence((replace(ran(), total_gib=15.0),))
    same, smaller = setup(nodes=8, gradient_steps=64), setup(micro_batch=8)
    memory = evidence.memory(same, estimate_memory(same))
    assert (memory.total_gib, memory.basis) == (15.0, "estimated")
    assert 16 <= memory.max_micro_batch < estimate_memory(same).max_micro_batch
    assert evidence.memory(smaller, estimate_memory(smaller)) == estimate_memory(smaller)


@pytest.mark.parametrize("meter", ["allocated_gib", "reserved_gib", "total_gib"])
@pytest.mark.parametrize("gib", [0.2, 9.0, 15.7])
def test_measured_memory_keeps_its_figure_and_still_adds_up(meter, gib):
    evidence = Evidence((replace(ran(), **{meter: gib}),))
    memory = evidence.memory(setup(), estimate_memory(setup()))
    assert (memory.basis, getattr(memory, meter)) == ("measured", gib)
    assert memory.verdict == ("tight" if gib > 15 else "fits")
    assert 0 <= memory.allocated_gib <= memory.reserved_gib <= memory.total_gib
    assert sum(memory.parts.values()) == pytest.approx(memory.total_gib)


def test_a_run_overrules_an_estimate_that_refuses_it():
    large = setup(micro_batch=512)
    estimate = estimate_memory(large)
    memory = Evidence((ran(micro_batch=512),)).memory(large, estimate)
    assert (estimate.verdict, memory.verdict, memory.max_micro_batch) == ("oom", "tight", 512)


def test_a_failure_overrules_an_estimate_that_allows_it():
    evidence, small = Evidence((failed(),)), setup(micro_batch=8)
    memory = evidence.memory(setup(), estimate_memory(setup()))
    assert (memory.verdict, memory.basis, memory.max_micro_batch) == ("oom", "measured", 15)
    assert sum(memory.parts.values()) == pytest.approx(memory.capacity_gib)
    assert evidence.memory(small, estimate_memory(small)).max_micro_batch == 15
