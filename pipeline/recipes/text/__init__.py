"""Documents and conversations, for language models."""
