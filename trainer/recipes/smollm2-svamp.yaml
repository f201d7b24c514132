# The settings of this project's own experiments. Each is spelled out, so that a new default cannot move a result.
format_version: 2
base_model: HuggingFaceTB/SmolLM2-360M-Instruct
assistant_model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: bfloat16
dataset: svamp
num_thoughts: 4
lambda_align: 0.15
lambda_cycle: 0.08
projector: residual
initial_gain: embedding
distance: mean
lm_reduction: mean
detach_align_target: true
slot_position: question
learning_rate: 1.0e-3  # the best of four on the validation rows
per_device_train_batch_size: 4
num_train_epochs: 1
eval_on_start: false
max_new_tokens: 512
batch_size: 64
cache_prefixes: true  # 1.3 GB on disk
