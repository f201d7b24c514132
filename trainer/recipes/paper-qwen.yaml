# The paper's settings for its Qwen pair. Not yet run by this project.
# For AQuA, the paper's batch is 4: add --per_device_train_batch_size 4.
format_version: 2
base_model: Qwen/Qwen2.5-7B-Instruct
assistant_model: Qwen/Qwen2.5-1.5B-Instruct  # the paper names a 1B model, which does not exist
dataset: gsm8k
projector: residual
num_thoughts: 4
lambda_align: 0.10
lambda_cycle: 0.05
learning_rate: 2.0e-5
per_device_train_batch_size: 8
num_train_epochs: 10
early_stopping_patience: 2  # the paper stops early, and gives no patience
dtype: bfloat16
