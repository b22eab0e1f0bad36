import pytest

from tests.run.logs.samples import DEEPSPEED, TIME_LIMIT, findings, new_oom


@pytest.mark.parametrize(
    "line",
    [
        "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=9.batch.",
        "slurmstepd: error: Detected 2 oom_kill events in StepId=9.0.",
        "srun: error: n4: task 0: Out Of Memory",
        "slurmstepd: error: StepId=9.0 exceeded memory limit (9 > 8), being killed",
        "[77.1] Memory cgroup out of memory: Killed process 41 (python)",
        "RuntimeError: DataLoader worker (pid 98) is killed by signal: Killed.",
        "OSError: [Errno 12] Cannot allocate memory",
        "[rank1]: MemoryError",
        "MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.00 GiB for an array",
        "  what():  std::bad_alloc",
        "F0101 syncedmem.hpp:33] Check failed: *ptr host allocation of size 1582970 failed",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 1024 bytes.",
    ],
)
def test_the_host_is_told_from_the_gpu(line):
    assert list(findings(line + "\n")) == ["host-oom"]


@pytest.mark.parametrize(
    ("line", "source"),
    [(TIME_LIMIT, "Slurm"), ("ERROR: Job failed: execution took longer than 1h0m0s", "GitLab")],
)
def test_time_limits(line, source):
    assert findings(line)["time-limit"]["source"] == source


@pytest.mark.parametrize(
    "line",
    [
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T10:00:00 ***",
        '    if "CUDA out of memory" in str(error):',
        "    except MemoryError:",
        "    except torch.OutOfMemoryError:",
        "Lower the batch if you run out of memory.",
        "W Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.51GiB. The caller"
        " indicates that this is not a failure, but may mean that there could be gains.",
        "UserWarning: Plan failed with an OutOfMemoryError: " + new_oom().partition("Error: ")[2],
        "Check failed: error == cudaSuccess (29 vs. 0)  driver shutting down",
        "Limit:   1000\nInUse:   900",
        '    print(f"jobmatrix: step={step} step_s={seconds}")',
    ],
)
def test_no_false_alarm(line):
    assert findings(line + "\n") == {}


@pytest.mark.parametrize("gap", [" ", ""])
def test_deepspeeds_assertion(gap):
    found = findings(f"{DEEPSPEED}{gap}1152 != 8 * 16 * 6")["batch-mismatch"]
    assert [found[k] for k in ("global_batch", "micro_batch", "gradient_steps")] == [1152, 8, 16]
    assert found["message"].endswith("x dp 6 is 768")
    assert found["advice"] == ["micro batch 8 with 24 gradient steps gives 1,152"]


@pytest.mark.parametrize(
    ("figures", "advice"),
    [
        ((96, 5, 8), ["micro batch 4 with 3 gradient steps gives 96"]),
        ((256, 4, 24), ["no micro batch helps, as dp 24 does not divide it; dp 16 or 32 does"]),
        ((256, 0, 0), []),
    ],
)
def test_megatrons_assertion(figures, advice):
    line = "global batch size ({}) is not divisible by micro batch size ({}) times data parallel size ({})"  # noqa: E501
    assert findings(line.format(*figures))["batch-mismatch"]["advice"] == advice
