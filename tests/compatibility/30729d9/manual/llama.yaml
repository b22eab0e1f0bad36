name: llama
model: llama2-7b
trainer: deepspeed
training: {precision: mixed-bf16, attention: flash, sharding: zero2, recompute: full}
node_types: {DGXA100: {nodes: [2, 4]}}
phases:
  - {name: "1", seq_len: 4096, global_batch: 256, lr: 3e-4, steps: 1000, micro_batch: 2}
launch:
  command: pretrain.py --data /data --save "$CHECKPOINT_DIR"
  container: {image: /shared/images/torch.sqsh, mounts: [$SCRATCH/corpus:/data:ro]}
