"""Describe skin histology in a pathologist's words, and show why. For research, not diagnosis."""

__version__ = "0.1.0"
