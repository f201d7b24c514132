# The best settings found whose thoughts depend on the question: the row "Draft" of the study smollm2-draft.
format_version: 2
base_model: HuggingFaceTB/SmolLM2-360M-Instruct
assistant_model: HuggingFaceTB/SmolLM2-135M-Instruct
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
