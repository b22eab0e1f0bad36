# The formats of settings that `validate` reads. Settings are of the first format that fits them.
#
#   signs      lists of keys; the settings must have one key of each list. `*.json` is any JSON file
#   keys       for each quantity, the dotted keys that may hold it; the first that is given wins
#   defaults   what the trainer assumes for a quantity that is left out
#   elsewhere  quantities that, when left out, come from a file that is not read
#   under      prefixes below which all the keys may stand
#   trainer    the entry of trainers.yaml that reads the same quantities
#   program    if given, the settings are not in a file: they are the flags and the variables of a
#              command whose program matches this pattern
#   micro_batch_is_a_ceiling  the trainer takes a smaller micro batch where the batch needs one
#
# Beside the quantities of a job, `keys` may name `decay_style`, `decay_start` and `decay_length`;
# `samples_per_prompt`, which multiplies the global batch; and `dynamic_batch`, a switch that makes
# the trainer ignore the micro batch.

torchtitan:
  trainer: torchtitan
  under: [modules.pre_trainer.overrides] # in Primus
  signs:
    - [training.local_batch_size, training.batch_size, training.seq_len, training.global_batch_size]
    - [job, parallelism, model.flavor, optimizer.lr, modules.pre_trainer.framework]
  keys:
    micro_batch: [training.local_batch_size, training.batch_size]
    global_batch: [training.global_batch_size]
    lr: [optimizer.lr]
    seq_len: [training.seq_len]
    steps: [training.steps]
    warmup_steps: [lr_scheduler.warmup_steps, training.warmup_steps]
    tp: [parallelism.tensor_parallel_degree, training.tensor_parallel_degree]
    pp: [parallelism.pipeline_parallel_degree, experimental.pipeline_parallel_degree]
    cp: [parallelism.context_parallel_degree, experimental.context_parallel_degree]
    ep: [parallelism.expert_parallel_degree]
    etp: [parallelism.expert_tensor_parallel_degree]
    dp_shard: [parallelism.data_parallel_shard_degree, training.data_parallel_shard_degree]
    dp_replicate: [parallelism.data_parallel_replicate_degree, training.data_parallel_replicate_degree]
  defaults: {tp: 1, pp: 1, cp: 1, ep: 1, dp_replicate: 1}
  source: pytorch/torchtitan, torchtitan/config/job_config.py

nemo:
  trainer: nemo
  under: [training]
  signs:
    - [model.micro_batch_size, model.data.train_ds.micro_batch_size]
    - [trainer, model.tensor_model_parallel_size]
  keys:
    nodes: [trainer.num_nodes]
    gpus_per_node: [trainer.devices, trainer.gpus]
    # Fine-tuning takes its batch from the data set. accumulate_grad_batches is never used.
    micro_batch: [model.data.train_ds.micro_batch_size, model.micro_batch_size]
    global_batch: [model.data.train_ds.global_batch_size, model.global_batch_size]
    lr: [model.optim.lr]
    seq_len: [model.encoder_seq_length]
    steps: [trainer.max_steps]
    warmup_steps: [model.optim.sched.warmup_steps]
    tp: [model.tensor_model_parallel_size]
    pp: [model.pipeline_model_parallel_size]
    cp: [model.context_parallel_size]
    ep: [model.expert_model_parallel_size]
    vpp: [model.virtual_pipeline_model_parallel_size]
    layers: [model.num_layers]
    heads: [model.num_attention_heads]
    kv_heads: [model.num_query_groups]
    experts: [model.num_moe_experts]
  defaults: {tp: 1, pp: 1, cp: 1, ep: 1}
  source: NVIDIA/NeMo-Framework-Launcher, launcher_scripts/conf/training

nanotron:
  signs: [[tokens.micro_batch_size], [parallelism, tokens.batch_accumulation_per_replica]]
  keys:
    micro_batch: [tokens.micro_batch_size]
    gradient_steps: [tokens.batch_accumulation_per_replica]
    lr: [optimizer.learning_rate_scheduler.learning_rate]
    seq_len: [tokens.sequence_length]
    steps: [tokens.train_steps]
    warmup_steps: [optimizer.learning_rate_scheduler.lr_warmup_steps]
    decay_start: [optimizer.learning_rate_scheduler.lr_decay_starting_step]
    decay_length: [optimizer.learning_rate_scheduler.lr_decay_steps]
    dp: [parallelism.dp]
    tp: [parallelism.tp]
    pp: [parallelism.pp]
    cp: [parallelism.context_parallel_size]
    ep: [parallelism.expert_parallel_size]
    heads: [model.model_config.num_attention_heads]
    kv_heads: [model.model_config.num_key_value_heads]
  defaults: {cp: 1, ep: 1}
  source: huggingface/nanotron, src/nanotron/config/config.py

gpt-neox:
  signs: [[pipe_parallel_size, model_parallel_size]]
  keys:
    nodes: [num_nodes]
    gpus_per_node: [num_gpus]
    gpus: [global_num_gpus]
    micro_batch: [train_micro_batch_size_per_gpu]
    gradient_steps: [gradient_accumulation_steps, gas]
    global_batch: [train_batch_size]
    lr: [optimizer.params.lr, lr]
    seq_len: [seq_length]
    steps: [train_iters]
    decay_steps: [lr_decay_iters]
    decay_style: [lr_decay_style]
    tp: [model_parallel_size]
    pp: [pipe_parallel_size]
    cp: [context_parallel_size]
    heads: [num_attention_heads]
    kv_heads: [num_kv_heads]
  defaults: {gradient_steps: 1, tp: 1, pp: 1, cp: 1, ep: 1}
  source: EleutherAI/gpt-neox, configs/neox_arguments.md

llm-foundry:
  under: [parameters]
  signs: [[global_train_batch_size], [train_loader]]
  keys:
    micro_batch: [device_train_microbatch_size]
    global_batch: [global_train_batch_size]
    lr: [optimizer.lr]
    seq_len: [max_seq_len]
    tp: [tp_config.tensor_parallel_degree]
  micro_batch_is_a_ceiling: true
  source: mosaicml/llm-foundry, llmfoundry/utils/config_utils.py

litgpt:
  signs: [[train.micro_batch_size], [train.global_batch_size], [devices, num_nodes, out_dir]]
  keys:
    nodes: [num_nodes]
    gpus_per_node: [devices]
    micro_batch: [train.micro_batch_size]
    global_batch: [train.global_batch_size]
    lr: [optimizer.init_args.lr, train.learning_rate]
    seq_len: [train.max_seq_length]
    steps: [train.max_steps]
    warmup_steps: [train.lr_warmup_steps]
  defaults: {nodes: 1}
  source: Lightning-AI/litgpt, litgpt/args.py

torchtune:
  signs: [[model._component_], [batch_size], [optimizer, gradient_accumulation_steps]]
  keys:
    micro_batch: [batch_size]
    gradient_steps: [gradient_accumulation_steps]
    lr: [optimizer.lr]
    seq_len: [tokenizer.max_seq_len]
    warmup_steps: [lr_scheduler.num_warmup_steps]
    tp: [tensor_parallel_dim]
    cp: [context_parallel_dim]
    dp_shard: [data_parallel_shard_dim]
    dp_replicate: [data_parallel_replicate_dim]
  defaults: {gradient_steps: 1}
  source: pytorch/torchtune, recipes/full_finetune_distributed.py

primus:
  under: [modules.pre_trainer.overrides, modules.post_trainer.overrides]
  signs:
    - [modules.pre_trainer.framework, modules.post_trainer.framework]
    - [micro_batch_size, global_batch_size]
  keys:
    micro_batch: [micro_batch_size]
    global_batch: [global_batch_size]
    lr: [lr, finetune_lr]
    seq_len: [seq_length]
    steps: [train_iters]
    warmup_steps: [lr_warmup_iters]
    decay_steps: [lr_decay_iters]
    decay_style: [lr_decay_style]
    tp: [tensor_model_parallel_size]
    pp: [pipeline_model_parallel_size]
    cp: [context_parallel_size]
    ep: [expert_model_parallel_size]
    etp: [expert_tensor_parallel_size]
    vpp: [num_virtual_stages_per_pipeline_rank, virtual_pipeline_model_parallel_size]
  elsewhere: [ep] # the model's own file may set it
  source: AMD-AGI/Primus, examples/megatron/configs

olmo:
  signs: [[global_train_batch_size, device_train_microbatch_size]]
  keys:
    micro_batch: [device_train_microbatch_size]
    global_batch: [global_train_batch_size]
    lr: [optimizer.learning_rate, optimizer.lr]
    seq_len: [model.max_sequence_length, max_seq_len]
  defaults: {tp: 1, pp: 1, cp: 1, ep: 1}
  source: allenai/OLMo, olmo/config.py

axolotl:
  trainer: hf
  signs: [[base_model], [micro_batch_size, datasets, pretraining_dataset]]
  keys:
    micro_batch: [micro_batch_size]
    gradient_steps: [gradient_accumulation_steps]
    per_gpu_batch: [batch_size]
    lr: [learning_rate]
    seq_len: [sequence_len]
    steps: [max_steps]
    warmup_steps: [warmup_steps]
    tp: [tensor_parallel_size]
    cp: [context_parallel_size, sequence_parallel_degree]
    dp_shard: [dp_shard_size]
    dp_replicate: [dp_replicate_size]
  defaults: {gradient_steps: 1, tp: 1, pp: 1, cp: 1, ep: 1}
  source: axolotl-ai-cloud/axolotl, src/axolotl/utils/schemas

llamafactory: # and any other file of the Hugging Face Trainer's arguments
  trainer: hf
  signs: [[per_device_train_batch_size]]
  keys:
    micro_batch: [per_device_train_batch_size]
    gradient_steps: [gradient_accumulation_steps]
    lr: [learning_rate]
    seq_len: [cutoff_len, max_seq_length, max_length]
    steps: [max_steps]
    warmup_steps: [warmup_steps]
    tp: [tensor_model_parallel_size]
    pp: [pipeline_model_parallel_size]
    cp: [context_parallel_size, sequence_parallel_size]
    ep: [expert_model_parallel_size]
  defaults: {gradient_steps: 1, tp: 1, pp: 1, cp: 1, ep: 1}
  source: hiyouga/LlamaFactory, examples

accelerate:
  signs: [[distributed_type, compute_environment], [num_processes, num_machines, deepspeed_config]]
  keys:
    nodes: [num_machines]
    gpus: [num_processes]
    gradient_steps: [deepspeed_config.gradient_accumulation_steps]
    tp: [parallelism_config.parallelism_config_tp_size, megatron_lm_config.megatron_lm_tp_degree]
    pp: [megatron_lm_config.megatron_lm_pp_degree]
    cp: [parallelism_config.parallelism_config_cp_size]
  source: huggingface/accelerate, src/accelerate/commands/config

deepspeed:
  trainer: deepspeed
  signs:
    - [train_batch_size, train_micro_batch_size_per_gpu, gradient_accumulation_steps, zero_optimization]
    - ["*.json", train_micro_batch_size_per_gpu, zero_optimization, steps_per_print, optimizer.params]
  keys:
    global_batch: [train_batch_size]
    micro_batch: [train_micro_batch_size_per_gpu]
    gradient_steps: [gradient_accumulation_steps]
    lr: [optimizer.params.lr]
    tp: [tensor_parallel.autotp_size]
    pp: [pipeline.stages]
    cp: [sequence_parallel_size]
  source: deepspeedai/DeepSpeed, deepspeed/runtime/config.py

# It starts torchrun itself, and only if NPROC_PER_NODE or NNODES is set. Without a number of
# gradient steps it picks one.
ms-swift:
  program: ^swift (sft|pt|rlhf)$
  keys:
    nodes: [NNODES]
    gpus_per_node: [NPROC_PER_NODE]
    micro_batch: [per_device_train_batch_size]
    gradient_steps: [gradient_accumulation_steps]
    lr: [learning_rate]
    seq_len: [max_length]
    steps: [max_steps]
    cp: [sequence_parallel_size]
  defaults: {nodes: 1, gpus_per_node: 1}
  source: modelscope/ms-swift, swift/cli/main.py and swift/trainers/arguments.py

megatron-swift:
  program: ^megatron (sft|pt|rlhf)$
  keys:
    nodes: [NNODES]
    gpus_per_node: [NPROC_PER_NODE]
    micro_batch: [micro_batch_size]
    global_batch: [global_batch_size]
    lr: [lr]
    seq_len: [max_length]
    steps: [train_iters]
  defaults: {nodes: 1}
  source: modelscope/ms-swift, swift/megatron/arguments

# `data.train_batch_size` counts the prompts of one rollout, which feeds several optimizer steps.
verl:
  program: ""
  signs:
    - [actor_rollout_ref.model.path, actor_rollout_ref.actor.optim.lr, actor_rollout_ref.actor.ppo_mini_batch_size]
  keys:
    nodes: [trainer.nnodes]
    gpus_per_node: [trainer.n_gpus_per_node]
    micro_batch: [actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu]
    global_batch: [actor_rollout_ref.actor.ppo_mini_batch_size]
    samples_per_prompt: [actor_rollout_ref.rollout.n]
    dynamic_batch: [actor_rollout_ref.actor.use_dynamic_bsz]
    lr: [actor_rollout_ref.actor.optim.lr]
    tp: [actor_rollout_ref.actor.megatron.tensor_model_parallel_size]
    pp: [actor_rollout_ref.actor.megatron.pipeline_model_parallel_size]
    cp:
      - actor_rollout_ref.actor.megatron.context_parallel_size
      - actor_rollout_ref.actor.ulysses_sequence_parallel_size
      - actor_rollout_ref.actor.fsdp_config.ulysses_sequence_parallel_size
    ep: [actor_rollout_ref.actor.megatron.expert_model_parallel_size]
    etp: [actor_rollout_ref.actor.megatron.expert_tensor_parallel_size]
  source: volcengine/verl, verl/workers/fsdp_workers.py

# MINIBS is one replica's samples in an optimizer step.
mlperf-nemo:
  program: ^$|train.*\.py$ # a file of settings has no program
  signs: [[MINIBS], [DGXNNODES]]
  keys:
    per_gpu_batch: [MINIBS]
    micro_batch: [MBS, MICRO_BATCH_SIZE]
    lr: [LR]
    steps: [MAX_STEPS]
    vpp: [INTERLEAVED_PIPELINE]
  source: mlcommons/training_results_v4.1, the NeMo configs of NVIDIA's gpt3 and llama2_70b_lora
