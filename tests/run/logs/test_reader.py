import gzip
import json
import random
import tracemalloc

import pytest

from matrix.run.logs import reader
from matrix.run.logs.reader import BLOCK_BYTES
from tests.run.logs import samples
from tests.run.logs.samples import findings, new_oom, read

LOG = (
    samples.megatron([9, 2, 2, 2])
    + samples.megatron_memory(0, 1024, 2048)
    + new_oom()
    + samples.TIME_LIMIT
)


def prefixed(prefix):
    return "".join(prefix + line for line in LOG.splitlines(True)).encode()


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(LOG.encode()),
        gzip.compress(LOG[:200].encode()) + gzip.compress(LOG[200:].encode()),
        LOG.encode("utf-16"),
        LOG.encode("utf-8-sig"),
        LOG.replace("\n", "\r\n").encode(),
        LOG.replace(" out", " \x1b[1;31mout").replace("GiB", "\x1b[0mGiB").encode(),
        LOG.encode().replace(b"\n", b"\xff\xc3\x00\n"),
        prefixed("12: [default3]:"),
        prefixed("2025-01-01T10:00:00.123456Z 01E "),
        prefixed("\x1b[0Ksection_start:1:step_script\r\x1b[0K"),
    ],
    ids=range(10),
)
def test_however_it_was_saved(saved):
    assert len(findings(LOG)) == 4
    assert findings(saved) == findings(LOG)


def checksum(data):
    return read(data).checksum


def test_compressing_a_log_keeps_its_checksum():
    assert checksum(gzip.compress(LOG.encode())) == checksum(LOG) != checksum(LOG + "\n")


def test_a_cut_archive_is_read_up_to_the_cut():
    log = read(gzip.compress((LOG + random.Random(0).randbytes(9000).hex()).encode())[:-3000])
    assert "oom" in log.attempt.failures
    assert log.cut_short


def test_where_a_block_ends_makes_no_difference(monkeypatch):
    expected = findings(LOG)
    for block_bytes in range(400, 1200, 37):
        monkeypatch.setattr(reader, "BLOCK_BYTES", block_bytes)
        assert findings(LOG) == expected


@pytest.mark.parametrize("offset", [-300, -150, -1, 0, 1, 150])
def test_a_message_is_found_anywhere_in_a_huge_line(offset):
    log = "first\n" + "x" * (2 * BLOCK_BYTES + offset) + new_oom().strip() + " y" * BLOCK_BYTES
    assert findings(log) == findings("first\n" + new_oom())


def test_a_huge_line_is_never_held_whole():
    data = b"x" * (40 * BLOCK_BYTES)
    tracemalloc.start()
    read(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * BLOCK_BYTES


CORPUS = [
    LOG,
    samples.old_oom("2.00 GiB", "11.78 GiB", "7.90 GiB", "12.00 MiB", "8.10 GiB"),
    samples.tensorflow_oom(),
    samples.nanogpt([3, 1, 1]),
    samples.torchtitan([5, 6000, 6000]),
    samples.bar(["2.00it/s"] * 5) + samples.HF_LOSS + samples.HF_SUMMARY,
    samples.own([1, 2, 3], " reserved_gib=3 samples_per_s=5"),
    samples.DEEPSPEED + " 1152 != 8 * 16 * 6\n",
]
DAMAGE = [
    b"",
    b"0",
    b"0.0",
    b"9" * 12,
    b"9" * 5000,
    b"e99",
    b"-",
    b",",
    b".",
    b"\r",
    b"\n",
    b"\xff",
]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_log_gives_finite_figures_and_no_traceback(seed):
    rng = random.Random(seed)
    for _ in range(300):
        log = bytearray("".join(rng.sample(CORPUS, 2)).encode())
        digits = [index for index, byte in enumerate(log) if chr(byte) in "0123456789"]
        for index in sorted(rng.sample(digits, 8), reverse=True):
            log[index : index + rng.randrange(6)] = rng.choice(DAMAGE)
        found = findings(bytes(log))
        json.dumps(found, allow_nan=False)
        assert found.get("speed", {}).get("step_s", 1) > 0


def test_a_log_that_was_truncated_under_its_writer():
    assert findings(bytes(4096) + new_oom().encode()) == findings(new_oom())
