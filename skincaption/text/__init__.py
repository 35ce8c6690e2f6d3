"""Captions: the controlled vocabulary, and tokenizers."""
