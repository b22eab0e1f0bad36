from dataclasses import replace
from itertools import product

import pytest

from matrix.run.logs.error_formats import PYTORCH
from matrix.run.logs.log import Finding
from matrix.run.logs.oom import explain_oom
from tests.plan.measurements.helpers import key
from tests.run.logs.samples import findings, new_oom, old_oom, tensorflow_oom


def figures(found, *names):
    return [found[f"{name}_gib"] for name in names]


def test_the_newer_wording_gives_reserved_as_allocated_plus_unallocated():
    oom = findings("starting\n\n" + new_oom())["oom"]
    assert figures(oom, "requested", "capacity", "allocated", "reserved") == [2, 79.15, 76.5, 77]
    assert (oom["line"], oom["cause"]) == (3, "too-big")


@pytest.mark.parametrize(
    "change",
    [
        ("CUDA", "HIP"),
        ("capacity", "capacty"),
        ("by PyTorch, and", "by PyTorch, with 9.00 MiB allocated in private pools, and"),
        ("Including", "Process 17 has 10.00 MiB memory in use. Including"),
    ],
)
def test_variants_of_the_newer_wording(change):
    assert findings(new_oom().replace(*change)) == findings(new_oom())


def test_the_oldest_wording_counts_cached_apart_from_allocated():
    line = old_oom("1.00 GiB", "16.00 GiB", "14.00 GiB", "0 bytes", "512.00 MiB")
    oom = findings(line.replace("reserved in total by PyTorch", "cached"))["oom"]
    assert figures(oom, "reserved", "free") == [14.5, 0]


def test_memory_held_outside_the_process():
    # GPT-2 355M on a TITAN V: 8.10 GiB reserved and 12 MiB free, of 11.78 GiB.
    oom = findings(old_oom("128.00 MiB", "11.78 GiB", "7.90 GiB", "12.00 MiB", "8.10 GiB"))["oom"]
    assert oom["cause"] == "outside"
    assert oom["outside_gib"] == pytest.approx(3.67, abs=0.01)
    assert "3.67 GiB was held outside" in oom["advice"][1]


def test_a_context_is_not_blamed():
    oom = findings(old_oom("128.00 MiB", "11.78 GiB", "10.10 GiB", "12.00 MiB", "10.20 GiB"))["oom"]
    assert oom["cause"] == "too-big"


@pytest.mark.parametrize("free", ["1.20 GiB", "garbled"])
def test_a_process_smaller_than_its_reserve_is_no_sign_of_another(free):
    assert findings(new_oom(free=free, process="7.95 GiB"))["oom"]["cause"] == "too-big"


def test_missing_or_contradictory_figures_blame_only_what_they_show():
    # Ranks write over each other's lines, so any figure may be lost or belong to another.
    names = ("requested", "capacity", "allocated", "reserved", "free", "process", "allowed")
    for values in product((None, 0.0, 2.0, 80.0), repeat=len(names)):
        known = {f"{n}_gib": gib for n, gib in zip(names, values, strict=True) if gib is not None}
        oom = explain_oom(Finding("oom", 1, PYTORCH, known), None, None)
        if oom.cause == "outside":
            assert oom.figures["outside_gib"] > 0, known


def test_fragmentation():
    oom = findings(new_oom(allocated="55.00 GiB", unallocated="22.00 GiB"))["oom"]
    assert oom["cause"] == "fragmentation"
    assert "expandable_segments" in " ".join(oom["advice"])


def test_waste_is_not_blamed_for_a_request_that_would_fail_without_it():
    line = new_oom(requested="40.00 GiB", allocated="55.00 GiB", unallocated="22.00 GiB")
    assert findings(line)["oom"]["cause"] == "too-big"


def test_a_process_held_to_a_fraction_of_the_gpu():
    line = new_oom("2.00 GiB", "39.00 GiB", "40.15 GiB", "39.00 GiB", extra="39.57 GiB allowed; ")
    assert findings(line)["oom"]["cause"] == "capped"


def test_advice_keeps_the_global_batch():
    job = key(micro_batch=16, gradient_steps=3, nodes=2)
    advice = findings(new_oom(), job)["oom"]["advice"][2]
    assert advice.endswith("from 16 to 12; with 4 gradient steps the global batch stays 768")
    assert "1 already" in findings(new_oom(), key(micro_batch=1))["oom"]["advice"][2]


def test_a_gpu_that_is_not_the_specs_is_pointed_out():
    assert "has 15.78 GiB, this GPU 79.15" in findings(new_oom(), key())["oom"]["advice"][3]
    assert len(findings(new_oom(), key(memory_mib=81559))["oom"]["advice"]) == 3


def test_many_ranks_give_one_finding_and_the_one_with_figures_wins():
    log = "RuntimeError: CUDA error: out of memory\n" + 8 * new_oom()
    assert [(found["kind"], found["line"]) for found in findings(log).values()] == [("oom", 2)]


def test_two_ranks_on_one_line_are_not_mixed():
    assert findings(new_oom().strip() + new_oom(allocated="1.00 GiB")) == findings(new_oom())


def test_tensorflow():
    oom = findings(tensorflow_oom())["oom"]
    expected = [88 / 1024, 10.07, 10.05]
    assert figures(oom, "requested", "capacity", "allocated") == pytest.approx(expected, rel=1e-3)
    assert oom["cause"] == "too-big"
    assert "[512, 1408, 2, 16]" in oom["message"]
    assert findings(tensorflow_oom(in_use=6 * 2**30))["oom"]["cause"] == "fragmentation"


@pytest.mark.parametrize("allocator", ["mklcpu", "cpu", "gpu_host_bfc"])
def test_tensorflows_host_allocators_are_not_the_gpu(allocator):
    assert list(findings(tensorflow_oom(allocator))) == ["host-oom"]


@pytest.mark.parametrize(
    ("line", "source"),
    [
        (
            "F0419 syncedmem.cpp:71] Check failed: error == cudaSuccess (2 vs. 0)  out of memory",
            "Caffe",
        ),
        ("error: 'hipErrorMemoryAllocation'(1002) at src/caffe/syncedmem.cpp:56", "hipCaffe"),
        ("RuntimeError: HIP error: out of memory", "PyTorch"),
        ("RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58", "PyTorch"),
        ("torch.cuda.OutOfMemoryError: CUDA out of memory.", "PyTorch"),
        ("NCCL WARN Cuda failure 2 'out of memory'", "NCCL"),
    ],
)
def test_errors_without_figures(line, source):
    (found,) = findings(line).values()
    assert (found["kind"], found["source"], found["cause"]) == ("oom", source, None)
    assert ("batch_size is per GPU" in found["advice"][0]) == ("Caffe" in source)


@pytest.mark.parametrize(
    ("line", "requested_gib"),
    [
        ("torch.OutOfMemoryError: Allocation on device ", None),
        ("torch.cuda.OutOfMemoryError: Allocation on device 0 would exceed allowed memory.", None),
        ("RuntimeError: Triton Error [CUDA]: out of memory", None),
        ("  (0) Resource exhausted: failed to allocate memory", None),
        (
            "ResourceExhaustedError: {{function_node a/device:GPU:0}} failed to allocate memory",
            None,
        ),
        ("ResourceExhaustedError: Out of memory while trying to allocate 2147483648 bytes.", 2),
        ("  (0) RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1.50GiB.", 1.5),
    ],
)
def test_other_allocators_and_compilers(line, requested_gib):
    (found,) = findings(line).values()
    assert (found["kind"], found.get("requested_gib")) == ("oom", requested_gib)


def test_a_status_that_is_not_a_gpus_failure():
    status = "ResourceExhaustedError: failed to allocate memory"
    assert list(findings(tensorflow_oom("mklcpu") + status)) == ["host-oom"]
    assert list(findings(status.replace(": ", ": {{a/device:CPU:0}} "))) == ["host-oom"]
    skipped = (
        "W picker.cc:1] skipped: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9B"
    )
    assert findings(skipped) == {}


def test_a_small_request_is_shown_in_kib():
    log = tensorflow_oom().replace("88.00MiB", "1.0KiB")
    assert "asking for 1 KiB" in findings(log)["oom"]["message"]


@pytest.mark.parametrize(
    ("micro_batch", "advice"), [(2, "2 already, the least that xlnet"), (8, "cannot split")]
)
def test_advice_is_something_that_the_trainer_can_do(micro_batch, advice):
    job = replace(key(micro_batch=micro_batch, gradient_steps=1), trainer="xlnet")
    assert advice in findings(tensorflow_oom(), job)["oom"]["advice"][-1]
