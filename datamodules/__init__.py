"""Data as Lightning DataModules. Importing this package does not import torch."""


class DataError(ValueError):
    """Data that cannot be used. The message names the cause and the fix."""
