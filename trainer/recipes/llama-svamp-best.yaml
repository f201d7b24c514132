# The settings of smollm2-svamp-best for the paper's Llama pair. Both models are gated. Not yet run by this project.
format_version: 2
base_model: meta-llama/Llama-3.1-8B-Instruct
assistant_model: meta-llama/Llama-3.2-1B-Instruct
dtype: bfloat16
dataset: svamp
method: softcot
states_position: draft
num_thoughts: 20  # up to 15 for the draft
slot_position: answer
adapters: assistant
lora_alpha: 1  # slows the adapter, which shares the learning rate
lm_reduction: mean
learning_rate: 1.0e-2
per_device_train_batch_size: 4
num_train_epochs: 2
eval_on_start: false
max_new_tokens: 512
batch_size: 64
