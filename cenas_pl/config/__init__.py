"""The typed config and how it is read. Importing this package does not import torch."""

from .schema import Budget, Config, Finetune, NoEffect, Recipe

__all__ = ["Budget", "Config", "Finetune", "NoEffect", "Recipe"]
