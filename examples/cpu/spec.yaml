# A tiny GPT in two phases that needs no GPU: two processes a node stand in for two GPUs.
# docs/operating.md shows how to run it.
version: 1
name: tiny
model: {family: gpt2, layers: 1, hidden: 32, heads: 2, vocab: 64}
trainer: generic
training: {precision: fp32, optimizer: sgd-momentum}
node_types:
  cpu: {gpu: t4, gpus: 2, nodes: [1, 2]}  # the GPU only shapes the estimates
phases:
  - {name: "1", seq_len: 16, global_batch: 32, lr: 0.2, steps: 10, max_micro_batch: 4}
  - {name: "2", continues: true, seq_len: 32, global_batch: 16, lr: 0.1, steps: 6, max_micro_batch: 2}
launch:
  command: train.py --checkpoints "$CHECKPOINT_DIR"
  progress: find "$CHECKPOINT_DIR" -name '*.pt' -printf '%f\n' | cut -d. -f1 | sort -n | tail -n 1
local:
  gpu_request: none
  restarts: 5
slurm:
  gpu_request: none
  options: [--cpus-per-task=2]
  time_limit: 10m
  restarts: 5
