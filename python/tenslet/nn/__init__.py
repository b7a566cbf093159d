"""Layers."""

from tenslet.nn import functional as functional
