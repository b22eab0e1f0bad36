# How to read a Hugging Face config, by its model_type. From transformers 5.27.
#   like      the entry that this one adds to; a name with a dot is only there for that
#   keys      each field of a Model, and its key in the config, or the keys that it may go by
#   fixed     fields that the architecture's code settles; the family is the entry's name by default
#   defaults  what transformers assumes for a key that is left out
#   details   the same for a model's Details, which matrix/catalog/shape.py explains
# huggingface.py reads the keys that say which layers have experts or a sliding window.

bert:
  keys:
    <<: &common
      layers: num_hidden_layers
      hidden: hidden_size
      heads: num_attention_heads
      ffn: intermediate_size
      vocab: vocab_size
      activation: hidden_act
      tied: tie_word_embeddings
    positions: max_position_embeddings
    dropout: hidden_dropout_prob
    attention_dropout: attention_probs_dropout_prob
  defaults: {intermediate_size: 3072}

gpt2:
  keys:
    layers: [n_layer, num_hidden_layers]
    hidden: [n_embd, hidden_size]
    heads: [n_head, num_attention_heads]
    ffn: [n_inner, intermediate_size]
    vocab: vocab_size
    activation: [activation_function, hidden_act]
    tied: tie_word_embeddings
    positions: n_positions
    dropout: resid_pdrop
    attention_dropout: attn_pdrop

xlnet:
  keys:
    layers: [n_layer, num_hidden_layers]
    hidden: [d_model, hidden_size]
    heads: [n_head, num_attention_heads]
    ffn: [d_inner, intermediate_size]
    vocab: vocab_size
    activation: [ff_activation, hidden_act]
    tied: tie_word_embeddings
    mem_len: mem_len
    dropout: dropout
    attention_dropout: dropout
  defaults: {d_inner: 4096}

.decoder:
  fixed: {family: llama}
  keys:
    <<: *common
    kv_heads: num_key_value_heads
    head_dim: head_dim
    attention_dropout: attention_dropout
    qkv_bias: attention_bias
  defaults: {intermediate_size: 11008}

llama:
  like: .decoder
  keys: {linear_bias: mlp_bias}

gpt_neox:
  like: gpt2
  keys:
    <<: *common
    dropout: hidden_dropout
    attention_dropout: attention_dropout
    parallel_residual: use_parallel_residual
  fixed: {positions: 0}
  defaults:
    {vocab_size: 50432, intermediate_size: 24576, hidden_act: gelu, tie_word_embeddings: false,
     hidden_dropout: 0, attention_dropout: 0, use_parallel_residual: true}
  details: {rotary_share: 0.25}

mistral:
  like: .decoder
  keys: {window: sliding_window}
  defaults: {intermediate_size: 14336, num_key_value_heads: 8, sliding_window: 4096}

phi3:
  like: .decoder
  keys: {window: sliding_window, dropout: resid_pdrop}
  defaults: {vocab_size: 32064, intermediate_size: 8192}

qwen2:
  like: .decoder
  keys: {window: sliding_window}
  fixed: {qkv_bias: true}
  defaults: &qwen
    {vocab_size: 151936, intermediate_size: 22016, num_key_value_heads: 32,
     use_sliding_window: false, sliding_window: 4096, max_window_layers: 28}
  details: {norm_epsilon: 1.0e-6}

qwen3:
  like: .decoder
  keys: {window: sliding_window}
  fixed: {qk_norm: head}
  defaults: {<<: *qwen, head_dim: 128}
  details: {norm_epsilon: 1.0e-6}

# Its two norms follow the blocks, which changes no size.
olmo2:
  like: .decoder
  fixed: {qk_norm: layer}
  defaults: {vocab_size: 50304}

gemma2:
  like: .decoder
  keys: {activation: hidden_activation, window: sliding_window}
  fixed: {sandwich_norm: true}
  defaults:
    {vocab_size: 256000, intermediate_size: 9216, num_attention_heads: 8, num_key_value_heads: 4,
     head_dim: 256, hidden_activation: gelu_pytorch_tanh, tie_word_embeddings: true,
     sliding_window: 4096, sliding_window_pattern: 2}

gemma3_text:
  like: gemma2
  fixed: {qk_norm: head}
  defaults: {vocab_size: 262208, sliding_window_pattern: 6, rope_theta: 1000000}

mixtral:
  like: mistral
  keys:
    experts: [num_local_experts, num_experts]
    top_k: num_experts_per_tok
  defaults: {num_local_experts: 8, num_experts_per_tok: 2, sliding_window: null, rope_theta: 1000000}

olmoe:
  like: olmo2
  keys: {experts: [num_experts, num_local_experts], top_k: num_experts_per_tok}
  defaults: {intermediate_size: 2048, num_experts: 64, num_experts_per_tok: 8}
  details: {normalises_top_k: false}

qwen3_moe:
  like: mistral
  keys: &qwen_experts
    experts: [num_experts, num_local_experts]
    top_k: num_experts_per_tok
    expert_ffn: moe_intermediate_size
  fixed: {qk_norm: head}
  defaults:
    {vocab_size: 151936, intermediate_size: 6144, num_key_value_heads: 4, use_sliding_window: false,
     num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768, decoder_sparse_step: 1}
  details: {norm_epsilon: 1.0e-6, normalises_top_k: false, balance_loss: 0.001}

qwen2_moe:
  like: mistral
  keys: {<<: *qwen_experts, shared_expert_ffn: shared_expert_intermediate_size, qkv_bias: qkv_bias}
  defaults:
    {vocab_size: 151936, intermediate_size: 5632, num_key_value_heads: 16, qkv_bias: true,
     use_sliding_window: false, sliding_window_pattern: 2, num_experts: 60, num_experts_per_tok: 4,
     moe_intermediate_size: 1408, shared_expert_intermediate_size: 5632, decoder_sparse_step: 1}
  details: {norm_epsilon: 1.0e-6, normalises_top_k: false, balance_loss: 0.001, shared_expert_gate: true}

deepseek_v3:
  like: .decoder
  keys:
    experts: [n_routed_experts, num_local_experts]
    top_k: num_experts_per_tok
    expert_ffn: moe_intermediate_size
    q_rank: q_lora_rank
    kv_rank: kv_lora_rank
    nope_dim: qk_nope_head_dim
    rope_dim: qk_rope_head_dim
    v_dim: v_head_dim
  defaults:
    {vocab_size: 129280, intermediate_size: 18432, n_routed_experts: 256, num_experts_per_tok: 8,
     moe_intermediate_size: 2048, n_shared_experts: 1, first_k_dense_replace: 3, q_lora_rank: 1536,
     kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
  details:
    {norm_epsilon: 1.0e-6, sigmoid_router: true, router_scale: 2.5, expert_groups: 8, top_groups: 4,
     balance_loss: 0.0001, balances_each_sequence: true}

deepseek_v2:
  like: deepseek_v3
  defaults:
    {vocab_size: 102400, intermediate_size: 11008, n_routed_experts: 64, num_experts_per_tok: null,
     moe_intermediate_size: 1407, n_shared_experts: 2, first_k_dense_replace: 0}
  details:
    {sigmoid_router: false, normalises_top_k: false, router_scale: 1, expert_groups: 1, top_groups: 1,
     balance_loss: 0.001}

gpt_oss:
  like: mixtral
  fixed: {linear_bias: true}
  defaults:
    {vocab_size: 201088, intermediate_size: 2880, head_dim: 64, num_local_experts: 128,
     num_experts_per_tok: 4, sliding_window: 128, sliding_window_pattern: 2, rope_theta: 150000}
  details:
    {attention_sinks: true, gate_limit: 7.0, rope_scaling: yarn, rope_factor: 32.0,
     rope_rounds_range: false}

# Attention within chunks is taken as a window of that size, which is at most twice the work.
llama4_text:
  like: mixtral
  keys: {ffn: intermediate_size_mlp, expert_ffn: intermediate_size, window: attention_chunk_size}
  defaults:
    {vocab_size: 202048, intermediate_size: 8192, intermediate_size_mlp: 16384, head_dim: 128,
     num_local_experts: 16, num_experts_per_tok: 1, n_shared_experts: 1, rope_theta: 500000,
     interleave_moe_layer_step: 1, attention_chunk_size: 8192, sliding_window_pattern: 4}
  details: {chunked_attention: true}

kimi_k2:
  like: deepseek_v3
