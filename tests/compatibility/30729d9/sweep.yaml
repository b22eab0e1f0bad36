# A sweep of two phases, with the newer parallel sizes left to the solver.
version: 1
name: sweep
model: llama3-8b
trainer: megatron
training: {precision: mixed-bf16, attention: flash, tp: auto, pp: auto, cp: auto, vpp: auto, sharding: zero1, recompute: auto}
node_types:
  lab: {gpu: h100-sxm5-80gb, gpus: 8, nodes: [2]}
variables: {SEED: [1, 2]}
phases:
  - {name: main, seq_len: 8192, global_batch: 128, lr: 3e-4, steps: 6}
  - {name: long, continues: true, seq_len: 32768, global_batch: 128, lr: 3e-4, steps: 4}
launch:
  command: pretrain_gpt.py --seed "$SEED" --lr-decay-style constant --mock-data
slurm: {time_limit: 2h, restarts: 3}

# Chosen by jobmatrix and frozen with `plan --pin`. Delete an entry to have it chosen again.
pinned:
  - {phase: main, node_type: lab, nodes: 2, global_batch: 128, tp: 1, pp: 2, cp: 1, vpp: 1, recompute: none, micro_batch: 1}
  - {phase: long, node_type: lab, nodes: 2, global_batch: 128, tp: 1, pp: 2, cp: 4, vpp: 1, recompute: none, micro_batch: 1}
