"""Failures that people reported, rebuilt with the programs' wordings and figures of our own.

Each is named after its GitHub thread. The expected findings are model-labelled.
"""

import textwrap

import pytest

from tests.run.logs.samples import DEEPSPEED, findings, megatron, nanogpt, old_oom, watchdog

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
INVALID_USAGE = "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, invalid usage\n"
BARRIER = (
    "RuntimeError: Timed out initializing process group in store based barrier on rank: 5, for key:"
    " store_based_barrier_key:1 (world_size={}, worker_count={}, timeout=0:30:00)\n"
)
BAD_NORM = "found NaN in local grad norm"

# The log, then the kind, some fields of its finding, and words of its message or advice.
REPORTS = {
    "pytorch/pytorch#113128": (
        "[default1]:[rank9]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:1] [PG 0 (default_pg) Rank 9]"
        " Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC"
        " error encountered\n" + watchdog(2),
        ("gpu-fault", {"rank": 9}, "the hardware is at fault"),
    ),
    "NVIDIA/NVSentinel#155": (
        "Jan  1 10:00:00 gpu17 kernel: NVRM: Xid (PCI:0000:1b:00): 79,"
        " GPU has fallen off the bus\n",
        ("gpu-fault", {"xid": 79, "node": "gpu17"}, "--exclude=gpu17"),
    ),
    "rwth-i6/returnn#1486": (
        "Unable to determine the device handle for GPU0000:1b:00.0: Unknown Error\n",
        ("gpu-fault", {}, "report the node"),
    ),
    "huggingface/accelerate#2246": (
        "gpu17:501:902 [0] init.cc:1 NCCL WARN Duplicate GPU detected : rank 2 and rank 0 both on"
        " CUDA device 1b000\ngpu17:501:902 [0] NCCL INFO init.cc:2 -> 5\n" + INVALID_USAGE,
        ("world-size", {"rank": 2, "other_rank": 0, "node": "gpu17"}, "took the same GPU"),
    ),
    "horovod/horovod#3929": (
        "[1,3]<stdout>:gpu-17:501:902 [0] init.cc:1 NCCL WARN Duplicate GPU detected : rank 3 and\n"
        "[1,3]<stdout>:rank 1 both on CUDA device 1b000\n",
        ("world-size", {"rank": 3, "other_rank": 1, "node": "gpu-17"}, "took the same GPU"),
    ),
    "facebookresearch/metaseq#52": (
        TRACEBACK + BARRIER.format(64, 56),
        ("world-size", {"started": 56, "expected": 64}, "56 ranks joined where 64 were expected"),
    ),
    "tczhangzhi/pytorch-distributed#18": (
        TRACEBACK + BARRIER.format(4, 8),
        ("world-size", {"started": 8, "expected": 4}, "8 ranks joined where 4 were expected"),
    ),
    "nebius/soperator#854": (
        watchdog(0) + "salloc: error: Node failure on worker-7\n",
        ("node-failure", {"node": "worker-7"}, "the job is not at fault"),
    ),
    "vllm-project/vllm#6042": (
        "(RayWorkerWrapper pid=77) " + watchdog(6) + "(RayWorkerWrapper pid=77) [rank6]:[E a.cpp:1]"
        " [Rank 6] Some NCCL operations have failed or timed out.\n",
        ("nccl-timeout", {"rank": 6, "timeout_ms": 600_000}, "ALLREDUCE"),
    ),
    "huggingface/transformers#26724": (
        watchdog(4, "NumelIn=1, NumelOut=8, ") + "gpu17:5:6 [2] NCCL INFO Abort COMPLETE\n",
        ("nccl-timeout", {"rank": 4}, "after 600 s"),
    ),
    "NVIDIA-NeMo/Speech#14348": (
        "[default5]:[rank5]: RuntimeError: Rank 5, node gpu-17, device 5, iteration -1: Unexpected"
        f" result nan (message='{BAD_NORM} for bucket #0 in backward pass')\n",
        ("nan", {"rank": 5, "node": "gpu-17"}, "grad norm"),
    ),
    "alibaba/Pai-Megatron-Patch#60": (
        f"{TRACEBACK}AssertionError: Rank 6: {BAD_NORM} in backwards pass."
        " Device: 6, node: gpu17\n",
        ("nan", {"rank": 6, "node": "gpu17"}, "lower rate"),
    ),
    "hiyouga/LlamaFactory#251": (
        f"{TRACEBACK}    raise Exception(\nException: Current loss scale already at minimum -"
        " cannot decrease scale anymore. Exiting run.\n[launch.py:1] Killing subprocess 77\n",
        ("nan", {"source": "DeepSpeed"}, "use bf16"),
    ),
    "karpathy/nanoGPT#215": (
        nanogpt([1] * 9) + "".join(f"iter {n}: loss nan, time 990.00ms\n" for n in range(9, 14)),
        ("nan", {"step": 9}, "the loss is NaN"),
    ),
    "OpenNMT/OpenNMT-tf#744": (
        f"{TRACEBACK}RuntimeError: Model diverged with loss = NaN.\n",
        ("nan", {"source": "TensorFlow"}, "lower rate"),
    ),
    "modelscope/ms-swift#8219": (
        "ValueError: num_query_groups (4) must be a multiple of tensor_model_parallel_size (8).\n",
        ("layout", {"kv_heads": 4}, "tensor_model_parallel_size (8)"),
    ),
    "modelscope/ms-swift#5737": (
        "[rank3]:     assert num_layers % args.pipeline_size == 0, \\\n[rank3]: AssertionError:"
        " Number of layers should be divisible by the pipeline-model-parallel size\n",
        ("layout", {"rank": 3}, "Number of layers"),
    ),
    "NVIDIA-NeMo/Speech#14838": (
        "1: RuntimeError: decoder world_size (8) is not divisible by"
        " expert_tensor_model_pipeline_parallel size (16)\n",
        ("layout", {"world_size": 8}, "size (16)"),
    ),
    "pytorch/torchtitan#27": (
        "AssertionError: Invalid parallel dims: dp(1) * sp(4) * pp(3) != WORLD_SIZE16\n",
        ("layout", {"world_size": 16, "source": "torchtitan"}, "pp(3)"),
    ),
    "bigcode-project/starcoder#41": (
        f"+ torchrun --nproc_per_node=8 a.py\n{TRACEBACK}{DEEPSPEED} 128 != 2 * 8 * 1\n",
        ("world-size", {"started": 1, "meant": 8}, "Leave the batch as it is"),
    ),
    "bigcode-project/starcoder#77": (
        f"{DEEPSPEED} 96 != 4 * 8 * 2\n",
        ("batch-mismatch", {"global_batch": 96, "dp": 2}, "12 gradient steps"),
    ),
    "epfLLM/Megatron-LLM#33": (
        megatron([2] * 9, rest=" lm loss: 2.0E+00 | loss scale: 1.0 | grad norm: 0.5 |")
        + megatron([2] * 4, first=10, rest=" loss scale: 1.0 | grad norm: nan |"),
        ("nan", {"step": 10}, "the gradient norm is NaN"),
    ),
    "EveryVoiceTTS/EveryVoice#183": (
        "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2025-01-01T10:00:00 ***\n"
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T10:00:00"
        " DUE TO PREEMPTION ***\n",
        ("preempted", {}, "slurm.restarts"),
    ),
}


def failures(log):
    return [found for kind, found in findings(log).items() if kind not in ("speed", "memory")]


@pytest.mark.parametrize("thread", REPORTS)
def test_the_first_cause_is_named_with_its_place_and_cure(thread):
    log, (kind, fields, words) = REPORTS[thread]
    (found,) = failures(log)
    assert (found["kind"], {name: found.get(name) for name in fields}) == (kind, fields)
    assert words in " ".join([found["message"], *found["advice"]])


MESSAGES = {
    "oom": old_oom("16.00 MiB", "11.78 GiB", "8.08 GiB", "12.19 MiB", "8.10 GiB"),
    "batch": f"{DEEPSPEED} 96 != 4 * 8 * 2",
    "nccl": watchdog(6),
    "barrier": BARRIER.format(64, 56),
    "preempted": REPORTS["EveryVoiceTTS/EveryVoice#183"][0].splitlines()[1],
    "ecc": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "layout": "RuntimeError: world_size (8) is not divisible by 16",
}
STAMP = "2025-01-01T10:00:00.123456Z 01E "
PASTINGS = {
    "wrapped": lambda text, width: textwrap.fill(text, width),
    "boxed": lambda text, width: "\n".join(
        f"│ {line:{width}} │" for line in textwrap.wrap(text, width)
    ),
    "stamped": lambda text, width: textwrap.indent(textwrap.fill(text, width), STAMP),
    "labelled": lambda text, width: textwrap.indent(textwrap.fill(text, width), "12: "),
    "spaced": lambda text, _: text.replace(" ", "\xa0 "),
    "cut inside words": lambda text, width: "\n".join(
        text[start : start + width] for start in range(0, len(text), width)
    ),
}


@pytest.mark.parametrize("pasting", PASTINGS)
@pytest.mark.parametrize("name", MESSAGES)
def test_a_pasted_message_reads_as_the_clean_one(name, pasting):
    def figures(text):
        (found,) = failures(text + "\n")
        return {key: found[key] for key in found.keys() - {"line", "rank", "message", "advice"}}

    for width in range(40, 121, 3):
        assert figures(PASTINGS[pasting](MESSAGES[name], width)) == figures(MESSAGES[name]), width
