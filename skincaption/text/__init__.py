"""Captions: the controlled vocabulary, and tokenizers."""

# The ids that every tokenizer reserves, as in the model of Thomas et al.
PADDING, UNKNOWN, START, END = range(4)
