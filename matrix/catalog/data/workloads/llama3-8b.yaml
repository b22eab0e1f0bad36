# Llama 3 8B with torchtitan 0.4, for 1,000 steps.
# Published: the length, learning rate, schedule and steps (pytorch/torchtitan, recipe llama3_8b).
# Chosen: a batch of 4Mi tokens, and the node counts. The layout is the solver's.
version: 1
name: llama3-8b
model: llama3-8b
trainer: torchtitan-0.4
training:
  precision: amp-bf16
  optimizer: adamw
  attention: flash
  tp: auto
  sharding: auto
  recompute: auto
node_types:
  DGXH100: {nodes: [1, 4, 16, 64]}
schedule: {warmup_steps: 200, decay: linear}
phases:
  - {name: "1", seq_len: 8192, global_batch_tokens: 4Mi, lr: 3e-4, steps: 1000}
slurm: {max_time: 4h, restarts: auto}
launch:
  keep_checkpoints: 3
  command: -m torchtitan.train --module torchtitan_recipes.models.llama3 --config llama3_8b
