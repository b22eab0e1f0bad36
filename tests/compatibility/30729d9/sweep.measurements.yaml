# What this spec's jobs measured. `jobmatrix diagnose --record` writes it; render and plan read it.
# Commit it. To forget a run, such as one that ran out of memory on a shared GPU, delete its entry.
version: 2
measurements:
  - job: sweep--lab_2x8x1x16_tp1pp2_zero1_seed2
    trained: {model: llama-32x4096-a0188e7d, seq_len: 8192, trainer: megatron, precision: mixed-bf16, optimizer: adam, attention: flash}
    hardware: {node_type: lab, nodes: 2, gpus_per_node: 8, gpu: h100-sxm5-80gb, memory_mib: 81079, links: 32GB/s+100Gb/s}
    split: {micro_batch: 1, gradient_steps: 16, tp: 1, pp: 2, sharding: zero1, recompute: none}
    measured: {step_s: 9.0, allocated_gib: 60.0, reserved_gib: 65.0}
    runs:
      - {date: "2026-12-29T12:20:48Z", status: completed, step_s: 8.5, loss: 4.1, steps: 6, lr: 0.0003, sweep: "SEED=1", log: "b3570ee9"}
      - {date: "2026-12-29T12:20:49Z", status: completed, step_s: 9.0, loss: 4.2, steps: 6, lr: 0.0003, sweep: "SEED=2", log: "7fcd8133"}
