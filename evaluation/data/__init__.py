"""Sample sets, and sampling from datasets and footage."""
