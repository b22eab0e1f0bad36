# GPT-2 124M with nanoGPT.
# Published: the batch, length, steps, learning rate, schedule and micro batch of 12, for one node
# (karpathy/nanoGPT, config/train_gpt2.py). Chosen: the larger node counts.
version: 1
name: gpt2
model: gpt2
trainer: nanogpt
training: {precision: amp-bf16, optimizer: adamw, attention: flash}
node_types:
  DGXA100-40GB: {nodes: [1, 2, 4]}
schedule: {warmup_steps: 2000, decay: cosine, min_lr: 6e-5}
phases:
  - {name: "1", seq_len: 1024, global_batch: 480, lr: 6e-4, steps: 600000, max_micro_batch: 12}
launch:
  # That config turns on wandb, which would wait for a login.
  command: train.py config/train_gpt2.py --wandb_log=False --out_dir="$CHECKPOINT_DIR"
