# The static prompt has the draft's slots, length and learning rate. SoftCoT is as in the study smollm2-svamp.
title: Thoughts that carry a draft on SVAMP, SmolLM2 135M + 360M
config: smollm2-svamp
settings: {learning_rate: 1.0e-2}
datasets: [svamp]
split: validation
baseline: [Static prompt, Draft]
methods:
  SoftCoT:
    controls: [swapped]
  Static prompt:
    num_thoughts: 20
    slot_position: answer
    num_train_epochs: 2
  Draft:
    like: Static prompt
    method: softcot
    states_position: draft
    adapters: assistant
    lora_alpha: 1
    controls: [swapped]
