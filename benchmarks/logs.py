"""Time and peak memory of `jobmatrix diagnose` on very large logs, each as a whole process.

Run: python -m benchmarks.logs [--scale 0.1]

Every log ends with an out-of-memory error, which must be found. Exits with 1 above 100 MB.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

MOST_MB = 100
ERROR = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total"
    " capacity of 79.15 GiB of which 1.20 GiB is free.\n"
)
NOISE = "\x1b[0;32m12: node017:4711:4802 [3] NCCL INFO Channel 07/0 : 3[3] -> 4[4] via P2P\x1b[0m\n"


def steps(noise_lines: int) -> Iterator[str]:
    for step in count(1):
        yield (
            f" [2025-01-01 10:00:00] iteration {step:8d}/ 9000000 |"
            f" consumed samples: {step * 512:12d}"
            f" | elapsed time per iteration (ms): {1200 + step % 97:.1f} | learning rate: 1.0E-04"
            f" | global batch size:   512 | lm loss: 2.345678E+00 | grad norm: 0.512 |\n"
            + NOISE
            * noise_lines
        )


def one_line(text: str) -> Iterator[str]:
    while True:
        yield text * 1000


CASES = (
    ("1 GB, a step every 100 lines", "job.log", 10**9, lambda: steps(99)),
    ("the same, gzipped", "job.log.gz", 10**9, lambda: steps(99)),
    ("1 GB, a step on every line", "job.log", 10**9, lambda: steps(0)),
    ("one 100 MB line of digits", "job.log", 10**8, lambda: one_line("1234567890")),
    (
        "one 100 MB line of known phrases",
        "job.log",
        10**8,
        lambda: one_line(ERROR[23:62] + " step: 1 tps: | 1/2 %| "),
    ),
)


def write_log(path: Path, size: int, pieces: Iterator[str]) -> None:
    with (
        gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file
    ):
        while size > 0:
            size -= file.write(next(pieces).encode())
        file.write(b" " * 5000 + ERROR.encode())


def measure(path: Path) -> tuple[float, float]:
    """Seconds, and peak resident memory in MB."""
    command = [sys.executable, "-m", "matrix", "diagnose", str(path), "--format", "json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        findings = json.load(process.stdout)["findings"]
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    if not any(finding.get("capacity_gib") == 79.15 for finding in findings):
        sys.exit(f"the error at the end of {path.name} was not found")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="shrink every log by this factor")
    scale = parser.parse_args().scale
    print("| Log | Seconds | Peak MB |\n|---|---|---|")
    peaks = []
    for title, name, size, pieces in CASES:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, name)
            write_log(path, int(size * scale), pieces())
            seconds, peak_mb = measure(path)
        peaks.append(peak_mb)
        print(f"| {title} | {seconds:.1f} | {peak_mb:.0f} |", flush=True)
    return int(max(peaks) >= MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
