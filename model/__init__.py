"""The model's parts. A checkpoint carries each as `<name>_cyclecot.py`: see `sources`."""
