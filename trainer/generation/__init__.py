"""A loaded model, and the engines that answer with it."""
