# Warm up and hold on two nodes, then anneal on other data on one. Each phase is evaluated.
# docs/phases.md shows how to run it.
version: 1
name: anneal
model: {family: gpt2, layers: 1, hidden: 32, heads: 2, vocab: 64}
training: {precision: fp32, optimizer: sgd-momentum}
node_types:
  cpu: {gpu: t4, gpus: 2, nodes: [2]}  # the GPU only shapes the estimates
schedule: {warmup_steps: 2, decay: constant}
phases:
  - name: main
    seq_len: 16
    global_batch: 32
    lr: 0.2
    steps: 10
    after: &evaluate
      - {name: eval, command: evaluate.py --checkpoints "$CHECKPOINT_DIR" --step "$JOBMATRIX_STEP"}
  - name: anneal
    continues: true
    seq_len: 16
    global_batch: 32
    lr: 0.2
    steps: 5
    schedule: {decay: linear, min_lr: 0}
    args: --data-seed 2
    nodes: 1
    after: *evaluate
launch:
  command: train.py --checkpoints "$CHECKPOINT_DIR" --data-seed 1
  progress: find "$CHECKPOINT_DIR" -name '*.pt' -printf '%f\n' | cut -d. -f1 | sort -n | tail -n 1
local:
  gpu_request: none
slurm:
  gpu_request: none
  options: [--cpus-per-task=2]
  time_limit: 10m
