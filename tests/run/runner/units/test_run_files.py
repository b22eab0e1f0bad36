"""The record and the claim, under crashes and races."""

import os
import re
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict

import pytest

from matrix.run.runner.claim import Holder, latest_claim, take_claim
from matrix.run.runner.record import RECORD_NAME, load_record, save_record
from matrix.run.runner.system import Refused, create_json, tell, write_json
from tests.run.runner.units.jobs import job, record


def in_a_child(action):
    if not (pid := os.fork()):
        status = 1
        with suppress(BaseException):
            status = action() or 0
        os._exit(status)
    return pid


def save_and_die(directory, run, line_number):
    """Be killed just before that line of the write is executed."""
    lines = iter(range(line_number, -1, -1))

    def trace(frame, event, _):
        if event == "line" and "runner" in frame.f_code.co_filename and not next(lines):
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    save_record(directory, run)


def test_a_kill_at_any_line_of_a_write_leaves_a_record_that_opens(tmp_path):
    old, new, survivors = record((job(), 2)), record((job(), 4)), []
    for line_number in range(1000):
        directory = tmp_path / str(line_number) / "run"
        save_record(directory, old)
        directory.mkdir()
        (directory / "checkpoint").touch()  # so that this write also moves the record
        pid = in_a_child(lambda d=directory, n=line_number: save_and_die(d, new, n))
        has_survived = os.waitpid(pid, 0)[1] == 0
        survivors.append(load_record(directory))
        if has_survived:
            break
    assert len(survivors) > 20
    assert survivors == [old] * survivors.count(old) + [new] * survivors.count(new)
    assert (survivors[0], survivors[-1]) == (old, new)


def test_a_record_of_a_later_version_is_refused(tmp_path):
    (tmp_path / RECORD_NAME).write_text('{"version": 2, "new": 1}')
    with pytest.raises(Refused, match="newer jobmatrix"):
        load_record(tmp_path)


def test_of_many_that_create_one_file_exactly_one_wins(tmp_path):
    pids = [in_a_child(lambda: int(create_json(tmp_path / "a", 1)) * 7) for _ in range(8)]
    assert sorted(os.WEXITSTATUS(os.waitpid(pid, 0)[1]) for pid in pids) == [0] * 7 + [7]


def test_a_dead_job_s_claim_blocks_no_one(tmp_path):
    first = take_claim(tmp_path / "run", Holder("a", "local", socket.gethostname(), "1"))
    second = take_claim(tmp_path / "run", Holder("b", "local", socket.gethostname(), "2"))
    assert (first.renew(), second.renew()) == (False, True)


def test_a_holder_that_no_back_end_knows_lives_while_it_renews_its_claim(tmp_path):
    claim = take_claim(tmp_path / "run", Holder("a", "local", "another machine", "1"))
    assert latest_claim(tmp_path / "run").is_held() is None
    os.utime(claim.path, (0, time.time() - 600))
    assert latest_claim(tmp_path / "run").is_held() is False
    claim.renew()
    assert latest_claim(tmp_path / "run").is_held() is None
    claim.release()
    assert latest_claim(tmp_path / "run").is_held() is False


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data["phases"][0].update(saved_step="2"), "saved_step of phases[0] cannot"),
        (lambda data: data["phases"][0].update(trains={"lr": 1}), "trains of phases[0] cannot"),
        (lambda data: data["phases"][0].update(finished="no"), "finished of phases[0] cannot"),
        (lambda data: data["phases"][0].update(last_step=10**400), "last_step of phases[0] cannot"),
        (lambda data: data["phases"][0].pop("name"), "phases[0] lacks name"),
        (lambda data: data.update(attempts=[None]), "attempts[0] is not an object"),
        (lambda data: data.update(attempts={}), "attempts of the record cannot be {}"),
        (lambda data: data.update(atempts=[]), "the record has the unknown key 'atempts'"),
    ],
)
def test_a_damaged_record_is_refused_with_the_value_at_fault(tmp_path, damage, cause):
    data = asdict(record((job(), 2)))
    damage(data)
    write_json(tmp_path / RECORD_NAME, data)
    with pytest.raises(Refused, match=re.escape(f"is damaged ({cause}")):
        load_record(tmp_path)


@pytest.mark.parametrize("text", ["", "null", "[" * 100_000], ids=["empty", "null", "nested"])
def test_a_file_that_holds_no_record_does_not_pass_for_a_missing_one(tmp_path, text):
    (tmp_path / RECORD_NAME).write_text(text)
    with pytest.raises(Refused, match="is damaged"):
        load_record(tmp_path)


def test_text_from_a_record_cannot_command_the_terminal(capsys):
    tell("lr was \x1b[2J\ud800,\nand is é")
    assert capsys.readouterr().err == "lr was \\x1b[2J\\ud800,\nand is é\n"
