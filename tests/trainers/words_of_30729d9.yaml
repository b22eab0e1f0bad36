# The workloads of commit 30729d9, the layout that it chose for each job, and the words that its
# generated shell gave the trainer on a resumed attempt. A launch.script has its variables instead.
# N stands for the save interval, which follows the speed estimate.

bert:
  spec:
    name: bert
    model: bert-large
    trainer: nvidia-bert
    training: {precision: mixed-fp16, optimizer: lamb}
    node_types: {DGX1: {nodes: [1, 4, 16]}, DGX2: {nodes: [1, 4, 16, 64]}}
    phases: [{name: '1', seq_len: 128, global_batch: 65536, lr: 6e-3, steps: 7038, max_micro_batch: {DGX1: 16, DGX2: 64}}, {name: '2', seq_len: 512, global_batch: 32768, lr: 4e-3, steps: 1563, max_micro_batch: {DGX1: 4, DGX2: 8}}]
    launch: {script: run.sub}
  all_jobs: ""
  jobs:
    - pin: {phase: '1', node_type: DGX1, nodes: 1, micro_batch: 16}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 NNODES=1 BATCHSIZE=8192 LR=6e-3 GRADIENT_STEPS=512 PHASE=1
    - pin: {phase: '1', node_type: DGX1, nodes: 4, micro_batch: 16}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 NNODES=4 BATCHSIZE=2048 LR=6e-3 GRADIENT_STEPS=128 PHASE=1
    - pin: {phase: '1', node_type: DGX1, nodes: 16, micro_batch: 16}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 NNODES=16 BATCHSIZE=512 LR=6e-3 GRADIENT_STEPS=32 PHASE=1
    - pin: {phase: '1', node_type: DGX2, nodes: 1, micro_batch: 64}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=1 BATCHSIZE=4096 LR=6e-3 GRADIENT_STEPS=64 PHASE=1
    - pin: {phase: '1', node_type: DGX2, nodes: 4, micro_batch: 64}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=4 BATCHSIZE=1024 LR=6e-3 GRADIENT_STEPS=16 PHASE=1
    - pin: {phase: '1', node_type: DGX2, nodes: 16, micro_batch: 64}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=16 BATCHSIZE=256 LR=6e-3 GRADIENT_STEPS=4 PHASE=1
    - pin: {phase: '1', node_type: DGX2, nodes: 64, micro_batch: 64}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=64 BATCHSIZE=64 LR=6e-3 GRADIENT_STEPS=1 PHASE=1
    - pin: {phase: '2', node_type: DGX1, nodes: 1, micro_batch: 4}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 NNODES=1 BATCHSIZE=4096 LR=4e-3 GRADIENT_STEPS=1024 PHASE=2
    - pin: {phase: '2', node_type: DGX1, nodes: 4, micro_batch: 4}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 NNODES=4 BATCHSIZE=1024 LR=4e-3 GRADIENT_STEPS=256 PHASE=2
    - pin: {phase: '2', node_type: DGX1, nodes: 16, micro_batch: 4}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 NNODES=16 BATCHSIZE=256 LR=4e-3 GRADIENT_STEPS=64 PHASE=2
    - pin: {phase: '2', node_type: DGX2, nodes: 1, micro_batch: 8}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=1 BATCHSIZE=2048 LR=4e-3 GRADIENT_STEPS=256 PHASE=2
    - pin: {phase: '2', node_type: DGX2, nodes: 4, micro_batch: 8}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=4 BATCHSIZE=512 LR=4e-3 GRADIENT_STEPS=64 PHASE=2
    - pin: {phase: '2', node_type: DGX2, nodes: 16, micro_batch: 8}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=16 BATCHSIZE=128 LR=4e-3 GRADIENT_STEPS=16 PHASE=2
    - pin: {phase: '2', node_type: DGX2, nodes: 64, micro_batch: 8}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NNODES=64 BATCHSIZE=32 LR=4e-3 GRADIENT_STEPS=4 PHASE=2

googlenet:
  spec:
    name: googlenet
    model: googlenet
    trainer: caffe
    training: {precision: fp32, optimizer: sgd-momentum}
    node_types: {MI25x4: {gpu: mi25, gpus: 4, nodes: [1]}, DGX1: {nodes: [1]}}
    phases: [{name: '1', seq_len: 224, global_batch: 32, lr: 0.01, steps: 2400000}]
    launch: {script: run.sub}
  all_jobs: NNODES=1 ITER_SIZE=1 BASE_LR=0.01 MAX_ITER=2400000 PHASE=1
  jobs:
    - pin: {phase: '1', node_type: MI25x4, nodes: 1, micro_batch: 8}
      words: NODE_TYPE=MI25x4 GPU_TYPE=mi25 GPUS_PER_NODE=4 BATCH_SIZE=8
    - pin: {phase: '1', node_type: DGX1, nodes: 1, micro_batch: 4}
      words: NODE_TYPE=DGX1 GPU_TYPE=v100-sxm2-16gb GPUS_PER_NODE=8 BATCH_SIZE=4

gpt2:
  spec:
    name: gpt2
    model: gpt2
    trainer: nanogpt
    training: {precision: amp-bf16, optimizer: adamw, attention: flash}
    node_types: {DGXA100-40GB: {nodes: [1, 2, 4]}}
    phases: [{name: '1', seq_len: 1024, global_batch: 480, lr: 6e-4, steps: 600000, max_micro_batch: 12}]
    launch: {command: train.py config/train_gpt2.py --wandb_log=False --out_dir="$CHECKPOINT_DIR"}
  all_jobs: --learning_rate=6e-4 --block_size=1024 --max_iters=600000 --dtype=bfloat16
  jobs:
    - pin: {phase: '1', node_type: DGXA100-40GB, nodes: 1, micro_batch: 12}
      words: --batch_size=12 --gradient_accumulation_steps=40
    - pin: {phase: '1', node_type: DGXA100-40GB, nodes: 2, micro_batch: 10}
      words: --batch_size=10 --gradient_accumulation_steps=48
    - pin: {phase: '1', node_type: DGXA100-40GB, nodes: 4, micro_batch: 5}
      words: --batch_size=5 --gradient_accumulation_steps=96

llama2-70b:
  spec:
    name: llama2-70b
    model: llama2-70b
    trainer: megatron
    training: {precision: mixed-bf16, optimizer: adamw, attention: flash, tp: auto, pp: auto, sharding: auto, recompute: auto}
    node_types: {DGXA100: {nodes: [16, 32, 64, 128, 256]}, DGXH100: {nodes: [32, 64, 128, 256]}}
    phases: [{name: '1', seq_len: 4096, global_batch: 1024, lr: '1.5e-4', tokens: 2T}]
    slurm: {max_time: 24h, restarts: auto}
    launch: {command: pretrain_gpt.py --data-path data/web_text_document --tokenizer-type Llama2Tokenizer --tokenizer-model data/tokenizer.model --lr-decay-style cosine --min-lr 1.5e-5 --lr-warmup-fraction 0.0042 --adam-beta2 0.95 --adam-eps 1e-5 --weight-decay 0.1}
  all_jobs: --global-batch-size 1024 --lr 1.5e-4 --seq-length 4096 --train-iters 476838 --use-distributed-optimizer --bf16 --sequence-parallel --overlap-grad-reduce --overlap-param-gather --num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64 --kv-channels 128 --group-query-attention --num-query-groups 8 --swiglu --normalization RMSNorm --disable-bias-linear --untie-embeddings-and-output-weights --max-position-embeddings 4096 --eval-interval 1000 --position-embedding-type rope --rotary-base 10000 --hidden-dropout 0 --attention-dropout 0 --exit-signal-handler --save /ckpt --load /ckpt --save-interval N
  jobs:
    - pin: {phase: '1', node_type: DGXA100, nodes: 16, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4
    - pin: {phase: '1', node_type: DGXA100, nodes: 32, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4
    - pin: {phase: '1', node_type: DGXA100, nodes: 64, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4
    - pin: {phase: '1', node_type: DGXA100, nodes: 128, micro_batch: 2, tp: 8, pp: 2, sharding: zero1, recompute: none}
      words: --micro-batch-size 2 --tensor-model-parallel-size 8 --pipeline-model-parallel-size 2
    - pin: {phase: '1', node_type: DGXA100, nodes: 256, micro_batch: 2, tp: 8, pp: 2, sharding: zero1, recompute: none}
      words: --micro-batch-size 2 --tensor-model-parallel-size 8 --pipeline-model-parallel-size 2
    - pin: {phase: '1', node_type: DGXH100, nodes: 32, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4
    - pin: {phase: '1', node_type: DGXH100, nodes: 64, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4
    - pin: {phase: '1', node_type: DGXH100, nodes: 128, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4
    - pin: {phase: '1', node_type: DGXH100, nodes: 256, micro_batch: 1, tp: 4, pp: 4, sharding: zero1, recompute: none}
      words: --micro-batch-size 1 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4

llama2-7b:
  spec:
    name: llama2-7b
    model: llama2-7b
    trainer: megatron
    training: {precision: mixed-bf16, optimizer: adamw, attention: flash, tp: auto, pp: auto, sharding: auto, recompute: auto}
    node_types: {DGXA100: {nodes: [16, 32, 64, 128]}, DGXH100: {nodes: [8, 16, 32, 64]}}
    phases: [{name: '1', seq_len: 4096, global_batch: 1024, lr: 3e-4, tokens: 2T}]
    slurm: {max_time: 24h, restarts: auto}
    launch: {command: pretrain_gpt.py --data-path data/web_text_document --tokenizer-type Llama2Tokenizer --tokenizer-model data/tokenizer.model --lr-decay-style cosine --min-lr 3e-5 --lr-warmup-fraction 0.0042 --adam-beta2 0.95 --adam-eps 1e-5 --weight-decay 0.1}
  all_jobs: --global-batch-size 1024 --micro-batch-size 1 --lr 3e-4 --tensor-model-parallel-size 1 --pipeline-model-parallel-size 1 --seq-length 4096 --train-iters 476838 --use-distributed-optimizer --bf16 --overlap-grad-reduce --overlap-param-gather --num-layers 32 --hidden-size 4096 --ffn-hidden-size 11008 --num-attention-heads 32 --kv-channels 128 --swiglu --normalization RMSNorm --disable-bias-linear --untie-embeddings-and-output-weights --max-position-embeddings 4096 --eval-interval 1000 --position-embedding-type rope --rotary-base 10000 --hidden-dropout 0 --attention-dropout 0 --exit-signal-handler --save /ckpt --load /ckpt --save-interval N
  jobs:
    - pin: {phase: '1', node_type: DGXA100, nodes: 16, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXA100, nodes: 32, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXA100, nodes: 64, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXA100, nodes: 128, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXH100, nodes: 8, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXH100, nodes: 16, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXH100, nodes: 32, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""
    - pin: {phase: '1', node_type: DGXH100, nodes: 64, micro_batch: 1, tp: 1, pp: 1, sharding: zero1, recompute: none}
      words: ""

llama3-405b:
  spec:
    name: llama3-405b
    model: llama3-405b
    trainer: megatron
    training: {precision: mixed-bf16, optimizer: adamw, attention: flash, tp: 8, pp: 16, vpp: auto, sharding: zero1, recompute: auto}
    node_types: {DGXH100: {nodes: [1024, 2048]}}
    variables: {WARMUP_ITERS: 8000, DECAY_ITERS: 2058000}
    phases: [{name: 4m, seq_len: 4096, global_batch_tokens: 4Mi, lr: 8e-5, tokens: 252M}, {name: 8m, continues: true, seq_len: 8192, global_batch_tokens: 8Mi, lr: 8e-5, tokens: 2.87T}, {name: 16m, continues: true, seq_len: 8192, global_batch_tokens: 16Mi, lr: 8e-5, tokens: 11.93T, variables: {WARMUP_ITERS: 4000, DECAY_ITERS: 1029000}}, {name: long, continues: true, seq_len: 131072, global_batch_tokens: 16Mi, lr: 8e-5, tokens: 800B, training: {cp: 16}, variables: {DECAY_ITERS: 1200000}}]
    slurm: {max_time: 24h, restarts: auto}
    launch: {command: pretrain_gpt.py --data-path data/web_text_document --tokenizer-type HuggingFaceTokenizer --tokenizer-model meta-llama/Llama-3.1-405B --lr-decay-style cosine --min-lr 8e-7 --lr-warmup-iters "$WARMUP_ITERS" --lr-decay-iters "$DECAY_ITERS"}
  all_jobs: --micro-batch-size 1 --lr 8e-5 --tensor-model-parallel-size 8 --pipeline-model-parallel-size 16 --use-distributed-optimizer --bf16 --sequence-parallel --overlap-grad-reduce --overlap-param-gather --num-layers 126 --hidden-size 16384 --ffn-hidden-size 53248 --num-attention-heads 128 --kv-channels 128 --group-query-attention --num-query-groups 8 --swiglu --normalization RMSNorm --disable-bias-linear --untie-embeddings-and-output-weights --max-position-embeddings 131072 --eval-interval 1000 --position-embedding-type rope --rotary-base 500000 --hidden-dropout 0 --attention-dropout 0 --exit-signal-handler --save /ckpt --load /ckpt --save-interval N
  jobs:
    - pin: {phase: 4m, node_type: DGXH100, nodes: 1024, micro_batch: 1, vpp: 8, recompute: none}
      words: --global-batch-size 1024 --pipeline-model-parallel-layout E|(t*1|)*126L --seq-length 4096 --train-iters 61 --dist-ckpt-optim-fully-reshardable
    - pin: {phase: 4m, node_type: DGXH100, nodes: 2048, micro_batch: 1, vpp: 1, recompute: none}
      words: --global-batch-size 1024 --pipeline-model-parallel-layout Et*7|(t*8|)*14t*7L --seq-length 4096 --train-iters 61 --dist-ckpt-optim-fully-reshardable
    - pin: {phase: 8m, node_type: DGXH100, nodes: 1024, micro_batch: 1, vpp: 8, recompute: full}
      words: --global-batch-size 1024 --pipeline-model-parallel-layout E|(t*1|)*126L --seq-length 8192 --train-iters 342192 --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --override-opt-param-scheduler --dist-ckpt-optim-fully-reshardable
    - pin: {phase: 8m, node_type: DGXH100, nodes: 2048, micro_batch: 1, vpp: 1, recompute: none}
      words: --global-batch-size 1024 --pipeline-model-parallel-layout Et*7|(t*8|)*14t*7L --seq-length 8192 --train-iters 342192 --override-opt-param-scheduler --dist-ckpt-optim-fully-reshardable
    - pin: {phase: 16m, node_type: DGXH100, nodes: 1024, micro_batch: 1, vpp: 6, recompute: full}
      words: --global-batch-size 2048 --pipeline-model-parallel-layout Et*1|(t*2|)*31(t*1|)*63L --seq-length 8192 --train-iters 1053276 --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --override-opt-param-scheduler --dist-ckpt-optim-fully-reshardable
    - pin: {phase: 16m, node_type: DGXH100, nodes: 2048, micro_batch: 1, vpp: 8, recompute: full}
      words: --global-batch-size 2048 --pipeline-model-parallel-layout E|(t*1|)*126L --seq-length 8192 --train-iters 1053276 --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --override-opt-param-scheduler --dist-ckpt-optim-fully-reshardable
    - pin: {phase: long, node_type: DGXH100, nodes: 1024, micro_batch: 1, vpp: 6, recompute: full}
      words: --global-batch-size 128 --pipeline-model-parallel-layout Et*1|(t*2|)*31(t*1|)*63L --seq-length 131072 --train-iters 1100960 --context-parallel-size 16 --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --override-opt-param-scheduler --override-ckpt-iteration 7
    - pin: {phase: long, node_type: DGXH100, nodes: 2048, micro_batch: 1, vpp: 8, recompute: full}
      words: --global-batch-size 128 --pipeline-model-parallel-layout E|(t*1|)*126L --seq-length 131072 --train-iters 1100960 --context-parallel-size 16 --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --override-opt-param-scheduler --override-ckpt-iteration 7

llama3-8b:
  spec:
    name: llama3-8b
    model: llama3-8b
    trainer: torchtitan-0.4
    training: {precision: amp-bf16, optimizer: adamw, attention: flash, tp: auto, sharding: auto, recompute: auto}
    node_types: {DGXH100: {nodes: [1, 4, 16, 64]}}
    phases: [{name: '1', seq_len: 8192, global_batch_tokens: 4Mi, lr: 3e-4, steps: 1000}]
    slurm: {max_time: 4h, restarts: auto}
    launch: {command: -m torchtitan.train --module torchtitan_recipes.models.llama3 --config llama3_8b}
  all_jobs: --module jobmatrix_recipe --config solved --output-dir /ckpt global_batch=512 micro_batch=1 lr=3e-4 seq_len=8192 steps=1000 pp=1 cp=1 ep=1 vpp=1 dp_replicate=1 recompute=none precision=amp-bf16 save_steps=N
  jobs:
    - pin: {phase: '1', node_type: DGXH100, nodes: 1, micro_batch: 1, tp: 2, sharding: zero2, recompute: none}
      words: tp=2 sharding=zero2
    - pin: {phase: '1', node_type: DGXH100, nodes: 4, micro_batch: 1, tp: 1, sharding: zero3, recompute: none}
      words: tp=1 sharding=zero3
    - pin: {phase: '1', node_type: DGXH100, nodes: 16, micro_batch: 1, tp: 1, sharding: zero3, recompute: none}
      words: tp=1 sharding=zero3
    - pin: {phase: '1', node_type: DGXH100, nodes: 64, micro_batch: 1, tp: 1, sharding: zero3, recompute: none}
      words: tp=1 sharding=zero3

qwen3-30b-a3b:
  spec:
    name: qwen3-30b-a3b
    model: qwen3-30b-a3b
    trainer: megatron
    training: {precision: mixed-bf16, optimizer: adamw, attention: flash, tp: auto, pp: auto, vpp: auto, ep: auto, etp: 1, sharding: zero1, recompute: auto}
    node_types: {DGXH100: {nodes: [32, 64, 128]}, GB200-NVL72: {nodes: [16, 32, 64]}}
    phases: [{name: '1', seq_len: 4096, global_batch: 1024, lr: 3e-4, tokens: 30T}]
    slurm: {max_time: 24h, restarts: auto}
    launch: {command: pretrain_gpt.py --data-path data/web_text_document --tokenizer-type HuggingFaceTokenizer --tokenizer-model Qwen/Qwen3-30B-A3B --lr-decay-style cosine --min-lr 3e-5 --lr-warmup-fraction 0.0003 --norm-epsilon 1e-6 --moe-aux-loss-coeff 1e-3}
  all_jobs: --global-batch-size 1024 --lr 3e-4 --tensor-model-parallel-size 1 --expert-tensor-parallel-size 1 --seq-length 4096 --train-iters 7152558 --use-distributed-optimizer --bf16 --overlap-grad-reduce --overlap-param-gather --num-layers 48 --hidden-size 2048 --ffn-hidden-size 6144 --num-attention-heads 32 --kv-channels 128 --group-query-attention --num-query-groups 4 --swiglu --normalization RMSNorm --disable-bias-linear --qk-layernorm --untie-embeddings-and-output-weights --num-experts 128 --moe-router-topk 8 --moe-ffn-hidden-size 768 --max-position-embeddings 4096 --eval-interval 1000 --position-embedding-type rope --rotary-base 1000000 --hidden-dropout 0 --attention-dropout 0 --moe-grouped-gemm --moe-token-dispatcher-type alltoall --exit-signal-handler --save /ckpt --load /ckpt --save-interval N
  jobs:
    - pin: {phase: '1', node_type: DGXH100, nodes: 32, micro_batch: 2, tp: 1, pp: 4, ep: 8, vpp: 8, recompute: none}
      words: --micro-batch-size 2 --pipeline-model-parallel-size 4 --expert-model-parallel-size 8 --pipeline-model-parallel-layout Et*1|(t*2|)*17(t*1|)*13L
    - pin: {phase: '1', node_type: DGXH100, nodes: 64, micro_batch: 2, tp: 1, pp: 4, ep: 8, vpp: 5, recompute: none}
      words: --micro-batch-size 2 --pipeline-model-parallel-size 4 --expert-model-parallel-size 8 --pipeline-model-parallel-layout Et*2|(t*3|)*9(t*2|)*9t*1L
    - pin: {phase: '1', node_type: DGXH100, nodes: 128, micro_batch: 1, tp: 1, pp: 2, ep: 4, vpp: 6, recompute: none}
      words: --micro-batch-size 1 --pipeline-model-parallel-size 2 --expert-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 6
    - pin: {phase: '1', node_type: GB200-NVL72, nodes: 16, micro_batch: 4, tp: 1, pp: 1, ep: 16, vpp: 1, recompute: none}
      words: --micro-batch-size 4 --pipeline-model-parallel-size 1 --expert-model-parallel-size 16 --num-virtual-stages-per-pipeline-rank 1
    - pin: {phase: '1', node_type: GB200-NVL72, nodes: 32, micro_batch: 4, tp: 1, pp: 1, ep: 16, vpp: 1, recompute: none}
      words: --micro-batch-size 4 --pipeline-model-parallel-size 1 --expert-model-parallel-size 16 --num-virtual-stages-per-pipeline-rank 1
    - pin: {phase: '1', node_type: GB200-NVL72, nodes: 64, micro_batch: 4, tp: 1, pp: 1, ep: 16, vpp: 1, recompute: none}
      words: --micro-batch-size 4 --pipeline-model-parallel-size 1 --expert-model-parallel-size 16 --num-virtual-stages-per-pipeline-rank 1

xlnet:
  spec:
    name: xlnet
    model: {base: xlnet-large, mem_len: 384}
    trainer: xlnet
    training: {precision: fp32, optimizer: adam}
    node_types: {DGX2: {nodes: [1]}, DGXA100: {nodes: [1]}}
    phases: [{name: '1', seq_len: 512, global_batch: 32, lr: 4e-4, lr_scaling: {rule: sqrt, base_batch: 8192}, steps: 500000}]
    launch: {script: run.sub}
  all_jobs: NNODES=1 TRAIN_BATCH_SIZE=32 LEARNING_RATE=2.5e-5 SEQ_LEN=512 TRAIN_STEPS=500000 PHASE=1
  jobs:
    - pin: {phase: '1', node_type: DGX2, nodes: 1, micro_batch: 2}
      words: NODE_TYPE=DGX2 GPU_TYPE=v100-sxm3-32gb GPUS_PER_NODE=16 NUM_CORE_PER_HOST=16
    - pin: {phase: '1', node_type: DGXA100, nodes: 1, micro_batch: 4}
      words: NODE_TYPE=DGXA100 GPU_TYPE=a100-sxm4-80gb GPUS_PER_NODE=8 NUM_CORE_PER_HOST=8
