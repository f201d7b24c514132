"""Flags in, text out: one module for each command."""
