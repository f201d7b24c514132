# The small pair. Each setting is spelled out, so that a new default cannot move a stored result.
format_version: 2
base_model: HuggingFaceTB/SmolLM2-360M-Instruct
assistant_model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: bfloat16
dataset: svamp
num_thoughts: 4
projector: anchored
initial_gain: hidden
lambda_align: 0.15
lambda_cycle: 0.08
learning_rate: 1.0e-3
per_device_train_batch_size: 8
eval_on_start: false
max_new_tokens: 512
batch_size: 64
cache_prefixes: true  # gigabytes on disk
