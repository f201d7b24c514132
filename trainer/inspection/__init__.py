"""`cyclecot inspect`: one page on what a model does with one question."""
