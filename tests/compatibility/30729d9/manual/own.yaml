name: own
model: {family: llama, layers: 16, hidden: 2048, heads: 32, kv_heads: 8, ffn: 8192, vocab: 128256}
trainer:
  name: lab-trainer
  training: {precision: mixed-bf16, attention: flash}
  settings:
    per_gpu_batch: {variable: BATCH, flag: --batch}
    micro_batch: {variable: CHUNK, flag: --chunk}
    lr: {variable: RATE, flag: --rate}
node_types:
  shared: {gpu: {base: h100, memory_mib: 70000}, gpus: 4, nodes: [2], intra_node_gbs: 450}
  new:
    gpu: {name: x1, memory_mib: 65000, bandwidth_gbs: 2400, fp32_tflops: 40, bf16_tflops: 430}
    gpus: 8
    nodes: [1]
phases:
  - {name: main, seq_len: 4096, global_batch_tokens: 1Mi, lr: 4e-4, tokens: 20B}
