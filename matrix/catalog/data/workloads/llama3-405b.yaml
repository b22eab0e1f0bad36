# Llama 3.1 405B with Megatron-LM: its batch ramp and its long-context phase, as one run.
# Published: the batches, lengths, tokens, learning rate, warm-up and minimum, tp 8, pp 16, cp 16
# and the 8,192 and 16,384 H100s (arXiv:2407.21783, section 3.4 and table 4).
# Chosen: the trainer; one long-context phase for the paper's six, counted within its 15.6T tokens;
# and a cosine that ends with the run, where the paper's spans 1,200,000 steps.
version: 1
name: llama3-405b
model: llama3-405b
trainer: megatron
training:
  precision: mixed-bf16
  optimizer: adamw
  attention: flash
  tp: 8
  pp: 16
  vpp: auto
  sharding: zero1
  recompute: auto
node_types:
  DGXH100: {nodes: [1024, 2048]}
schedule: {warmup_steps: 8000, decay: cosine, min_lr: 8e-7}
# Megatron shuffles its data anew at another length, so each length has data of its own.
phases:
  - name: 4m
    seq_len: 4096
    global_batch_tokens: 4Mi
    lr: 8e-5
    tokens: 252M
    args: --data-path data/start_text_document
  - {name: 8m, continues: true, seq_len: 8192, global_batch_tokens: 8Mi, lr: 8e-5, tokens: 2.87T}
  - {name: 16m, continues: true, seq_len: 8192, global_batch_tokens: 16Mi, lr: 8e-5, tokens: 11.93T}
  - name: long
    continues: true
    seq_len: 131072
    global_batch_tokens: 16Mi
    lr: 8e-5
    tokens: 800B
    training: {cp: 16}
    args: --data-path data/long_text_document
slurm: {max_time: 24h, restarts: auto}
launch:
  keep_checkpoints: 5
  command: >-
    pretrain_gpt.py --data-path data/web_text_document
    --tokenizer-type HuggingFaceTokenizer --tokenizer-model meta-llama/Llama-3.1-405B
