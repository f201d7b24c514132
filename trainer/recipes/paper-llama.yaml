# The paper's settings for its Llama pair. Both models are gated. Not yet run by this project.
# For AQuA, the paper's batch is 4: add --per_device_train_batch_size 4.
format_version: 2
base_model: meta-llama/Llama-3.1-8B-Instruct
assistant_model: meta-llama/Llama-3.2-1B-Instruct
dataset: gsm8k
projector: residual
num_thoughts: 4
lambda_align: 0.15
lambda_cycle: 0.08
learning_rate: 2.0e-5
per_device_train_batch_size: 8
num_train_epochs: 10
early_stopping_patience: 2  # the paper stops early, and gives no patience
dtype: bfloat16
