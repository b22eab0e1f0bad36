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
        ("nan", {"rank": 6, "node": "gpu17"}, "lower learning rate"),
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
        ("nan", {"source": "TensorFlow"}, "lower learning rate"),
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
    "NVIDIA/nccl#1814": (
        "gpu17:5:6 [1] ib_plugin.c:1 NCCL WARN NET/IB : Got completion from peer 192.0.2.4<4100>"
        " with status=12 opcode=0 len=0 vendor err 129 (Recv)\n",
        ("network", {"node": "gpu17", "peer": "192.0.2.4"}, "ibstat"),
    ),
    "NVIDIA/nccl-tests#206": (
        "gpu17:5:6 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_reg_mr_iova2 failed with error"
        " Cannot allocate memory\n",
        ("network", {"node": "gpu17"}, "ulimit -l"),
    ),
    "NVIDIA/nccl#799": (
        "gpu17:5:6 [3] NCCL INFO NET/IB : Using [0]mlx5_1:1/RoCE\ngpu17:5:7 [3] misc/ibvwrap.cc:1"
        " NCCL WARN Call to ibv_modify_qp failed with error No such device\n",
        ("network", {"line": 2}, "NCCL_IB_GID_INDEX"),
    ),
    "sgl-project/sglang#3820": (
        "gpu17:5:5 [6] misc/socket.cc:1 NCCL WARN socketPollConnect: Connect to 192.0.2.4<4100>"
        f" returned 113(No route to host)\n{TRACEBACK}RuntimeError: NCCL error: system error\n",
        ("network", {"peer": "192.0.2.4"}, "NCCL_SOCKET_IFNAME"),
    ),
    "rwth-i6/returnn#1829": (
        f"{TRACEBACK}RuntimeError: [enforce fail at a.cc:1] . PytorchStreamWriter failed writing"
        f" file data/7: file write failed\n\n{TRACEBACK}RuntimeError: [enforce fail at a.cc:2] ."
        " unexpected pos 640 vs 532\n",
        ("storage", {"line": 3}, "quota"),
    ),
    "open-mmlab/mmdetection#12069": (
        f"Saving checkpoint at 3 epochs\n{TRACEBACK}OSError: [Errno 122] Disk quota exceeded\n",
        ("storage", {}, "df -i"),
    ),
    "hiyouga/LlamaFactory#5155": (
        f"{TRACEBACK}safetensors_rust.SafetensorError: Error while serializing: IoError(Os {{ code:"
        ' 28, kind: StorageFull, message: "No space left on device" })\n',
        ("storage", {}, "keep fewer checkpoints"),
    ),
    "pytorch/pytorch#108861": (
        f"{TRACEBACK}RuntimeError: DataLoader worker (pid 77) is killed by signal: Bus error. It is"
        " possible that dataloader's workers are out of shared memory.\n",
        ("shared-memory", {}, "--shm-size"),
    ),
    "NVIDIA/nccl#342": (
        "include/shm.h:1 NCCL WARN Call to posix_fallocate failed: No space left on device\n"
        "include/shm.h:2 NCCL WARN Error while creating shared memory segment nccl-shm-recv-1\n",
        ("shared-memory", {"line": 1}, "--shm-size"),
    ),
    "pytorch/ci-infra#490": (
        "gpu17:5:6 [0] misc/shmutils.cc:1 NCCL WARN Error: failed to extend /dev/shm/nccl-a to 4096"
        " bytes, error: No space left on device (28)\n",
        ("shared-memory", {"node": "gpu17"}, "emptyDir"),
    ),
    "pytorch/pytorch#79388": (
        f"{TRACEBACK}TimeoutError: The client socket has timed out after 90s while trying to"
        " connect to (gpu01, 29400).\nsrun: error: gpu17: task 1: Exited with exit code 1\n",
        ("rendezvous", {"node": "gpu17", "peer": "gpu01"}, "gpu01:29400 did not answer (on gpu17)"),
    ),
    "meta-pytorch/torchtune#1025": (
        f"{TRACEBACK}torch.distributed.DistNetworkError: The server socket has failed to listen on"
        " any local network address. (errno: 98 - Address already in use).\n",
        ("rendezvous", {}, "another MASTER_PORT"),
    ),
    "open-mmlab/mmdetection#4835": (
        f"{TRACEBACK}RuntimeError: [enforce fail at a.cc:1] . PytorchStreamReader failed reading"
        " zip archive: failed finding central directory\n",
        ("resume", {}, "an earlier checkpoint"),
    ),
    "NVIDIA/Megatron-LM#4378": (
        "[rank2]: RuntimeError: Missing key in checkpoint state_dict: rerun_state/shard_2_8\n",
        ("resume", {"rank": 2}, "rerun_state/shard_2_8"),
    ),
    "deepspeedai/DeepSpeed#3160": (
        "[INFO] [launch.py:1:sigkill_handler] Killing subprocess 77\n"
        "[ERROR] [launch.py:2:sigkill_handler] ['python', 'a.py'] exits with return code = -9\n",
        ("host-oom", {"signal": 9}, "most likely"),
    ),
    "deepspeedai/DeepSpeed#3989": (
        "[ERROR] [launch.py:2:sigkill_handler] ['python', 'a.py'] exits with return code = -11\n",
        ("crash", {}, "return code = -11"),
    ),
    "Lightning-AI/lit-llama#380": (
        "gpu17:5:6 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Got async event : port error\n",
        ("network", {"node": "gpu17"}, "its cable"),
    ),
    "NVIDIA/JAX-Toolbox#194": (
        "E nccl_utils.cc:1] Aborting communicator: 0x1 due to async NCCL error: remote process"
        " exited or there was a network error\n",
        ("network", {}, "a link failed, or a rank"),
    ),
    "huggingface/transformers#26159": (
        f'{TRACEBACK}  File "trainer.py", line 20, in _load_from_checkpoint\n'
        '  File "fsdp.py", line 30, in set_state_dict_type\nKeyError: None\n',
        ("resume", {}, "could not start from the checkpoint: KeyError"),
    ),
    "huggingface/nanotron#250": (
        f"{TRACEBACK}ValueError: ('The number of process requires to run all replicas (32)',"
        " 'must be equal to the world size (4).')\n",
        ("layout", {"needed": 32, "world_size": 4}, "nanotron refused"),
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
