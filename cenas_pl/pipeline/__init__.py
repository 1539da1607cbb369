"""A run from start to end: search, fine-tuning and delivery."""
