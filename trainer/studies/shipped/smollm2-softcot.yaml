# SoftCoT's authors train with 32 thoughts and generate with 4.
title: SoftCoT's number of training thoughts on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
settings: {learning_rate: 1.0e-2}  # as chosen in the study smollm2-svamp
datasets: [svamp]
split: validation
methods:
  Trained with 4:
    method: softcot
    controls: [swapped]
  Trained with 32:
    method: softcot
    num_train_thoughts: 32
