# A key left out takes its family's usual value: see shape.py. seq_len is the usual training length.

bert-base:
  aliases: [bert-base-uncased]
  family: bert
  layers: 12
  hidden: 768
  heads: 12
  source: arXiv:1810.04805
bert-large:
  aliases: [bert-large-uncased]
  family: bert
  layers: 24
  hidden: 1024
  heads: 16
  source: arXiv:1810.04805

gpt2:
  aliases: [gpt2-small, gpt2-124m]
  family: gpt2
  layers: 12
  hidden: 768
  heads: 12
  source: karpathy/nanoGPT, model.py
gpt2-medium:
  aliases: [gpt2-350m, gpt2-355m]
  family: gpt2
  layers: 24
  hidden: 1024
  heads: 16
  source: karpathy/nanoGPT, model.py
gpt2-large:
  aliases: [gpt2-774m]
  family: gpt2
  layers: 36
  hidden: 1280
  heads: 20
  source: karpathy/nanoGPT, model.py
gpt2-xl:
  aliases: [gpt2-1.5b, gpt2-1558m]
  family: gpt2
  layers: 48
  hidden: 1600
  heads: 25
  source: karpathy/nanoGPT, model.py

# Pretraining keeps 384 positions of memory; fine-tuning keeps none.
xlnet-base:
  aliases: [xlnet-base-cased]
  family: xlnet
  layers: 12
  hidden: 768
  heads: 12
  mem_len: 384
  source: arXiv:1906.08237; zihangdai/xlnet, README.md
xlnet-large:
  aliases: [xlnet-large-cased]
  family: xlnet
  layers: 24
  hidden: 1024
  heads: 16
  mem_len: 384
  source: arXiv:1906.08237; zihangdai/xlnet, README.md

llama2-7b:
  family: llama
  layers: 32
  hidden: 4096
  heads: 32
  ffn: 11008
  source: arXiv:2307.09288
llama2-13b:
  family: llama
  layers: 40
  hidden: 5120
  heads: 40
  ffn: 13824
  source: arXiv:2307.09288
llama2-70b:
  family: llama
  layers: 80
  hidden: 8192
  heads: 64
  kv_heads: 8
  ffn: 28672
  source: arXiv:2307.09288
llama3-8b:
  aliases: [llama3.1-8b]
  family: llama
  layers: 32
  hidden: 4096
  heads: 32
  kv_heads: 8
  ffn: 14336
  vocab: 128256
  seq_len: 8192
  rope_base: 500000
  source: pytorch/torchtitan, torchtitan/models/llama3
llama3-70b:
  aliases: [llama3.1-70b]
  family: llama
  layers: 80
  hidden: 8192
  heads: 64
  kv_heads: 8
  ffn: 28672
  vocab: 128256
  seq_len: 8192
  rope_base: 500000
  source: pytorch/torchtitan, torchtitan/models/llama3
llama3-405b:
  aliases: [llama3.1-405b]
  family: llama
  layers: 126
  hidden: 16384
  heads: 128
  kv_heads: 8
  ffn: 53248
  vocab: 128256
  seq_len: 8192
  rope_base: 500000
  source: pytorch/torchtitan, torchtitan/models/llama3

qwen3-8b:
  family: llama
  layers: 36
  hidden: 4096
  heads: 32
  kv_heads: 8
  ffn: 12288
  vocab: 151936
  qk_norm: head
  rope_base: 1000000
  details: {norm_epsilon: 1.0e-6}
  source: pytorch/torchtitan, torchtitan/models/qwen3
qwen3-30b-a3b:
  family: llama
  layers: 48
  hidden: 2048
  heads: 32
  kv_heads: 4
  head_dim: 128
  ffn: 6144
  vocab: 151936
  experts: 128
  top_k: 8
  expert_ffn: 768
  qk_norm: head
  rope_base: 1000000
  details: {norm_epsilon: 1.0e-6, balance_loss: 0.001}
  source: pytorch/torchtitan, torchtitan/models/qwen3
qwen3-235b-a22b:
  family: llama
  layers: 94
  hidden: 4096
  heads: 64
  kv_heads: 4
  head_dim: 128
  ffn: 12288
  vocab: 151936
  experts: 128
  top_k: 8
  expert_ffn: 1536
  qk_norm: head
  rope_base: 1000000
  details: {norm_epsilon: 1.0e-6, balance_loss: 0.001}
  source: yanring/Megatron-MoE-ModelZoo, model_configs

mixtral-8x7b:
  family: llama
  layers: 32
  hidden: 4096
  heads: 32
  kv_heads: 8
  ffn: 14336
  experts: 8
  top_k: 2
  rope_base: 1000000
  source: NVIDIA/Megatron-LM, examples/mixtral
mixtral-8x22b:
  family: llama
  layers: 56
  hidden: 6144
  heads: 48
  kv_heads: 8
  ffn: 16384
  experts: 8
  top_k: 2
  rope_base: 1000000
  source: yanring/Megatron-MoE-ModelZoo, model_configs

# Without the layer for multi-token prediction, as transformers builds it.
deepseek-v3:
  family: llama
  layers: 61
  hidden: 7168
  heads: 128
  ffn: 18432
  vocab: 129280
  experts: 256
  top_k: 8
  expert_ffn: 2048
  shared_expert_ffn: 2048
  dense_layers: 3
  mla: {q_rank: 1536, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}
  details:
    {norm_epsilon: 1.0e-6, sigmoid_router: true, router_scale: 2.5, expert_groups: 8, top_groups: 4,
     balance_loss: 0.0001, balances_each_sequence: true}
  source: huggingface/transformers, DeepseekV3Config

gpt-oss-120b:
  family: llama
  layers: 36
  hidden: 2880
  heads: 64
  kv_heads: 8
  head_dim: 64
  ffn: 2880
  vocab: 201088
  experts: 128
  top_k: 4
  window: 128
  window_layers: 18
  linear_bias: true
  rope_base: 150000
  details:
    {attention_sinks: true, gate_limit: 7.0, rope_scaling: yarn, rope_factor: 32.0,
     rope_rounds_range: false}
  source: huggingface/transformers, GptOssConfig

# Their layers are in convnets.yaml. vocab is the number of classes, seq_len an image's side.
googlenet:
  aliases: [bvlc-googlenet, inception-v1]
  family: googlenet
  layers: 22
  source: BVLC/caffe, models/bvlc_googlenet
resnet-50:
  family: resnet
  layers: 50
  source: NVIDIA/DeepLearningExamples, PyTorch/Classification/ConvNets
resnet-152:
  family: resnet
  layers: 152
  source: pytorch/vision, torchvision/models/resnet.py
