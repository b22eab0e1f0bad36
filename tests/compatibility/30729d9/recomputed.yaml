name: full
model: llama2-13b
trainer: megatron
training: {precision: mixed-bf16, attention: flash, sharding: zero1, tp: auto, recompute: auto}
node_types: {DGXA100-40GB: {nodes: [2,4]}}
phases: [{name: a, seq_len: 32768, global_batch: 64, lr: 3e-4, steps: 100}]
launch: {command: pretrain_gpt.py --mock-data}

# Chosen by jobmatrix and frozen with `plan --pin`. Delete an entry to have it chosen again.
pinned:
  - {phase: a, node_type: DGXA100-40GB, nodes: 2, global_batch: 64, tp: 8, recompute: full, micro_batch: 4, time_limit: 8h}
  - {phase: a, node_type: DGXA100-40GB, nodes: 4, global_batch: 64, tp: 4, recompute: full, micro_batch: 1, time_limit: 4h}
