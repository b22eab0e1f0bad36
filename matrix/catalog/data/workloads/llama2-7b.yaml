# Llama 2 7B with Megatron-LM, on 2T tokens.
# Published: the batch, length, tokens, schedule and optimizer, and 184,320 A100 hours (arXiv:2307.09288).
# Chosen: the trainer, precision and node counts. The layout is the solver's.
version: 1
name: llama2-7b
model: llama2-7b
trainer: megatron
training:
  precision: mixed-bf16
  optimizer: adamw
  attention: flash
  tp: auto
  pp: auto
  sharding: auto
  recompute: auto
node_types:
  DGXA100: {nodes: [16, 32, 64, 128]}
  DGXH100: {nodes: [8, 16, 32, 64]}
schedule: {warmup_steps: 2000, decay: cosine, min_lr: 3e-5}
phases:
  - {name: "1", seq_len: 4096, global_batch: 1024, lr: 3e-4, tokens: 2T}
slurm: {max_time: 24h, restarts: auto}
launch:
  keep_checkpoints: 5
  command: >-
    pretrain_gpt.py --data-path data/web_text_document
    --tokenizer-type Llama2Tokenizer --tokenizer-model data/tokenizer.model
    --adam-beta2 0.95 --adam-eps 1e-5 --weight-decay 0.1
