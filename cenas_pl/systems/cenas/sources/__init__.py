"""The networks that a search starts from."""
