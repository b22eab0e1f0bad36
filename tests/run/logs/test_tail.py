import math

import pytest

from matrix.api import solve
from matrix.cli.submit import runner_jobs
from matrix.plan.spec.load import load_spec
from matrix.plan.spec.selection import select
from matrix.run.logs.tail import Tail, read_tail
from tests.run.logs.samples import HF_LOSS, bar, megatron, torchtitan, training


@pytest.mark.parametrize(
    ("text", "tail"),
    [
        (training([9] * 900, 7) + training([2.5] * 900, 3, first=901), Tail(1800, None, 2.5, 3)),
        (megatron([2] * 90, rest=" lm loss: 3.5E+00 |"), Tail(90, 1000, 3.5, 2)),
        (torchtitan([4096] * 30), Tail(30, None, 8.1234, None)),
        (bar(["2.00s/it"] * 8) + HF_LOSS + bar(["2.00s/it"] * 9), Tail(9, 100, 2.5, 2)),
        (training([4, 3], 5) + "evaluating\n" * 9000, Tail(2, None, 3, 5)),
        (training([4] * 12, 5) + "jobmatrix: step=1", Tail(12, None, 4, 5)),
        ("", Tail()),
    ],
    ids=["own", "megatron", "torchtitan", "hf", "far back", "half written", "empty"],
)
def test_the_latest_figures(tmp_path, text, tail):
    (tmp_path / "log").write_text(text, encoding="utf-8")
    assert read_tail(tmp_path / "log") == tail


def test_only_the_end_of_a_huge_log_is_read(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.seek(2**36)  # a sparse file, which would take minutes to read
        file.write(b"\n" + training([4, 3, "nan"]).encode())
    tail = read_tail(tmp_path / "log")
    assert (tail.step, math.isnan(tail.loss)) == (3, True)


def test_an_earlier_attempts_steps_are_not_read(tmp_path):
    earlier = training([4] * 90, 5)
    (tmp_path / "log").write_text(earlier + "loading the checkpoint\n")
    assert read_tail(tmp_path / "log", first_byte=len(earlier)) == Tail()


def test_the_job_line_turns_a_throughput_into_a_step_time(tmp_path):
    solution = solve(select(load_spec("llama3-8b"), nodes=[1]))
    job, line = solution[0], runner_jobs(solution)[0].line()
    (tmp_path / "log").write_text(f"{line}\n" + torchtitan([4096] * 300))
    tokens_per_gpu = job.global_batch * job.seq_len / job.gpus
    assert read_tail(tmp_path / "log").step_s == pytest.approx(tokens_per_gpu / 4096)
