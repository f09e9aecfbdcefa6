"""Train the model of `opsmith demo`, and write it and a picture that it has never seen into the package.

    python examples/train_demo.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998, UCI
Machine Learning Repository): 1,797 digits of 8 by 8 pixels. They are enlarged and distorted at random, so that the
model also reads digits that are drawn in other ways.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).resolve().parents[1] / "src" / "opsmith" / "data" / "demo"
CREDIT = "Optical Recognition of Handwritten Digits, E. Alpaydin and C. Kaynak, 1998, UCI Machine Learning Repository"
SIZE = 28
HELD_OUT = 297  # The last digits of the data set.
SHOWN_DIGIT = 3
EPOCHS, BATCH = 60, 50


def network() -> nn.Sequential:
    def stage(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *stage(1, 12, stride=2),
        *stage(12, 24, stride=1),
        nn.MaxPool2d(2),
        *stage(24, 32, stride=2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32 * 4 * 4, 10),
    )


def enlarge(ink: torch.Tensor, size: int = SIZE) -> torch.Tensor:
    return functional.interpolate(ink, size, mode="bicubic").clamp(0, 1)


def distort(ink: torch.Tensor) -> torch.Tensor:
    """Each digit moved, slanted, scaled and bent, with another pen on other paper."""

    def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
        return torch.empty(len(ink), *(shape or (1, 1, 1))).uniform_(low, high)

    transform = torch.eye(2, 3) * uniform(0.95, 1.45, 1, 1) + uniform(-0.2, 0.2, 2, 3)
    wobble = functional.interpolate(uniform(-0.2, 0.2, 2, 4, 4), SIZE, mode="bicubic").permute(0, 2, 3, 1)
    grid = functional.affine_grid(transform, ink.shape, align_corners=False) + wobble
    ink = functional.grid_sample(ink, grid, align_corners=False)
    ink = torch.sigmoid((ink - uniform(0.3, 0.7)) * uniform(5, 20))  # A stroke's width and sharpness.
    return (ink * uniform(0.6, 1.1) + uniform(-0.05, 0.2) + torch.randn_like(ink) * uniform(0, 0.06)).clamp(0, 1)


def train(ink: torch.Tensor, digits: torch.Tensor) -> nn.Sequential:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * len(ink) // BATCH)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(ink)).split(BATCH):
            optimizer.zero_grad()
            # The model sees what a picture holds: dark ink on light paper.
            functional.cross_entropy(model(1 - distort(ink[batch])), digits[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.append(nn.Softmax(dim=1)).eval()


def save_model(model: nn.Module) -> None:
    example = torch.zeros(1, 1, SIZE, SIZE)
    program = torch.onnx.export(model, (example,), input_names=["image"], output_names=["probabilities"], verbose=False)
    exported = program.model_proto
    for node in exported.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of whoever ran this.
    exported.doc_string = f"Trained on: {CREDIT}"
    onnx.save(exported, FOLDER / "digits.onnx")


def save_picture(ink: torch.Tensor) -> None:
    details = PngInfo()
    details.add_text("Source", CREDIT)
    pixels = 255 * (1 - enlarge(ink[None], size=112)[0, 0].numpy())
    Image.fromarray(np.rint(pixels).astype(np.uint8)).save(FOLDER / "digit.png", pnginfo=details)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The same sums in the same order on any number of cores.
    dataset = load_digits()
    ink, digits = torch.tensor(dataset.images[:, None] / 16, dtype=torch.float32), torch.tensor(dataset.target)
    model = train(enlarge(ink[:-HELD_OUT]), digits[:-HELD_OUT])

    ink, digits = ink[-HELD_OUT:], digits[-HELD_OUT:]
    for name, pictures in (("as they are", enlarge(ink)), ("distorted", distort(enlarge(ink)))):
        accuracy = (model(1 - pictures).argmax(1) == digits).float().mean()
        print(f"Right on {accuracy:.1%} of {HELD_OUT} held-out digits, {name}")

    FOLDER.mkdir(exist_ok=True)
    save_model(model)
    save_picture(ink[digits == SHOWN_DIGIT][0])


if __name__ == "__main__":
    main()
