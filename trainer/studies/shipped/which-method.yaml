# cyclecot study which-method --dataset FILE [--base_model ID --assistant_model ID]
title: Which method to use
notes: Every method has the same rows, epochs and learning rate, with no search.
recommend: true
settings:
  eval_on_start: false
methods:  # the cheapest to serve first, since a tie goes to the earlier
  Zero-shot:
  Static prompt:
  LoRA:
  CycleCoT:
