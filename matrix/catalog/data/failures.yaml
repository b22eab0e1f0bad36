# How programs word their failures, by the kind that `diagnose` reports and then by program.
# {name} is a figure: a whole number, or a size if the name ends in _gib. {node} is the host that
# failed, and {peer} the one that it was talking to. {id} is a job's name or number, {...} any short
# text, and {rest} the rest of the line. Spaces and line breaks never matter.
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
  Kubernetes:
    - "Kubernetes job {id}: OUT_OF_MEMORY"
  the local back end:
    - "Local job {id}: OUT_OF_MEMORY"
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
  Kubernetes:
    - "Kubernetes job {id}: TIMEOUT"
  the local back end:
    - "Local job {id}: TIMEOUT"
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
    - "Loss or gradient norm is not finite. Stopping before the update"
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
  Kubernetes:
    - "Kubernetes job {id}: PREEMPTED"
  the local back end:
    - "Local job {id}: PREEMPTED"

node-failure:
  Slurm:
    - "JOB {...} CANCELLED AT {...} DUE TO NODE FAILURE"  # it names the first node, not the failed
    - "STEP {...} CANCELLED AT {...} DUE TO NODE FAILURE"
    - "stopped DUE TO NODE FAILURE"
    - "Slurm job {slurm_job}: NODE_FAIL"
    - "error: Node failure on {node}"
    - "ON {node} UNCORRECTABLE MEMORY ERROR"
  Kubernetes:
    - "Kubernetes job {id}: NODE_FAIL"
  the local back end:
    - "Local job {id}: NODE_FAIL"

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
    - "input sequence length ({seq_len}) must be a multiple of {rest}"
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
  nanotron:
    - "The number of process requires to run all replicas ({needed}){...}must be equal to the world
      size ({world_size})"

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
  Lightning:
    - "in Lightning, but the number of {...} configured in SLURM {rest}"

# Only errors belong in the next kinds. Healthy jobs print warnings about retries.
network:
  NCCL:
    - "NET/IB : Got completion from peer {peer}<{...}> with {rest}"
    - "NET/IB : Got completion with error {rest}"
    - "Got async event : port error"
    - "Got async event : {...}catastrophic error"
    - "NCCL WARN Call to ibv_{rest}"
    - "NCCL WARN NET/OFI Request {...}completed with error{rest}"
    - "NCCL WARN Net : Connect to {peer}<{...}> failed{rest}"
    - "socketStartConnect: Connect to {peer}<{...}> failed{rest}"
    - "socketPollConnect: Connect to {peer}<{...}> returned {rest}"
    - "NCCL WARN Bootstrap : no socket interface found"
    - "ncclRemoteError: A call failed possibly due to a network error"
    - "remote process exited or there was a network error"
  UCX:
    - "Transport retry count exceeded on {rest}"
    - "UCX ERROR ibv_{rest}"

shared-memory:
  PyTorch:
    - "Unexpected bus error encountered in worker"
    - "dataloader's workers are out of shared memory"
    - "unable to write to file </torch_{rest}"
    - "unable to allocate shared memory(shm) for file {rest}"
  NCCL:
    - "NCCL WARN Call to posix_fallocate failed"
    - "failed to extend /dev/shm/{rest}"
    - "Error while creating shared memory segment {rest}"

storage:
  the file system:
    - "No space left on device{rest}"
    - "Disk quota exceeded{rest}"
    - "disk quota exceeded{rest}"
    - "[Errno 5] Input/output error{rest}"
    - "[Errno 30] Read-only file system{rest}"
    - "[Errno 116] Stale file handle{rest}"
  PyTorch:
    - "PytorchStreamWriter failed writing file {rest}"
    - "] . unexpected pos {rest}"

rendezvous:
  PyTorch:
    - "client socket has timed out after {...} while trying to connect to ({peer}, {port})"
    - "client socket has failed to connect to any network address of ({peer}, {port})"
    - "The server socket has failed to listen on any local network address{rest}"
    - "RuntimeError: Address already in use"
    - "api.RendezvousConnectionError"
    - "api.RendezvousTimeoutError"
    - "api.RendezvousClosedError"
  Gloo:
    - "Gloo connectFullMesh failed"

resume:
  PyTorch:
    - "PytorchStreamReader failed {rest}"
    - "Missing key in checkpoint state_dict: {rest}"
    - "Size mismatch between saved {rest}"
    - "Error(s) in loading state_dict for {rest}"
    - "ValueError: loaded state dict {rest}"
    - "UnpicklingError: Weights only load failed"
  safetensors:
    - "Error while deserializing header: {rest}"
  Megatron:
    - "class input value {...} and checkpoint{...} do not match"
    - "value from checkpoint ({...}) is not equal to the input argument value {rest}"
    - "Global shape mismatch for loaded {rest}"
    - "AssertionError: no samples left to consume{rest}"
  DeepSpeed:
    - "The checkpoint being loaded used a DP world size of {rest}"
  Hugging Face:
    - "ValueError: Can't find a valid checkpoint at {rest}"
    - "ValueError: No valid checkpoint found in output directory {rest}"

hang:
  PyTorch:
    - "Error: DataLoader timed out after {timeout_s} seconds"
    - "failed to pass monitoredBarrier in {timeout_ms} ms"
  Gloo:
    - "Timed out waiting {timeout_ms}ms for {...} operation to complete"

# The rest only tell how a job ended. Any failure above is the better explanation.
# A SIGKILL that nothing else explains is reported as host-oom.
killed:
  torchrun:
    - "failed (exitcode: -9) local_rank"
    - "Signal 9 (SIGKILL) received by PID"
  DeepSpeed:
    - "] exits with return code = -9"
  Python:
    - "died with <Signals.SIGKILL: 9>"
    - "terminated with signal SIGKILL"
  Slurm:
    - "error: {node}: task{...}: Killed"
  Open MPI:
    - "on node {node} exited on signal 9 (Killed)"

crash:
  torchrun:
    - "errors.ChildFailedError:"
  DeepSpeed:
    - "] exits with return code = {rest}"
  Slurm:
    - "error: {node}: task{...}: Exited with exit code {exit_status}"
    - "error: {node}: task{...}: Segmentation fault"
    - "error: {node}: task{...}: Aborted"
    - "Slurm job {slurm_job}: FAILED"
  Kubernetes:
    - "Kubernetes job {id}: FAILED"
  the local back end:
    - "Local job {id}: FAILED"
  GitLab:
    - "ERROR: Job failed: exit {rest}"

cancelled:
  Slurm:
    - "*** JOB {slurm_job} ON {node} CANCELLED AT"
    - "Slurm job {slurm_job}: CANCELLED"
  Kubernetes:
    - "Kubernetes job {id}: CANCELLED"
  the local back end:
    - "Local job {id}: CANCELLED"
  GitLab:
    - "ERROR: Job failed: canceled"
