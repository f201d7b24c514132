# What `cyclecot train` runs when it is given no dataset and no recipe: minutes on a laptop's CPU.
base_model: HuggingFaceTB/SmolLM2-360M-Instruct
assistant_model: HuggingFaceTB/SmolLM2-135M-Instruct
dataset: word_problems
max_train_samples: 320
max_validation_samples: 32
max_eval_samples: 64
# Small batches and a high rate suit so short a run. They were chosen on the validation rows, for the paper's projector.
num_train_epochs: 1
per_device_train_batch_size: 4
learning_rate: 3.0e-3
max_new_tokens: 256
batch_size: 64
score_base: true
check_rows: 0  # the base is scored on the test rows
