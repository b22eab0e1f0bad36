# Qwen3 30B-A3B, a mixture of experts, with Megatron-LM, on the 30T tokens of its first stage.
# Published: the length and the tokens (arXiv:2505.09388). The report gives no batch or rate, so
# those and the cosine are NVIDIA's (NVIDIA-NeMo/Megatron-Bridge, its recipe for 16 H100s).
# Chosen: the trainer, the warm-up and the node counts. The layout is the solver's.
version: 1
name: qwen3-30b-a3b
model: qwen3-30b-a3b
trainer: megatron
training:
  precision: mixed-bf16
  optimizer: adamw
  attention: flash
  tp: auto
  pp: auto
  vpp: auto
  ep: auto
  etp: 1
  sharding: zero1
  recompute: auto
node_types:
  DGXH100: {nodes: [32, 64, 128]}
  GB200-NVL72: {nodes: [16, 32, 64]}
schedule: {warmup_steps: 2000, decay: cosine, min_lr: 3e-5}
phases:
  - {name: "1", seq_len: 4096, global_batch: 1024, lr: 3e-4, tokens: 30T}
slurm: {max_time: 24h, restarts: auto}
launch:
  keep_checkpoints: 5
  command: >-
    pretrain_gpt.py --data-path data/web_text_document
    --tokenizer-type HuggingFaceTokenizer --tokenizer-model Qwen/Qwen3-30B-A3B
