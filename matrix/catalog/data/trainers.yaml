# Each key under `settings` says what that setting holds. With m the micro batch, A the gradient
# steps and D the data-parallel size:
#   micro_batch m    per_gpu_batch m x A    global_batch m x A x D    node_batch m x a node's GPUs
#   gradient_steps A    total_gradient_steps A x D    lr_per_replica lr / D
# Jobs list their variables in this order. A job is passed each setting's `flag`, and the flags of
# its choices. matrix/catalog/trainers.py explains the keys. This file holds only names: whatever
# depends on the job is in the module of matrix/trainers/ that `behaviour` names.

generic:
  description: any script of your own; it is told every factor
  parallelism: [tp, pp, cp, ep, vpp]
  settings:
    nodes: {variable: NNODES, aliases: [NUM_NODES, NODES]}
    global_batch: {variable: GLOBAL_BATCH, aliases: [GLOBAL_BATCH_SIZE], flag: --global-batch}
    micro_batch: {variable: MICRO_BATCH, aliases: [MICRO_BATCH_SIZE], flag: --micro-batch}
    gradient_steps: {variable: GRADIENT_STEPS, aliases: [GRAD_ACCUM_STEPS], flag: --gradient-steps}
    lr: {variable: LR, aliases: [LEARNING_RATE], flag: --lr}
    seq_len: {variable: SEQ_LEN, flag: --seq-len, optional: true}
    steps: {variable: STEPS, flag: --steps, optional: true}
    tp: {variable: TP_SIZE, flag: --tp, default: 1, optional: true}
    pp: {variable: PP_SIZE, flag: --pp, default: 1, optional: true}
    cp: {variable: CP_SIZE, flag: --cp, default: 1, optional: true}
    ep: {variable: EP_SIZE, flag: --ep, default: 1, optional: true}
    etp: {variable: ETP_SIZE, flag: --etp, optional: true}
    vpp: {variable: VPP_SIZE, flag: --vpp, default: 1, optional: true}
    dp_replicate: {variable: DP_REPLICATE, flag: --dp-replicate, default: 1, optional: true}
    sharding: {variable: SHARDING, flag: --sharding, optional: true}
    recompute: {variable: RECOMPUTE, flag: --recompute, optional: true}
    recompute_layers: {variable: RECOMPUTE_LAYERS, flag: --recompute-layers, optional: true}
    overlap: {variable: OVERLAP, optional: true}
    precision: {variable: PRECISION, optional: true}
    grad_precision: {variable: GRAD_PRECISION, optional: true}
    fp8_params: {variable: FP8_PARAMS, optional: true}
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: WARMUP_STEPS, flag: --warmup-steps}
    decay_steps: {variable: DECAY_STEPS, flag: --decay-steps}
    decay: {variable: LR_DECAY, flag: --lr-decay}
    min_lr: {variable: MIN_LR, flag: --min-lr}
  source: defined by jobmatrix

nvidia-bert:
  aliases: [nvidia-bert-pytorch]
  description: NVIDIA's PyTorch BERT, and MLPerf's BERT scripts
  behaviour: nvidia-bert
  runtime: nvidia-bert
  script_launcher: srun
  training: {precision: mixed-fp16, optimizer: lamb}
  supports:
    precision: [fp32, tf32, mixed-fp16]
    optimizer: [lamb] # run_pretraining.py builds no other
    attention: [eager]
    recompute: [none, full]
    sharding: [ddp]
  fact_flags: {seq_len: --max_seq_length, steps: --max_steps}
  choice_flags: {mixed-fp16: [--fp16]}
  settings:
    nodes: {variable: NNODES, aliases: [DGXNNODES]}
    per_gpu_batch: {variable: BATCHSIZE, flag: --train_batch_size}
    lr: {variable: LR, flag: --learning_rate}
    gradient_steps: {variable: GRADIENT_STEPS, flag: --gradient_accumulation_steps}
    recompute: {variable: RECOMPUTE, switches: {full: [--checkpoint_activations]}, optional: true}
    phase: PHASE
  save_signal: TERM
  saves_on_signal: true
  counts_on: true
  script_constants:
    "1": {seq_len: 128, steps: 7038, precision: mixed-fp16, recompute: none}
    "2": {seq_len: 512, steps: 1563, precision: mixed-fp16, recompute: none}
  script_caveat: it saves under $PWD/checkpoints, so point its checkpointdir at $CHECKPOINT_DIR
  caveat: since 2022 run.sub ignores BATCHSIZE and GRADIENT_STEPS; for it, use nvidia-bert-2022
  source: NVIDIA/DeepLearningExamples, PyTorch/LanguageModeling/BERT

nvidia-bert-2022:
  base: nvidia-bert
  description: NVIDIA's PyTorch BERT with the variable names of its run.sub since 2022
  settings:
    per_gpu_batch: {variable: TRAIN_BATCH_SIZE, flag: --train_batch_size}
    lr: {variable: LEARNING_RATE, flag: --learning_rate}
    gradient_steps: {variable: GRADIENT_ACCUMULATION_STEPS, flag: --gradient_accumulation_steps}
    gpus_per_node: {variable: GPUS, default: 8, optional: true}
    precision: {variable: PRECISION, values: {mixed-fp16: fp16}, optional: true}
  script_constants:
    "1": {lr: 6e-3, seq_len: 128, steps: 7038, recompute: none}
    "2": {lr: 4e-3, seq_len: 512, steps: 1563, recompute: none}
  script_caveat: >-
    it saves under $PWD/results/$SLURM_JOB_ID, where phase 2 does not find phase 1, so point its
    host_output at $CHECKPOINT_DIR and INIT_CHECKPOINT at $CHECKPOINT_DIR/ckpt_7038.pt
  caveat: its run.sub never reads LEARNING_RATE
  source: NVIDIA/DeepLearningExamples, PyTorch/LanguageModeling/BERT/run.sub

nvidia-bert-tf:
  aliases: [nvidia-bert-tf1]
  description: NVIDIA's TensorFlow 1 BERT
  behaviour: nvidia-bert-tf
  runtime: tf1
  launcher: srun
  naming: nodes
  training: {precision: amp-fp16, optimizer: lamb}
  supports:
    precision: [fp32, tf32, amp-fp16]
    optimizer: [lamb, adam]
    attention: [eager]
    recompute: [none]
    sharding: [ddp]
  fact_flags: {seq_len: --max_seq_length, steps: --num_train_steps}
  choice_flags: {fp32: [--noamp], tf32: [--noamp], amp-fp16: [--amp], adam: [--optimizer_type, adam]}
  settings:
    nodes: NNODES
    micro_batch: {variable: BATCHSIZE, flag: --train_batch_size}
    lr_per_replica: {variable: LEARNING_RATE, flag: --learning_rate}
    gradient_steps: {variable: NUM_ACCUMULATION_STEPS, flag: --num_accumulation_steps}
    phase: PHASE
  script_constants:
    "1": {seq_len: 128, steps: 7038, precision: amp-fp16, optimizer: lamb}
    "2": {seq_len: 512, steps: 1564, precision: amp-fp16, optimizer: lamb}
  script_caveat: it saves under $PWD/checkpoints, so point its checkpointdir at $CHECKPOINT_DIR
  caveat: it multiplies LEARNING_RATE by the number of GPUs
  source: NVIDIA/DeepLearningExamples, TensorFlow/LanguageModeling/BERT

hf:
  aliases: [huggingface, transformers]
  description: the Hugging Face Trainer
  behaviour: huggingface
  runtime: hf
  supports:
    precision: [fp32, tf32, amp-fp16, amp-bf16, pure-bf16]
    optimizer: [adamw, adam, sgd, adafactor, adam-8bit]
    recompute: [none, full]
    sharding: [ddp, zero2, zero3, dataparallel]
  model_flags: [--config_name, --model_name_or_path]
  save_signal: TERM # for --enable_jit_checkpoint, which is not passed: its ranks do not agree on a step
  unplanned_flags:
    --auto_find_batch_size: the batch
    --per_gpu_train_batch_size: the batch
    --deepspeed: the sharding
    --parallelism_config: dp, and so the batch
    --tp_size: dp, and so the batch
  choice_flags: {sgd: [--optim, sgd], adafactor: [--optim, adafactor], adam-8bit: [--optim, adamw_bnb_8bit]}
  settings:
    nodes: {variable: NNODES, aliases: [NUM_NODES]}
    micro_batch: {variable: PER_DEVICE_TRAIN_BATCH_SIZE, aliases: [PER_DEVICE_BATCH_SIZE], flag: --per_device_train_batch_size}
    gradient_steps: {variable: GRADIENT_ACCUMULATION_STEPS, flag: --gradient_accumulation_steps, default: 1}
    lr: {variable: LEARNING_RATE, aliases: [LR], flag: --learning_rate}
    seq_len: {variable: SEQ_LEN, optional: true}
    steps: {variable: MAX_STEPS, flag: --max_steps, optional: true}
    sharding:
      variable: SHARDING
      switches: {zero2: [--fsdp, shard_grad_op auto_wrap], zero3: [--fsdp, full_shard auto_wrap]}
      optional: true
    recompute: {variable: RECOMPUTE, switches: {full: [--gradient_checkpointing]}, optional: true}
    precision:
      variable: PRECISION
      switches: {tf32: [--tf32, "true"], amp-fp16: [--fp16], amp-bf16: [--bf16]}
      optional: true
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: WARMUP_STEPS, flag: --warmup_steps}
    scheduler: {variable: LR_SCHEDULER_TYPE, flag: --lr_scheduler_type}
    options: {variable: LR_SCHEDULER_KWARGS, flag: --lr_scheduler_kwargs}
  caveat: plain `python` on a multi-GPU node means DataParallel, which loads the first GPU most
  source: huggingface/transformers, src/transformers/training_args.py

deepspeed:
  description: DeepSpeed, through its JSON config
  behaviour: deepspeed
  runtime: deepspeed
  training: {precision: mixed-fp16, optimizer: adam}
  supports:
    precision: [fp32, tf32, mixed-fp16, mixed-bf16]
    optimizer: [adam, adamw, lamb, sgd]
    recompute: [none, full]
    sharding: [ddp, zero1, zero2, zero3]
  parallelism: [tp, pp]
  sharded_optimizers: [adam, adamw] # runtime/engine.py, _do_optimizer_sanity_check
  tp_sharding: [ddp, zero1, zero2] # the same file, _configure_tensor_parallel_states
  uneven_stages: true
  config_flag: --deepspeed_config
  settings:
    nodes: {variable: NNODES, aliases: [NUM_NODES]}
    global_batch: {variable: TRAIN_BATCH_SIZE, key: train_batch_size}
    micro_batch: {variable: TRAIN_MICRO_BATCH_SIZE_PER_GPU, key: train_micro_batch_size_per_gpu}
    gradient_steps: {variable: GRADIENT_ACCUMULATION_STEPS, key: gradient_accumulation_steps}
    lr: {variable: LR, aliases: [LEARNING_RATE], key: optimizer.params.lr}
    seq_len: {variable: SEQ_LEN, optional: true}
    steps: {variable: STEPS, optional: true}
    tp: {variable: TP_SIZE, key: tensor_parallel.autotp_size, default: 1, optional: true}
    pp: {variable: PP_SIZE, key: pipeline.stages, default: 1, optional: true}
    sharding: {variable: SHARDING, key: zero_optimization.stage, optional: true}
    recompute: {variable: RECOMPUTE, optional: true}
    precision: {variable: PRECISION, optional: true}
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: WARMUP_NUM_STEPS, key: scheduler.params.warmup_num_steps}
    decay_steps: {variable: TOTAL_NUM_STEPS, key: scheduler.params.total_num_steps}
    min_lr_factor: {variable: COS_MIN_RATIO, key: scheduler.params.cos_min_ratio}
  source: deepspeedai/DeepSpeed, deepspeed/runtime/config.py

megatron:
  aliases: [megatron-lm]
  description: Megatron-LM
  behaviour: megatron
  runtime: megatron
  training: {precision: mixed-bf16, optimizer: adam, attention: flash}
  supports:
    precision: [fp32, mixed-fp16, mixed-bf16, fp8, mxfp8]
    optimizer: [adam, adamw, sgd, sgd-momentum, muon]
    sharding: [ddp, zero1]
  parallelism: [tp, pp, cp, ep, vpp]
  uneven_stages: true
  limits: &megatron-limits [experts-need-sequence-parallel, no-etp-with-biases, no-muon-in-fp16] # moe_layer.py, transformer_config.py, optimizer/
  sharded_optimizers: [adam, adamw, muon] # DistributedOptimizer asserts it; Muon is sharded by layer
  save_signal: TERM
  saves_on_signal: true
  unplanned_flags:
    --rampup-batch-size: the batch up to core 0.17, and is ignored from 0.18
    --decrease-batch-size-if-needed: the batch
    --tensor-parallel-num-weight-shards: dp
    --fp8-format: the precision
    --fp4-format: the precision
    --use-torch-fsdp2: the sharding
    --use-megatron-fsdp: the sharding
    --recompute-activations: what is recomputed
    --overlap-grad-reduce: what overlaps
    --account-for-embedding-in-pipeline-split: the pipeline's stages
    --account-for-loss-in-pipeline-split: the pipeline's stages
    --decoder-first-pipeline-num-layers: the pipeline's stages
    --decoder-last-pipeline-num-layers: the pipeline's stages
    --pipeline-model-parallel-layout: the pipeline's stages
  environment: {CUDA_DEVICE_MAX_CONNECTIONS: "1"} # with tp it refuses to start otherwise
  choice_flags:
    sgd: [--optimizer, sgd, --sgd-momentum, "0"]
    sgd-momentum: [--optimizer, sgd]
    muon: [--optimizer, muon]
    fp8: [--bf16]
  sequence_parallel: true
  settings:
    nodes: {variable: NUM_NODES, aliases: [NNODES]}
    global_batch: {variable: GBS, aliases: [GLOBAL_BATCH_SIZE], flag: --global-batch-size, replaced_by: [--step-batch-size-schedule]}
    micro_batch: {variable: MBS, aliases: [MICRO_BATCH_SIZE], flag: --micro-batch-size}
    lr: {variable: LR, flag: --lr}
    tp: {variable: TP_SIZE, aliases: [TP], flag: --tensor-model-parallel-size, default: 1}
    pp: {variable: PP_SIZE, aliases: [PP], flag: --pipeline-model-parallel-size, default: 1}
    cp: {variable: CP_SIZE, aliases: [CP], flag: --context-parallel-size, default: 1, optional: true}
    ep: {variable: EP_SIZE, aliases: [EP], flag: --expert-model-parallel-size, default: 1, optional: true}
    etp: {variable: ETP_SIZE, aliases: [ETP], flag: --expert-tensor-parallel-size, optional: true}
    vpp:
      variable: VPP_SIZE
      flag: --num-virtual-stages-per-pipeline-rank
      replaced_by: [--pipeline-model-parallel-layout, --num-layers-per-virtual-pipeline-stage]
      default: 1
      optional: true
    uneven_layout:
      variable: PIPELINE_LAYOUT
      flag: --pipeline-model-parallel-layout
      replaced_by: [--pipeline-model-parallel-layout]
      optional: true
    dp_replicate: {variable: DP_REPLICATE, flag: --num-distributed-optimizer-instances, default: 1, optional: true}
    seq_len: {variable: SEQ_LEN, aliases: [SEQ_LENGTH], flag: --seq-length, optional: true}
    steps: {variable: TRAIN_ITERS, flag: --train-iters, replaced_by: [--train-samples], optional: true}
    sharding: {variable: SHARDING, switches: {zero1: [--use-distributed-optimizer]}, optional: true}
    recompute:
      variable: RECOMPUTE
      switches: {selective: [--recompute-granularity, selective], full: [--recompute-granularity, full]}
      optional: true
    recompute_layers: {variable: RECOMPUTE_LAYERS, flag: --recompute-num-layers, optional: true}
    precision:
      variable: PRECISION
      switches: {mixed-fp16: [--fp16], mixed-bf16: [--bf16], mxfp8: [--fp8-recipe, mxfp8, --bf16]}
      optional: true
    grad_precision:
      variable: GRAD_PRECISION
      switches: {fp32: [--accumulate-allreduce-grads-in-fp32], bf16: [--grad-reduce-in-bf16]}
      optional: true
    fp8_params: {variable: FP8_PARAMS, switches: {"true": [--fp8-param-gather]}, optional: true}
    overlap: {variable: OVERLAP, optional: true}
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: LR_WARMUP_ITERS, flag: --lr-warmup-iters}
    decay_steps: {variable: LR_DECAY_ITERS, flag: --lr-decay-iters}
    warmup_samples: {variable: LR_WARMUP_SAMPLES, flag: --lr-warmup-samples}
    decay_samples: {variable: LR_DECAY_SAMPLES, flag: --lr-decay-samples}
    warmup_init: {variable: LR_WARMUP_INIT, flag: --lr-warmup-init}
    decay: {variable: LR_DECAY_STYLE, flag: --lr-decay-style}
    min_lr: {variable: MIN_LR, flag: --min-lr}
  source: NVIDIA/Megatron-LM, megatron/training/arguments.py

nemo:
  aliases: [megatron-bridge]
  description: NeMo's Megatron Bridge, through overrides on a recipe
  behaviour: bridge
  runtime: megatron
  flag_separator: "="
  training: {precision: mixed-bf16, optimizer: adam, attention: flash, sharding: zero1, etp: 1, fp8_params: true} # as in its recipes and fp8 presets
  supports:
    precision: [mixed-fp16, mixed-bf16, fp8, mxfp8]
    optimizer: [adam, adamw, muon]
    attention: [flash]
    sharding: [ddp, zero1]
  parallelism: [tp, pp, cp, ep, vpp]
  uneven_stages: true
  sequence_parallel: true
  limits: *megatron-limits
  model_flags: [--model, --recipe]
  save_signal: TERM
  saves_on_signal: true
  choice_flags: {muon: [optimizer.optimizer=muon]}
  settings:
    nodes: {variable: NUM_NODES, aliases: [NNODES]}
    global_batch: {variable: GBS, aliases: [GLOBAL_BATCH_SIZE], flag: train.global_batch_size}
    micro_batch: {variable: MBS, aliases: [MICRO_BATCH_SIZE], flag: train.micro_batch_size}
    lr: {variable: LR, flag: optimizer.lr}
    tp: {variable: TP_SIZE, aliases: [TP], flag: model.tensor_model_parallel_size, default: 1}
    pp: {variable: PP_SIZE, aliases: [PP], flag: model.pipeline_model_parallel_size, default: 1}
    cp: {variable: CP_SIZE, aliases: [CP], flag: model.context_parallel_size, default: 1, optional: true, always: true}
    ep: {variable: EP_SIZE, aliases: [EP], flag: model.expert_model_parallel_size, default: 1, optional: true, always: true}
    etp: {variable: ETP_SIZE, aliases: [ETP], optional: true}
    vpp: {variable: VPP_SIZE, flag: model.virtual_pipeline_model_parallel_size, default: 1, optional: true}
    uneven_layout: {variable: PIPELINE_LAYOUT, optional: true}
    dp_replicate: {variable: DP_REPLICATE, flag: ddp.num_distributed_optimizer_instances, default: 1, optional: true}
    seq_len: {variable: SEQ_LEN, aliases: [SEQ_LENGTH], flag: dataset.seq_length, optional: true}
    steps: {variable: TRAIN_ITERS, flag: train.train_iters, optional: true}
    sharding:
      variable: SHARDING
      switches:
        ddp: [optimizer.use_distributed_optimizer=false, ddp.use_distributed_optimizer=false]
        zero1: [optimizer.use_distributed_optimizer=true, ddp.use_distributed_optimizer=true]
      optional: true
    recompute:
      variable: RECOMPUTE
      switches:
        none: [model.recompute_granularity=null]
        selective: [model.recompute_granularity=selective]
        full: [model.recompute_granularity=full]
      optional: true
    recompute_layers: {variable: RECOMPUTE_LAYERS, flag: model.recompute_num_layers, optional: true}
    precision:
      variable: PRECISION
      switches:
        mixed-fp16: [mixed_precision=fp16_mixed]
        mixed-bf16: [mixed_precision=bf16_mixed]
        fp8: [mixed_precision=bf16_with_fp8_current_scaling_mixed]
        mxfp8: [mixed_precision=bf16_with_mxfp8_mixed]
      optional: true
    overlap: {variable: OVERLAP, optional: true}
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: LR_WARMUP_ITERS, flag: scheduler.lr_warmup_iters}
    decay_steps: {variable: LR_DECAY_ITERS, flag: scheduler.lr_decay_iters}
    warmup_init: {variable: LR_WARMUP_INIT, flag: scheduler.lr_warmup_init}
    decay: {variable: LR_DECAY_STYLE, flag: scheduler.lr_decay_style}
    min_lr: {variable: MIN_LR, flag: optimizer.min_lr}
  caveat: the overrides are those of scripts/training/run_recipe.py; NeMo 1 and 2 spell them otherwise, so give those the variables
  source: NVIDIA-NeMo/Megatron-Bridge, scripts/training/run_recipe.py

nanogpt:
  description: nanoGPT's train.py
  behaviour: nanogpt
  runtime: nanogpt
  flag_separator: "="
  training: {precision: amp-bf16, attention: flash}
  supports:
    precision: [fp32, tf32, amp-fp16, amp-bf16]
    optimizer: [adamw]
    recompute: [none]
    sharding: [ddp]
  settings:
    nodes: {variable: NNODES, aliases: [NUM_NODES]}
    micro_batch: {variable: BATCH_SIZE, flag: --batch_size}
    total_gradient_steps: {variable: GRADIENT_ACCUMULATION_STEPS, flag: --gradient_accumulation_steps, default: 40}
    lr: {variable: LEARNING_RATE, aliases: [LR], flag: --learning_rate}
    seq_len: {variable: BLOCK_SIZE, flag: --block_size, optional: true}
    steps: {variable: MAX_ITERS, flag: --max_iters, optional: true}
    precision:
      variable: PRECISION
      switches: {fp32: [--dtype=float32], tf32: [--dtype=float32], amp-fp16: [--dtype=float16], amp-bf16: [--dtype=bfloat16]}
      optional: true
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: WARMUP_ITERS, flag: --warmup_iters}
    decay_steps: {variable: LR_DECAY_ITERS, flag: --lr_decay_iters}
    min_lr: {variable: MIN_LR, flag: --min_lr}
  caveat: gradient_accumulation_steps counts the steps of all GPUs together
  source: karpathy/nanoGPT, train.py

torchtitan:
  aliases: [torchtitan-0.2]
  description: torchtitan 0.2
  behaviour: torchtitan
  runtime: torchtitan
  training: {precision: amp-bf16, attention: flash, recompute: selective, sharding: zero3, etp: 1}
  supports:
    precision: [amp-bf16, fp32, pure-bf16, fp8, mxfp8]
    optimizer: [adamw, adam]
    attention: [flash]
    sharding: [zero2, zero3]
  parallelism: [tp, pp, cp, ep, vpp]
  pipeline_sharding: [zero2, zero3]
  uneven_stages: true
  torch_pipelining: true
  limits: [etp-is-1-or-tp, ep-fills-tp-and-cp, replicas-need-shards] # parallel_dims.py, parallelize.py
  sequence_parallel: true
  seq_len_multiple: 2 # distributed/parallel_dims.py, seq_len_divisor
  tp_above_kv_heads: false
  fp32_without_dp: true # distributed/utils.py, maybe_enable_amp
  model_flags: [--model.flavor, --job.config_file]
  choice_flags: {adam: [--optimizer.name, Adam], adamw: [--optimizer.name, AdamW]}
  settings:
    nodes: {variable: NNODES, aliases: [NUM_NODES]}
    global_batch: {variable: GLOBAL_BATCH_SIZE, flag: --training.global_batch_size}
    micro_batch: {variable: LOCAL_BATCH_SIZE, flag: --training.local_batch_size}
    lr: {variable: LR, flag: --optimizer.lr}
    seq_len: {variable: SEQ_LEN, flag: --training.seq_len, optional: true}
    steps: {variable: STEPS, flag: --training.steps, optional: true}
    tp: {variable: TP_SIZE, flag: --parallelism.tensor_parallel_degree, default: 1, optional: true, always: true}
    pp: {variable: PP_SIZE, flag: --parallelism.pipeline_parallel_degree, default: 1, optional: true, always: true}
    cp: {variable: CP_SIZE, flag: --parallelism.context_parallel_degree, default: 1, optional: true, always: true}
    ep: {variable: EP_SIZE, flag: --parallelism.expert_parallel_degree, default: 1, optional: true, always: true}
    etp: {variable: ETP_SIZE, flag: --parallelism.expert_tensor_parallel_degree, default: 1, optional: true, always: true}
    vpp: {variable: VPP_SIZE, default: 1, optional: true}
    dp_replicate: {variable: DP_REPLICATE, flag: --parallelism.data_parallel_replicate_degree, default: 1, optional: true, always: true}
    sharding:
      variable: SHARDING
      switches:
        zero2: [--parallelism.fsdp_reshard_after_forward, never]
        zero3: [--parallelism.fsdp_reshard_after_forward, always]
      optional: true
    recompute:
      variable: RECOMPUTE
      switches:
        none: [--activation_checkpoint.mode, none]
        full: [--activation_checkpoint.mode, full]
        # Without "op", selective means every second layer in full.
        selective: [--activation_checkpoint.mode, selective, --activation_checkpoint.selective_ac_option, op]
      optional: true
    precision:
      variable: PRECISION
      switches:
        fp32: [--training.mixed_precision_param, float32, --training.dtype, float32]
        pure-bf16: [--training.dtype, bfloat16, --training.mixed_precision_param, bfloat16]
        amp-bf16: [--training.mixed_precision_param, bfloat16, --training.dtype, float32]
        fp8: [--model.converters, quantize.linear.float8, --training.mixed_precision_param, bfloat16]
        mxfp8: [--model.converters, quantize.linear.mx, --training.mixed_precision_param, bfloat16]
      optional: true
    phase: PHASE
  schedule_settings:
    warmup_steps: {variable: WARMUP_STEPS, flag: --lr_scheduler.warmup_steps}
    decay_steps: {variable: DECAY_STEPS, flag: --lr_scheduler.total_steps}
    decay: {variable: DECAY_TYPE, flag: --lr_scheduler.decay_type}
    min_lr_factor: {variable: MIN_LR_FACTOR, flag: --lr_scheduler.min_lr_factor}
  caveat: 0.3 and later refuse these flags; for 0.4, use torchtitan-0.4. LOCAL_BATCH_SIZE is the micro batch, so under pp a script of your own must pass it as pipeline_parallel_microbatch_size
  source: pytorch/torchtitan v0.2.0, torchtitan/config/job_config.py

torchtitan-0.4:
  description: torchtitan 0.4, through a generated recipe that wraps yours
  behaviour: torchtitan-recipe
  runtime: torchtitan
  recipe: true
  training: {precision: amp-bf16, attention: flash, recompute: selective, sharding: zero3, etp: 1}
  supports:
    precision: [amp-bf16, fp32, pure-bf16, mxfp8]
    optimizer: [adamw, muon]
    attention: [flash]
    sharding: [zero2, zero3]
  parallelism: [tp, pp, cp, ep, vpp]
  pipeline_sharding: [zero2, zero3]
  uneven_stages: true
  torch_pipelining: true
  limits: [ep-at-least-tp, no-pp-when-tied, cp-splits-kv-heads] # config/validation.py
  sequence_parallel: true
  tp_above_kv_heads: false # config/validation.py
  model_flags: [--config]
  settings:
    nodes: {variable: NNODES, aliases: [NUM_NODES]}
    global_batch: GLOBAL_BATCH_SIZE
    micro_batch: LOCAL_BATCH_SIZE
    lr: LR
    seq_len: {variable: SEQ_LEN, optional: true}
    steps: {variable: STEPS, optional: true}
    tp: {variable: TP_SIZE, default: 1, optional: true}
    pp: {variable: PP_SIZE, default: 1, optional: true}
    cp: {variable: CP_SIZE, default: 1, optional: true}
    ep: {variable: EP_SIZE, default: 1, optional: true}
    vpp: {variable: VPP_SIZE, default: 1, optional: true}
    dp_replicate: {variable: DP_REPLICATE, default: 1, optional: true}
    sharding: {variable: SHARDING, optional: true}
    recompute: {variable: RECOMPUTE, optional: true}
    precision: {variable: PRECISION, optional: true}
    phase: PHASE
  schedule_settings:
    warmup_steps: WARMUP_STEPS
    decay_steps: DECAY_STEPS
    decay: DECAY_TYPE
    min_lr_factor: MIN_LR_FACTOR
  caveat: it counts tokens; these variables count samples, and the generated recipe multiplies them by the length
  source: torchtitan 0.4.0, torchtitan/config/configs.py and loader.py

xlnet:
  description: XLNet's train_gpu.py
  runtime: tf1
  launcher: single
  flag_separator: "="
  training: {optimizer: adam}
  supports: {precision: [fp32], optimizer: [adam, adamw], attention: [eager], recompute: [none], sharding: [ddp]}
  max_nodes: 1
  micro_batch_multiple: 2
  micro_batch_reason: bi_data runs half of each GPU's batch backwards
  settings:
    nodes: {variable: NNODES, default: 1}
    gpus_per_node: {variable: NUM_CORE_PER_HOST, flag: --num_core_per_host}
    global_batch: {variable: TRAIN_BATCH_SIZE, flag: --train_batch_size}
    lr: {variable: LEARNING_RATE, flag: --learning_rate}
    seq_len: {variable: SEQ_LEN, flag: --seq_len, optional: true}
    steps: {variable: TRAIN_STEPS, flag: --train_steps, optional: true}
    phase: PHASE
  caveat: it has no gradient accumulation, and uses one host
  source: zihangdai/xlnet, train_gpu.py

caffe:
  aliases: [bvlc-caffe, hipcaffe]
  description: BVLC Caffe and hipCaffe
  runtime: caffe
  launcher: single
  training: {optimizer: sgd-momentum}
  supports: {precision: [fp32], optimizer: [sgd, sgd-momentum, adam], attention: [eager], recompute: [none], sharding: [ddp]}
  max_nodes: 1
  settings:
    nodes: {variable: NNODES, default: 1}
    micro_batch: {variable: BATCH_SIZE, key: batch_size}
    gradient_steps: {variable: ITER_SIZE, key: iter_size, default: 1}
    lr: {variable: BASE_LR, key: base_lr}
    steps: {variable: MAX_ITER, key: max_iter, optional: true}
    phase: PHASE
  caveat: batch_size is per GPU, so the global batch grows with the GPUs
  source: BVLC/caffe, docs/multigpu.md

nvcaffe:
  base: caffe
  description: NVIDIA's Caffe
  max_nodes: null
  settings:
    micro_batch: null
    node_batch: {variable: BATCH_SIZE, key: batch_size}
  caveat: batch_size is for the whole host; it is divided among the GPUs, rounding up
  source: NVIDIA/caffe, src/caffe/net.cpp
