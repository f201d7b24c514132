# A base that fits no single GPU, sharded with FSDP. Not yet run on GPUs by this project.
#   torchrun --nproc_per_node 8 -m cyclecot.trainer.run --config llama-70b-fsdp
format_version: 2
base_model: meta-llama/Llama-3.1-70B-Instruct
assistant_model: meta-llama/Llama-3.2-1B-Instruct
dataset: gsm8k
projector: residual
shard_base: true
activation_checkpointing: true
per_device_train_batch_size: 1
learning_rate: 2.0e-5
dtype: bfloat16
max_eval_samples: 64  # each new token gathers every layer, which is slow
batch_size: 64
