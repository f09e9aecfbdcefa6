"""Models written in Python: modules with named parameters, which run eagerly on arrays and compile as graphs."""

from opsmith.nn.attention import CachedAttention, Rotary, positions
from opsmith.nn.containers import ModuleList, Sequential
from opsmith.nn.generic import Layer
from opsmith.nn.layers import Embedding, Experts, Flatten, Linear
from opsmith.nn.module import Module
from opsmith.nn.normalization import BatchNorm2d, LayerNorm, RMSNorm
from opsmith.nn.parameter import Parameter
from opsmith.nn.windows import AvgPool2d, Conv1d, Conv2d, MaxPool2d

__all__ = [
    "AvgPool2d",
    "BatchNorm2d",
    "CachedAttention",
    "Conv1d",
    "Conv2d",
    "Embedding",
    "Experts",
    "Flatten",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "Rotary",
    "Sequential",
    "positions",
]
