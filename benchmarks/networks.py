"""The three headline networks, with weights, as PyTorch exports them. PyTorch is imported only to make a file.

The ResNets have the trained weights of timm (Wightman et al., "ResNet strikes back"), fetched from Hugging Face.
MobileNetV2 has seeded random weights: its speed and arithmetic are real, but its classes mean nothing.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks import store

if TYPE_CHECKING:
    from torch import nn

NAMES = ("resnet18", "resnet50", "mobilenetv2")
INPUT, OUTPUT = "image", "logits"
SIZE = 224


def photos(count: int, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)) -> np.ndarray:
    """Normalised NCHW crops of scikit-learn's two photos: a pagoda at even indices, a flower at odd ones."""
    from sklearn.datasets import load_sample_images

    images = load_sample_images().images
    corners = np.random.default_rng(0).integers((50, 100), (150, 250), (count, 2))
    crops = np.stack(
        [images[index % 2][top : top + SIZE, left : left + SIZE] for index, (top, left) in enumerate(corners)]
    )
    normalised = (crops / 255 - mean) / deviation
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def build(name: str) -> nn.Module:
    """The network, with its weights, in evaluation mode."""
    from benchmarks.architectures import BasicBlock, Bottleneck, MobileNetV2, ResNet

    match name:
        case "resnet18":
            return _trained(ResNet(BasicBlock, (2, 2, 2, 2)), "timm/resnet18.a1_in1k")
        case "resnet50":
            return _trained(ResNet(Bottleneck, (3, 4, 6, 3)), "timm/resnet50.a1_in1k")
        case "mobilenetv2":
            return _calibrated(MobileNetV2())
    raise ValueError(f"unknown network {name!r}; there are {', '.join(NAMES)}")


def export(name: str, *, dynamo: bool = True, free_batch: bool = False) -> Path:
    """The network as one ONNX file, made once for each user. `dynamo=False` takes the TorchScript exporter."""
    folder = store.recipe(("architectures", "networks"), ("torch", "onnxscript"))
    file = f"{folder}/{name}{'' if dynamo else '_torchscript'}{'_batch' if free_batch else ''}.onnx"
    return store.kept(file, lambda path: _write(build(name), path, dynamo, free_batch))


def _write(network: nn.Module, path: Path, dynamo: bool, free_batch: bool) -> None:
    import torch

    options = {}
    if free_batch and dynamo:
        options["dynamic_shapes"] = ({0: "batch"},)
    elif free_batch:
        options["dynamic_axes"] = {INPUT: {0: "batch"}, OUTPUT: {0: "batch"}}
    # Tracing takes a batch of one for a constant.
    example = torch.zeros(2 if free_batch else 1, 3, SIZE, SIZE)
    torch.onnx.export(
        network,
        (example,),
        path,
        input_names=[INPUT],
        output_names=[OUTPUT],
        dynamo=dynamo,
        external_data=False,
        verbose=False,
        **options,
    )


def _trained(network: nn.Module, repository: str) -> nn.Module:
    from safetensors.torch import load_file

    network.load_state_dict(load_file(store.from_hub(repository, "model.safetensors")))
    return network.eval()


def _calibrated(network: nn.Module) -> nn.Module:
    """Draw seeded weights, then measure the batch norms' statistics on photos, so that no layer fades or saturates."""
    import torch
    from torch import nn

    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, generator=generator)
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1.5, generator=generator)
                layer.momentum = 1.0
            if isinstance(layer, nn.BatchNorm2d | nn.Linear):
                # Mostly positive: a deep random network that clips half of its units magnifies rounding errors.
                layer.bias.uniform_(0.0, 1.5, generator=generator)
        network.train()(torch.from_numpy(photos(8)))
    return network.eval()
