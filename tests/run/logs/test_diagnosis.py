import textwrap

import pytest

from tests.plan.measurements.helpers import key
from tests.run.logs.samples import (
    DEEPSPEED,
    TIME_LIMIT,
    attempt,
    bar,
    diagnosed,
    findings,
    megatron,
    new_oom,
    training,
    watchdog,
)

JOB = key(nodes=1, micro_batch=16, gradient_steps=4)  # 8 GPUs, and a global batch of 512
FALLING = [5 - step / 10 for step in range(20)]
ECC = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
TRACEBACK = "[rank3]: Traceback (most recent call last):\n[rank3]: KeyError: 'text'\n"
LINK_DOWN = "n2:5:6 [0] net_ib.cc:1 NCCL WARN NET/IB : Got completion with error 12, opcode 0\n"
SIGKILL = "E0101 api.py:1] failed (exitcode: -9) local_rank: 3 (pid: 77) of binary: python\n"
ROOT_CAUSE = "Root Cause (first observed failure):\n[0]:\n  host      : n7\n  rank      : 3 (3)\n"


def kinds(log, job=None, **facts):
    return [failure.kind for failure in diagnosed(log, job, **facts).failures]


def hf(losses, norms):
    return "".join(
        f"{{'loss': {loss}, 'grad_norm': {norm}, 'learning_rate': 1e-05, 'epoch': 0.1}}\n"
        for loss, norm in zip(losses, norms, strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        "  check_for_nan_in_loss_and_grad .................. True",
        "export TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC=600 NCCL_IB_TIMEOUT=22",
        "ProcessGroupNCCL initialization options: TIMEOUT(ms): 600000, watchdog enabled",
        "n1:5:6 [0] NCCL INFO NCCL_IB_TIMEOUT set by environment to 22.",
        "| GPU  Name  Persistence-M | Bus-Id  Disp.A | Volatile Uncorr. ECC |",
        "health check: 0 uncorrectable ECC errors, no Xid, no node failure",
        "+ dmesg | grep 'NVRM: Xid'",
        "NVRM: Xid (PCI:0000:1b:00): 63, a row was remapped",
        "#SBATCH --qos=preemptible  # saves a checkpoint on preemption or node failure",
        "Set SLURM handle signals. SLURM auto-requeueing enabled.",
        'if grep -q "DUE TO NODE FAILURE" "$log"; then',
        '    assert ok, "Number of layers should be divisible by the pipeline-model-parallel size"',
        "the vocabulary is padded so that it is divisible by the world size",
        "Waiting in store based barrier, rank: 0 (world_size=8, worker_count=4, timeout=0:30:00)",
        "[loss_scaler.py:1] [deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 8",
        "{'eval_loss': nan, 'epoch': 0}",
        "best loss: inf",
        "loading nanoGPT's info on inference and financial data",
        TRACEBACK + "retrying the download",
        LINK_DOWN,
        "[E socket.cpp:1] [c10d] The client socket has timed out after 60s while trying to connect"
        " to (n1, 29500).",
    ],
)
def test_a_healthy_log_may_mention_a_failure(text):
    run = diagnosed(training(FALLING[:9]) + text + "\n" + training(FALLING[9:], first=10), JOB)
    assert [finding.kind for finding in run.findings] == ["speed"]


@pytest.mark.parametrize(
    "text",
    [
        "[W socket.cpp:1] [c10d] The client socket has failed to connect to [n1]:29500 (errno: 97)",
        "[W socket.cpp:1] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98)",
        "n1:5:6 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE ; OOB eth0:192.0.2.1<0>",
        "n1:5:6 [0] ibvwrap.cc:1 NCCL WARN Failed to open libibverbs.so[.1]",
        "n1:5:6 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via direct shared memory",
        "WARNING: could not find the metadata file; will not load any checkpoints",
        "There were missing keys in the checkpoint model loaded: ['lm_head.weight'].",
        '    if "No space left on device" in str(error):',
        "Killed the old evaluation server\nworkers to be Killed",
        "jobmatrix: note: last time the log said No space left on device",
        "jobmatrix: confirmed: step=900 world_size=4 loss=nan",
        '$ stop() { echo "jobmatrix: stopped: $1"; }',
        "Exception ignored in: <function Pool.__del__>\n" + TRACEBACK.replace("[rank3]: ", ""),
        LINK_DOWN + "Slurm job 7: COMPLETED",
        TRACEBACK + 100 * "working\n",
    ],
)
def test_a_healthy_log_may_end_in_a_warning(text):
    run = diagnosed(training(FALLING) + text + "\n", JOB, last_step=20)
    assert (run.status, [finding.kind for finding in run.findings]) == ("completed", ["speed"])


@pytest.mark.parametrize(
    "log",
    [
        hf(FALLING, ["inf", "nan", "nan", "nan", *[1.0] * 15, "inf"]),
        megatron([1] * 9, rest=" loss scale: 65536.0 | grad norm: nan | skipped iterations: 1 |"),
        megatron([1] * 9, rest=" lm loss: 2.0E+00 | number of nan iterations:   0 |"),
        training([*FALLING[:9], "nan", *FALLING[9:]]),
        "loss: nan\nloss: nan\nloss: nan\nloss: 3.0\n",
    ],
    ids=range(5),
)
def test_steps_that_a_run_got_over_are_no_divergence(log):
    assert kinds(log) == []


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (training([*FALLING, *["nan"] * 30]), "nan"),
        (training([*["inf"] * 30, *FALLING]), "nan"),
        (training([*FALLING, "-nan"]), "nan"),
        (training(FALLING) + training([3] * 3, first=21, suffix=" grad_norm=inf"), "nan"),
        (hf([2, 2, 0.0], [1, 1, "nan"]), "nan"),
        (megatron([1] * 3, rest=" lm loss: NAN |"), "nan"),
        (megatron([1] * 3, rest=" loss scale: 1.0 | number of nan iterations:   1 |"), "nan"),
        ("step 1 loss=2.0\n" + 3 * "step 2 loss=NaN\n", "nan"),
        (training([5, 4, 3, 90, 800]), "diverged"),
    ],
    ids=range(9),
)
def test_a_divergence_is_not_hidden_by_a_clean_exit(log, kind):
    run = diagnosed(attempt(log))
    assert (run.status, kinds(log)) == ("diverged", [kind])


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (ECC + watchdog(0), "gpu-fault"),
        (watchdog(0) + ECC, "gpu-fault"),
        (new_oom() + watchdog(0), "oom"),
        (watchdog(0) + TIME_LIMIT, "nccl-timeout"),
        (ECC + "RuntimeError: CUDA error: out of memory\n", "gpu-fault"),
        (TRACEBACK + watchdog(0), "crash"),
        (TRACEBACK + LINK_DOWN + watchdog(0), "crash"),
        (LINK_DOWN + new_oom(), "oom"),
        (watchdog(0) + LINK_DOWN, "network"),
        (SIGKILL + LINK_DOWN, "host-oom"),
        (watchdog(0) + "srun: error: Node failure on n2\n", "node-failure"),
    ],
    ids=range(11),
)
def test_what_followed_the_first_cause_is_only_mentioned(log, kind):
    (cause,) = diagnosed(log).failures
    assert cause.kind == kind
    assert "what followed from it" in cause.advice[-1]


def test_a_timeout_points_to_an_exception_long_before_it():
    advice = findings(TRACEBACK + 2000 * "working\n" + watchdog(0))["nccl-timeout"]["advice"]
    assert advice[-1] == "look first at line 2: KeyError: 'text' (rank 3)"


def test_torchruns_summary_gives_the_node():
    assert findings(ECC + ROOT_CAUSE)["gpu-fault"]["message"].endswith("(rank 3 on n7)")
    crash = findings(TRACEBACK + "errors.ChildFailedError: \n" + ROOT_CAUSE)["crash"]
    assert crash["message"] == "the job failed: KeyError: 'text' (rank 3 on n7)"


def test_an_xid_of_the_programs_own_making_does_not_blame_the_hardware():
    advice = findings("NVRM: Xid (PCI:0000:1b:00): 31, pid=7, MMU Fault\n")["gpu-fault"]["advice"]
    assert "bad memory access" in advice[0]


@pytest.mark.parametrize("job", [None, JOB])
def test_one_rank_where_eight_were_meant_is_never_cured_by_more_steps(job):
    (cause,) = diagnosed(f"{DEEPSPEED} 512 != 16 * 4 * 1\n", job).failures
    assert cause.kind == ("world-size" if job else "batch-mismatch")
    assert "--nproc_per_node" in " ".join(cause.advice)
    assert "gradient step" not in " ".join(cause.advice)


def test_a_runners_time_stamp_hides_no_bare_memory_error():
    assert kinds("2025-01-01T10:00:00.123456Z 01E MemoryError\n") == ["host-oom"]


def test_tensorflows_request_follows_from_the_tensors_shape():
    line = "OOM when allocating tensor with shape[64,16,512,512] and type half on /device:GPU:0"
    assert findings(line)["oom"]["requested_gib"] == 0.5


def test_the_trainers_tokens_a_second_are_one_devices():
    speed = findings("{'train_runtime': 9.0, 'train_tokens_per_second': 4096.0}", JOB)["speed"]
    assert (speed["tokens_per_s_per_gpu"], speed["step_s"]) == (4096, 512 * 128 / (8 * 4096))


PRINTED = [
    ("world-size", "using world size: {}, data-parallel size: 8, context-parallel size: 1", 8),
    ("world-size", "Building 2-D device mesh with ['dp_shard', 'tp'], [{}, 2]", 4),
    ("world-size", "Building device mesh with parallelism: pp=1, dp_shard={}, tp=2, ep=4", 4),
    ("world-size", "jobmatrix: world_size={}", 8),
    ("batch-mismatch", "  global_batch_size ............................... {}", 512),
    ("batch-mismatch", "[config.py:1:print]   train_batch_size ............. {}", 512),
    (
        "batch-mismatch",
        "  Total train batch size (w. parallel, distributed & accumulation) = {}",
        512,
    ),
    (
        "batch-mismatch",
        "Trainer is initialized with local batch size 8, global batch size {},",
        512,
    ),
    ("batch-mismatch", "tokens per iteration will be: {:,}", 512 * 128),
    ("batch-mismatch", "jobmatrix: step=1 global_batch={}", 512),
    ("rate-mismatch", "  lr .............................................. {}", 0.001),
    ("rate-mismatch", "DLL 2025-01-01 10:00:00.1 - PARAMETER learning_rate : {} ", 0.001),
]


@pytest.mark.parametrize(("kind", "line", "solved"), PRINTED)
def test_the_log_proves_the_batch(kind, line, solved):
    def printing(*values):
        return "".join(attempt(line.format(value) + "\n") for value in values)

    assert kinds(printing(solved), JOB, lr=0.001) == []
    for other in (type(solved)(solved / 2), solved * 2):
        assert kinds(printing(other), JOB, lr=0.001) == [kind]
        # The steps of an earlier attempt are in the checkpoint too.
        assert kinds(printing(other, solved), JOB, lr=0.001) == [kind]


def test_a_ramp_may_stay_below_the_batch_but_not_pass_it():
    ramp = megatron([1] * 3, 128) + megatron([1] * 3, 256, first=4)
    assert kinds(ramp, JOB) == kinds(ramp + megatron([1], 512, first=7), JOB) == []
    assert kinds(ramp + megatron([1], 1024, first=7), JOB) == ["batch-mismatch"]
    announced = "  rampup_batch_size ............................... ['128', '128', '9000']\n"
    assert kinds(announced + megatron([1] * 3, 128), JOB) == []


@pytest.mark.parametrize(
    ("rates", "is_solved"),
    [
        ([2, 4, 6, 8, 10, 9, 8], True),
        ([3, 6, 9, 8, 7], True),  # the peak fell between two reports
        ([1, 2, 3], True),  # still warming up
        ([9, 7, 5], True),
        ([10, 10, 10], True),
        ([4, 8, 12], False),
        ([1, 2, 3, 2, 1], False),
        ([5, 5, 5], False),
    ],
)
def test_a_scheduled_rate_is_held_to_its_peak(rates, is_solved):
    log = "".join(f"jobmatrix: step={n} lr={rate}e-4\n" for n, rate in enumerate(rates, 1))
    assert kinds(attempt(log), JOB, lr=0.001) == ([] if is_solved else ["rate-mismatch"])


@pytest.mark.parametrize(
    ("log", "status", "reason"),
    [
        (training(FALLING), "completed", ""),
        (training(FALLING[:9]), "unfinished", "its log stops, at step 9 of 20"),
        (attempt(training(FALLING[:9]), ending="exit-0"), "unfinished", "at step 9 of 20"),
        (attempt(training(FALLING[:9]), ending="cancelled"), "unfinished", "it was cancelled"),
        (attempt("", ending="time-limit next=restart"), "unfinished", "time limit"),
        (attempt(training(FALLING), ending="exit-1"), "failed", "exit status 1"),
        (training(FALLING) + watchdog(0), "failed", "timed out"),
        (training(FALLING[:9]) + TRACEBACK, "failed", "KeyError"),
        ("Slurm job 7: TIMEOUT\n", "unfinished", "time limit"),
        ("Slurm job 7: NODE_FAIL\n", "failed", "a node failed"),
        ("Slurm job 7: COMPLETED\n", "completed", ""),
        ("Local job 7: COMPLETED\n", "completed", ""),
        ("Local job 7: CANCELLED\n", "unfinished", "it was cancelled"),
        ("Kubernetes job demo-1a2b: COMPLETED\n", "completed", ""),
        ("Kubernetes job demo-1a2b: PREEMPTED\n", "unfinished", "Kubernetes preempted"),
        ("Kubernetes job demo-1a2b: FAILED\n", "failed", "FAILED"),
        (attempt(SIGKILL, ending="hang next=restart"), "failed", "the job hung"),
        (attempt(training(FALLING)) + "jobmatrix: stopped: $X is 2\n", "failed", "$X is 2"),
        (new_oom() + "jobmatrix: stopped: no restart is left\n", "failed", "no restart is left"),
        (
            attempt("", ending="cancelled") + "jobmatrix: stopped: it was cancelled\n",
            "unfinished",
            "it was cancelled",
        ),
        (attempt(TRACEBACK, ending="exit-0"), "failed", "KeyError"),
    ],
    ids=range(21),
)
def test_how_a_job_ended(log, status, reason):
    run = diagnosed(log, JOB, last_step=20)
    assert run.status == status
    assert reason in run.reason


@pytest.mark.parametrize("restart", ["Slurm", "torchrun"])
def test_a_failure_that_a_restart_overcame_is_shown_but_fails_nothing(restart):
    first, second = training(FALLING[:12]) + watchdog(0), training(FALLING[10:], first=11)
    log = attempt(first + second)
    if restart == "Slurm":
        log = attempt(first, ending="exit-1 next=restart") + attempt(second)
    run = diagnosed(log, JOB, last_step=20)
    assert (run.status, run.failures) == ("completed", ())
    assert [finding.kind for finding in run.findings] == ["nccl-timeout", "speed"]


def test_a_rate_is_read_where_a_progress_bar_counts_the_steps():
    drawn = "  5%|#   | {}/100 [00:02<00:10,  2.00s/it]\n"
    log = "".join(drawn.format(step) + hf([2], [1]) for step in range(1, 6))
    assert kinds(log, JOB, lr=1e-6) == ["rate-mismatch"]
    assert kinds(log, JOB, lr=1e-5) == []


def test_a_trainer_that_was_told_fewer_steps_has_not_finished_the_job():
    log = "Total optimization steps = 5\n" + bar(["2.00s/it"] * 5, 5) + "{'train_runtime': 1}\n"
    assert diagnosed(log, JOB, last_step=5).status == "completed"
    assert diagnosed(log, JOB, last_step=100).status == "unfinished"


def test_deepspeeds_own_step_lines():
    line = (
        "epoch=0/micro_step=8/global_step={}, RunningAvgSamplesPerSec=250.0,"
        " CurrSamplesPerSec=256.0, MemAllocated=5.0GB, MaxMemAllocated=12.5GB\n"
    )
    run = diagnosed("".join(map(line.format, range(10, 110, 10))), JOB, last_step=100)
    assert (run.status, run.step_s, run.memory.figures) == ("completed", 2, {"allocated_gib": 12.5})


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("ValueError: nan loss encountered", "nan"),
        ("torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError", "rendezvous"),
        (
            "ValueError: You set `num_nodes=1` in Lightning, but the number of nodes configured in"
            " SLURM `--nodes=4` does not match.",
            "world-size",
        ),
    ],
)
def test_the_failures_of_other_frameworks(line, kind):
    assert kinds(line + "\n") == [kind]


FRAME = 'Traceback (most recent call last):\n  File "a.py", line 9, in <module>\n    main()\n'
TRACEBACKS = {
    "any name": (FRAME + "omegaconf.MissingMandatoryValue: lr\n", "MissingMandatoryValue: lr"),
    "no message": (FRAME + "KeyboardInterrupt\n", "KeyboardInterrupt"),
    "cut short": (FRAME, "a traceback that is cut short"),
    "chained": (FRAME + "KeyError: 1\n" + 20 * FRAME + "TypeError: x\n", "KeyError: 1"),
    "a signal": (FRAME + "api.SignalException: got signal: 1\n", "got signal: 1"),
    "any prefix": (textwrap.indent(FRAME + "KeyError: 1\n", "(worker pid=7) "), "KeyError: 1"),
    "a bar is drawn again": (FRAME + "KeyError: 1\n" + bar(["2.00s/it"]), "KeyError: 1"),
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", TRACEBACKS)
def test_a_log_that_ends_in_a_traceback_has_crashed(name, line_end):
    traceback, words = TRACEBACKS[name]
    log = bar(["2.00s/it"]) + "\n" + hf([2], [1]) + traceback
    run = diagnosed(log.replace("\n", line_end))
    assert (run.status, [failure.kind for failure in run.failures]) == ("failed", ["crash"])
    assert run.reason.endswith(words)


def test_a_traceback_after_a_clean_finish_is_shown_but_fails_nothing():
    run = diagnosed(attempt(training(FALLING) + TRACEBACK), JOB, last_step=20)
    assert run.status == "completed"
    assert "KeyError" in run.earlier_failures[0].message


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (SIGKILL + "errors.ChildFailedError: \n", ["host-oom"]),
        ("srun: error: n4: task 2: Killed\n", ["host-oom"]),
        ("run.sh: line 12:  4711 Killed                  python train.py\n", ["host-oom"]),
        ("loading the data\nKilled\n", ["host-oom"]),
        (attempt("", ending="exit-137"), ["host-oom"]),
        (TIME_LIMIT + SIGKILL, ["time-limit"]),
        (attempt(SIGKILL, ending="cancelled"), []),
        (watchdog(0) + SIGKILL, ["nccl-timeout"]),
        (TRACEBACK + "srun: error: n4: task 2: Killed\n", ["crash"]),
        ("jobmatrix: stopped: the batch is wrong\n" + SIGKILL, ["crash"]),
    ],
    ids=range(10),
)
def test_sigkill_is_put_down_to_host_memory_only_if_nothing_else_explains_it(log, expected):
    assert kinds(log) == expected


def test_a_failed_save_is_shown_although_the_job_went_on():
    full = "OSError: [Errno 28] No space left on device\n"
    run = diagnosed(training(FALLING[:9]) + full + training(FALLING[9:], first=10), last_step=20)
    assert ([f.kind for f in run.earlier_failures], run.failures) == (["storage"], ())
    assert kinds(attempt(training(FALLING) + full)) == ["storage"]


def scheduled(rates):
    """The Trainer logs every 100 steps of 2,000, and then draws its bar again."""
    return "".join(
        f"{{'loss': 2.0, 'learning_rate': {rate}}}\n5%|#| {100 * n}/2000 [00:02<00:10, 1.00it/s]\n"
        for n, rate in enumerate(rates, 1)
    )


def test_a_learning_rate_that_is_stuck_at_zero():
    found = findings(scheduled([3e-5, 2e-5, 1e-5, *[0.0] * 17]))["lr-zero"]
    assert found["message"] == "the learning rate is 0 from step 400 of 2,000"
    assert kinds(scheduled([1e-5, *[0.0] * 19]).replace("\n", "\r")) == ["lr-zero"]
    assert kinds(megatron([1] * 100, lr=0)) == ["lr-zero"]


@pytest.mark.parametrize(
    "log",
    [
        scheduled([*[1e-5] * 19, 0.0]),
        scheduled([0.0, 0.0, 0.0, *[1e-5] * 17]),
        megatron([1] * 20, lr=0),
        training([2] * 100, suffix=" lr=0.0000"),
    ],
    ids=["the last step", "a slow start", "a few skipped steps", "rounded"],
)
def test_a_learning_rate_may_touch_zero(log):
    assert kinds(log) == []


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("Assertion `Loss or gradient norm is not finite. Stopping before the update.`", "nan"),
        ("input sequence length (2050) must be a multiple of 2 * the group size (4)", "layout"),
        ("RuntimeError: Timed out waiting 1800000ms for recv operation to complete", "hang"),
    ],
)
def test_messages_that_name_no_rank(line, kind):
    assert kinds(line + "\n") == [kind]


def test_megatron_bridges_gigabytes_are_decimal():
    line = (
        "memory (GB) | mem-max-allocated-gigabytes: 53.687 | mem-max-reserved-gigabytes: 64.425\n"
    )
    expected = {"allocated_gib": 50, "reserved_gib": 60}
    assert diagnosed(line).memory.figures == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("samples_per_s", "steps_per_s", "is_solved"),
    [(204.8, 0.4, True), (3.333, 0.007, True), (102.4, 0.4, False), (3.333, 0.013, False)],
)
def test_the_trainers_final_speeds_show_its_batch(samples_per_s, steps_per_s, is_solved):
    summary = (
        f"{{'train_runtime': 50.0, 'train_samples_per_second': {samples_per_s},"
        f" 'train_steps_per_second': {steps_per_s}, 'train_loss': 2.1}}\n"
    )
    assert kinds(summary, JOB, last_step=20) == ([] if is_solved else ["batch-mismatch"])


@pytest.mark.parametrize(
    "log",
    [
        "jobmatrix-progress: step=20 last_step=20\nSlurm job 7: COMPLETED\n",
        attempt("  successfully loaded checkpoint from /runs/a [ t 0, p 0 ] at iteration 20\n"),
        attempt("{'train_runtime': 0.01, 'train_loss': 0.0}\n", ending="exit-0"),
        "jobmatrix-attempt: attempt=1 step=20 time=1\n"
        "jobmatrix-attempt: attempt=1 ended=exit-0 step=20 time=9 next=finished\n",
    ],
    ids=range(4),
)
def test_a_job_that_trained_no_step_has_not_completed(log):
    run = diagnosed(log, JOB, last_step=20)
    assert (run.status, "trained no step" in run.reason) == ("unfinished", True)


def test_megatron_may_be_told_to_exit_before_its_own_last_step():
    log = megatron([1] * 20) + "[exiting program at iteration 20] datetime: 2025-01-01 10:00:00\n"
    assert diagnosed(log, JOB, last_step=20).status == "completed"
    assert diagnosed(log, JOB, last_step=40).status == "unfinished"
    assert diagnosed(megatron([1] * 20), JOB, last_step=20).status == "unfinished"


def test_a_job_that_saves_nothing_may_still_have_trained():
    line = "jobmatrix-attempt: attempt=1"
    log = f"{line} step=0 time=1\nworking\n{line} ended=exit-0 step=0 time=9 next=finished\n"
    assert diagnosed(log, JOB, last_step=20).status == "completed"
