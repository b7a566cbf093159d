"""Optimizers, with PyTorch's arguments, defaults and arithmetic. `lr_scheduler` has the schedules."""

from tenslet.optim import lr_scheduler
from tenslet.optim._optimizers import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
