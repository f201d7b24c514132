"""Answering through a vLLM server, and exporting a model as one folder."""
