import pytest

from matrix.text.limits import MAX_STEP_SAMPLES
from tests.plan.measurements.helpers import key
from tests.run.logs import samples
from tests.run.logs.samples import HF_LOSS, HF_SUMMARY, bar, findings

# Two slow steps of warm-up, then steps of 0.5 s around one that saves a checkpoint.
TIMES = [30, 4, 0.5, 0.5, 0.5, 0.49, 0.5, 9, 0.5, 0.51, 0.5, 0.5]


def speed(log, job=None):
    return findings(log, job)["speed"]


@pytest.mark.parametrize("trainer", [samples.own, samples.nanogpt, samples.megatron])
def test_warm_up_is_skipped_and_the_median_taken(trainer):
    assert speed(trainer(TIMES))["step_s"] == 0.5
    assert speed(trainer([30, 4, 3, 0.5, 0.5, 0.5]))["step_s"] == 0.5
    assert speed(trainer([30, 0.5]))["step_s"] == 0.5


def test_a_lone_first_step_is_no_measurement():
    found = speed(samples.nanogpt([30]))
    assert "step_s" not in found
    assert found["warm_up_step_s"] == 30
    assert speed("jobmatrix: step_s=0.25")["step_s"] == 0.25


def test_the_warm_up_of_every_rank_is_skipped():
    steps = samples.own([30, 20, 0.5, 0.5])
    assert speed(16 * steps)["step_s"] == 0.5
    assert speed("".join(16 * line for line in steps.splitlines(True)))["step_s"] == 0.5


def test_a_long_run_is_sampled_evenly():
    times = [1] * (MAX_STEP_SAMPLES + 2000) + [2] * (2 * MAX_STEP_SAMPLES)
    assert speed(samples.own(times))["step_s"] == 2


def test_the_documented_line():
    found = findings("0: jobmatrix: reserved_gib=12.5 step_s=5e-1 loss=3 allocated_gib=11\n")
    assert found["speed"]["step_s"] == 0.5
    assert (found["memory"]["allocated_gib"], found["memory"]["reserved_gib"]) == (11, 12.5)


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "1e99", "0,5", "500ms", ""])
def test_the_documented_line_takes_only_seconds(value):
    assert findings(f"jobmatrix: step=7 step_s={value}\n") == {}


def test_the_documented_line_outranks_the_trainers():
    assert speed(samples.megatron(TIMES) + samples.own([2, 2, 2]))["step_s"] == 2


def test_nanogpt_gives_tokens():
    assert speed(samples.nanogpt(TIMES))["tokens_per_s"] == 983_040


def test_megatron_gives_throughput_and_the_fullest_rank():
    ranks = samples.megatron_memory(0, 10240.0, 11264.0) + samples.megatron_memory(8, 20480, 21504)
    found = findings(ranks + samples.megatron(TIMES) + samples.megatron_memory(9, 1.0, 2.0))
    assert (found["speed"]["samples_per_s"], found["speed"]["tflops_per_gpu"]) == (1024, 150.5)
    assert [found["memory"][k] for k in ("allocated_gib", "reserved_gib", "line")] == [20, 21, 2]


def test_megatrons_ramp_up_is_not_the_jobs_speed():
    log = samples.megatron([0.1] * 50, global_batch=64) + samples.megatron([0.8] * 6, first=51)
    assert speed(log)["step_s"] == 0.8


def test_a_global_batch_that_is_not_the_jobs_is_pointed_out():
    job = key(micro_batch=4, gradient_steps=2, nodes=1)
    assert "was 512, not the job's 64" in speed(samples.megatron(TIMES), job)["advice"][-1]


def test_torchtitans_rate_is_per_gpu():
    log = samples.torchtitan([900, 4096, 4096, 4096]) + samples.torchtitan(
        [50_000] * 6, "validate step"
    )
    assert speed(log)["tokens_per_s_per_gpu"] == 4096
    assert findings(log)["memory"]["reserved_gib"] == 46
    job = key(seq_len=2048, micro_batch=2, gradient_steps=3, tp=2)
    assert speed(log, job)["step_s"] == 2 * 3 * 2048 / (4096 * 2)


def test_the_trainers_bar_is_told_from_the_others():
    log = (
        bar(["9.00s/it"] * 2, 2, "Loading checkpoint shards: ")
        + bar(["30.00s/it", "2.00s/it", "2.00s/it", "2.00s/it", "2.00s/it"])
        + HF_LOSS
        + bar(["50.00it/s"] * 40, 40)
        + HF_LOSS
        + HF_SUMMARY
    )
    assert speed(log)["step_s"] == 2


def test_a_bar_counts_once_the_trainer_has_announced_its_steps():
    rates = bar(["4.00it/s"] * 9, 1000)
    assert findings(rates) == {}
    assert speed("  Total optimization steps = 1,000\n" + rates)["step_s"] == 0.25


@pytest.mark.parametrize(
    "summary",
    [
        HF_SUMMARY,
        bar(["9.00s/it"], 2, "Loading checkpoint shards: ") + HF_SUMMARY,
        "{'train_samples_per_second': '12.8', 'train_steps_per_second': '0.4'}",
        "  train_samples_per_second =       12.8\n  train_steps_per_second   =        0.4\n",
    ],
)
def test_the_trainers_summary(summary):
    found = speed(summary + "{'eval_samples_per_second': 99.0, 'eval_steps_per_second': 9.0}\n")
    assert (found["step_s"], found["samples_per_s"]) == (2.5, 12.8)


def test_the_trainers_peak_memory_is_the_sum_of_its_deltas():
    table = (
        "  before_init_mem_gpu        =        0MB\n  init_mem_cpu_alloc_delta   =      999MB\n"
        "  init_mem_gpu_alloc_delta   =     1024MB\n  init_mem_gpu_peaked_delta  =      512MB\n"
        "  train_mem_gpu_alloc_delta  =     3072MB\n  train_mem_gpu_peaked_delta =     2048MB\n"
    )
    assert findings(table)["memory"]["allocated_gib"] == 6
    raw = f"{{'train_mem_gpu_alloc_delta': {2**30}, 'train_mem_gpu_peaked_delta': {2**31}}}"
    assert findings(raw)["memory"]["allocated_gib"] == 3


def test_nvidia_bert_gives_a_step_time_once_the_job_is_known():
    log = (
        "DLL 2021-01-01 10:00:00.1 -  e2e_train_time : 99.0  training_sequences_per_second : 128.0 "
    )
    assert speed(log)["samples_per_s"] == 128
    assert "step_s" not in speed(log)
    assert speed(log, key(micro_batch=16, gradient_steps=4, nodes=1))["step_s"] == 4


def test_nvidia_bert_is_timed_by_its_clock_when_it_never_ends():
    log = "".join(
        f"DLL 2021-01-01 10:00:{6 * n:02}.500000 - Training Epoch: 0 Training Iteration: {2 * n} "
        " average_loss : 11.2  step_loss : 11.1\n"
        for n in range(1, 8)
    )
    assert speed(log)["step_s"] == 3


def test_nvidia_bert_for_tensorflow():
    log = "".join(
        f"DLL 2021-01-01 10:00:00 - Iteration: {n}  throughput_train : {rate:.3f} seq/s\n"
        for n, rate in enumerate([5, 600, 601, 602, 603, 604], 1)
    )
    assert speed(log + "Throughput Average (sentences/sec) = 2000.00\n")["samples_per_s"] == 603


def test_megatron_with_deepspeed_prints_seconds():
    line = (
        " iteration 9/ 99 | elapsed time per iteration (s): 105.5 | global batch size:  2048 |"
        " samples per second: 19.4 | TFLOPs: 149.0 |"
    )
    assert (speed(line)["step_s"], speed(line)["tflops_per_gpu"]) == (105.5, 149)


def test_torchtitan_once_counted_words():
    log = samples.torchtitan([900, 4096, 4096, 4096])
    assert findings(log.replace("tps", "wps")) == findings(log) != {}


def test_a_slow_step_is_taken_from_the_rate_with_more_digits():
    summary = "{'train_samples_per_second': 0.28, 'train_steps_per_second': 0.004}"
    job = key(micro_batch=4, gradient_steps=2, nodes=1)
    assert speed(summary, job)["step_s"] == pytest.approx(64 / 0.28, rel=1e-5)
    assert speed(summary, key(micro_batch=1, gradient_steps=1, nodes=1))["step_s"] == 250
