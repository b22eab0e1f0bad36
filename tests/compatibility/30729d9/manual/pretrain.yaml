name: pretrain
model: qwen3-30b-a3b
trainer: megatron
training: {precision: fp8, tp: auto, pp: auto, cp: auto, ep: auto, sharding: zero1}
node_types:
  lab: {gpu: h200, gpus: 8, nodes: [16], intra_node_gbs: 450, inter_node_gbit: 3200}
phases:
  - {name: main, seq_len: 4096, global_batch: 2048, lr: 3e-4, tokens: 1T}
  - {name: long, continues: true, seq_len: 32768, global_batch: 256, lr: 3e-5, tokens: 50B}
slurm: {max_time: 24h, restarts: auto}
launch:
  command: >-
    pretrain_gpt.py --data-path /data/web_text_document
    --tokenizer-type HuggingFaceTokenizer --tokenizer-model Qwen/Qwen3-30B-A3B
