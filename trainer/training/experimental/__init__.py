"""Drafts, which have not yet paid off."""
