"""The Trainer, its arguments, the methods' ways of training, and the fast path."""
