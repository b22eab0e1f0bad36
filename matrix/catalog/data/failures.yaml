# How programs word their failures, by the kind that `diagnose` reports and then by program.
# {name} is a figure: a whole number, or a size if the name ends in _gib. {node} is a host's name,
# {...} any short text, and {rest} the rest of the line. Spaces and line breaks never matter.
# The messages that take more than a pattern to read are in matrix/run/logs/error_formats.py.
oom:
  PyTorch:
    - "Error: CUDA out of memory"  # the allocator's error, cut short
    - "Error: HIP out of memory"
    - "CUDA error: out of memory"
    - "CUDA Error: out of memory"  # Transformer Engine
    - "HIP error: out of memory"
    - "cuda runtime error (2) : out of memory"
    - "Error [CUDA]: out of memory"  # Triton
    - "Error [HIP]: out of memory"
    - "OutOfMemoryError: Allocation on device"  # backend:cudaMallocAsync
  NCCL:
    - "Cuda failure 'out of memory'"
    - "Cuda failure 2 'out of memory'"
  Caffe:
    - "error == cudaSuccess (2 vs. 0)"
  hipCaffe:
    - "error: 'hipErrorMemoryAllocation'"
    - "error: 'hipErrorOutOfMemory'"
    - "error == hipSuccess (2 vs. 0)"
    - "error == hipSuccess (1002 vs. 0)"

host-oom:
  Slurm:
    - "oom-kill event"
    - "oom_kill event"
    - "error: {node}: task{...}: Out Of Memory"
    - "Out Of Memory on a host"  # as a generated job says it
    - "Slurm job {slurm_job}: OUT_OF_MEMORY"
    - "Exceeded job memory limit"
    - "exceeded memory limit ("
  Linux:
    - "ut of memory: Kill"
  Python:
    - "[Errno 12] Cannot allocate memory"
  PyTorch:
    - ") is killed by signal: Killed"  # a DataLoader's worker
    - "DefaultCPUAllocator: {...}: you tried to allocate {requested_gib}"
  C++:
    - "std::bad_alloc"
  Caffe:
    - "host allocation of size {...} failed"

time-limit:
  Slurm:
    - "DUE TO TIME LIMIT"
    - "Slurm job {slurm_job}: TIMEOUT"
  GitLab:
    - "Job failed: execution took longer than"

batch-mismatch:
  DeepSpeed:
    - "gradient_acc_step * world_size {global_batch} != {micro_batch} * {gradient_steps} * {dp}"
  Megatron:
    - global batch size ({global_batch}) is not divisible by micro batch size ({micro_batch}) times
      data parallel size ({dp})
    # From core 0.18 this comes first. Both sizes default to those of training.
    - eval_global_batch_size ({global_batch}) must be divisible by eval_micro_batch_size
      ({micro_batch}) * data_parallel_size ({dp})
    - current global batch size ({global_batch}) is not divisible by {rest}
  torchtitan:
    - global batch size must be multiple of local batch size times data-parallel degree
      ({global_batch} % ({micro_batch} * {dp}) != 0)
    - num_tokens_per_train_step ({step_tokens}) must be divisible by {rest}

nan:
  Megatron:  # rerun_state_machine.py, and the assertions before it
    - "Rank {rank}, node {node}, device {gpu}, iteration {step}: Unexpected result {...}
      (message='found {...} in local {rest}"
    - "Rank {rank}, node {node}, device {gpu}, iteration -1: Unexpected result {...}
      (message='found {...} in local {rest}"
    - "Rank {rank}: found NaN in local {...}. Device: {gpu}, node: {node}"
    - "Rank {rank}: found NaN in local {rest}"
    - "(message='found NaN in local {rest}"
    - "(message='found Inf in local {rest}"
  torchtitan:
    - "Loss or gradient norm is not finite on at least one rank at step {step}"
  DeepSpeed:
    - "Exception: Current loss scale already at minimum"
  OLMo:
    - "ValueError: nan loss encountered"
  PyTorch:
    - "Function '{...}' returned nan values in its {output}th output"
    - "is non-finite, so it cannot be clipped"
  TensorFlow:
    - "NanLossDuringTrainingError: NaN loss during training"
    - "Model diverged with loss = NaN"

nccl-timeout:
  PyTorch:  # ProcessGroupNCCL.cpp
    - "Watchdog caught collective operation timeout: WorkNCCL(SeqNum={collective}, OpType={...},
      {...}Timeout(ms)={timeout_ms})"
    - "Watchdog caught collective operation timeout: WorkNCCL(OpType={...}, Timeout(ms)={timeout_ms})"
    - "] Watchdog caught collective operation timeout"
    - "Watchdog caught collective operation timeout: WorkNCCL"
    - "ProcessGroupNCCL's watchdog got stuck for {timeout_s} seconds"
    - "Some NCCL operations have failed or timed out"

preempted:
  Slurm:
    - "ON {node} CANCELLED AT {...} DUE TO PREEMPTION"
    - "CANCELLED AT {...} DUE TO PREEMPTION"
    - "stopped DUE TO PREEMPTION"  # as a generated job says it
    - "Slurm job {slurm_job}: PREEMPTED"

node-failure:
  Slurm:
    - "JOB {...} CANCELLED AT {...} DUE TO NODE FAILURE"  # it names the first node, not the failed
    - "STEP {...} CANCELLED AT {...} DUE TO NODE FAILURE"
    - "stopped DUE TO NODE FAILURE"
    - "Slurm job {slurm_job}: NODE_FAIL"
    - "error: Node failure on {node}"
    - "ON {node} UNCORRECTABLE MEMORY ERROR"

gpu-fault:
  CUDA:
    - ": uncorrectable ECC error encountered"
    - "'uncorrectable ECC error encountered'"
    - "uncorrectable NVLink error detected during the execution"
    - "Invalid access of peer GPU memory over nvlink or a hardware error"
  the NVIDIA driver:
    - "NVRM: Xid ({...}): {xid},{rest}"
    - ": GPU has fallen off the bus"
    - "fallen off the bus and is not responding to commands"
    - "Unable to determine the device handle for GPU{rest}"
  ROCm:
    - "HW Exception by GPU node-{rest}"

layout:
  Megatron:  # arguments.py, parallel_state.py, transformer_config.py, utils.py and schedules.py
    - "world size ({world_size}) is not divisible by {rest}"
    - "world_size ({world_size}) is not divisible by {rest}"
    - "Number of layers should be divisible by the pipeline-model-parallel size"
    - "number of layers of the model must be divisible pipeline model parallel size"
    - "number of layers per pipeline stage must be divisible {rest}"
    - "num_layers={layers} should be divisible by {rest}"
    - "number of middle layers: {layers} must be divisible by {rest}"
    - "must be divisible by virtual pipeline"
    - "num_attention_heads ({heads}) must be a multiple of {rest}"
    - "num_query_groups ({kv_heads}) must be a multiple {rest}"
    - "Number of experts should be a multiple of expert model parallel_size"
    - "seq-length should be a multiple of 2 * context-parallel-size"
    - "First dimension of the tensor should be divisible by tensor parallel size"
    - "The number of contiguous micro-batches in a virtual pipeline stage"
    - "AssertionError: {size} is not divisible by {parts}"
  torchtitan:
    - "Invalid parallel dims: {...} != WORLD_SIZE({world_size})"
    - "Invalid parallel dims: {...} != WORLD_SIZE{world_size}"
    - "Number of virtual stages ({stages}) must be divisible by {rest}"
    - "Sequence length {seq_len} must be divisible by the product of TP degree"
  DeepSpeed:
    - "num_stages ({pp}) must divide distributed world size ({world_size})"

world-size:
  NCCL:
    - "Duplicate GPU detected : rank {rank} and rank {other_rank} both on CUDA device"
  CUDA:
    - "CUDA error: invalid device ordinal"
  PyTorch:
    - "Timed out after {...} seconds waiting for clients. {started}/{expected} clients joined"
    - "Timed out initializing process group in store based barrier on rank: {rank},
      {...}(world_size={expected}, worker_count={started},"
    - "timed out waiting for all {expected} members to join"
    - "api.RendezvousTimeoutError"
  Lightning:
    - "in Lightning, but the number of {...} configured in SLURM {rest}"

# These two only tell how a job ended. Any failure above is the better explanation.
crash:
  torchrun:
    - "errors.ChildFailedError:"
  Slurm:
    - "error: {node}: task{...}: Exited with exit code {exit_status}"
    - "error: {node}: task{...}: Segmentation fault"
    - "error: {node}: task{...}: Aborted"
    - "Slurm job {slurm_job}: FAILED"
  GitLab:
    - "ERROR: Job failed: exit {rest}"

cancelled:
  Slurm:
    - "*** JOB {slurm_job} ON {node} CANCELLED AT"
    - "Slurm job {slurm_job}: CANCELLED"
  GitLab:
    - "ERROR: Job failed: canceled"
