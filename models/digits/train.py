"""Trains the small convolutional network in digits.onnx: `python -m models.digits.train`.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository): 1,797 images of 8 x 8 pixels.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent
EPOCHS, BATCH_SIZE = 20, 64


def block(inputs: int, outputs: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    ]


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *block(1, 16), *block(16, 32), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10)
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.layers(image)
        return logits.argmax(1), logits.softmax(1)


def train(network: Digits, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network.layers(images[batch]), labels[batch]).backward()
            optimizer.step()
    network.eval()


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    pixels = (data.images[:, None] / 16).astype(np.float32)
    split = train_test_split(pixels, data.target, test_size=0.2, random_state=0)
    images, held_out_images, labels, held_out_labels = map(torch.from_numpy, split)

    network = Digits()
    train(network, images, labels)
    correct = network(held_out_images)[0] == held_out_labels
    print(f"{correct.sum()} of {len(correct)} held-out images are right")

    sample = held_out_images[held_out_labels == 7][:1]
    np.save(HERE / "sample.npy", sample.numpy())
    torch.onnx.export(
        network,
        (sample,),
        HERE / "digits.onnx",
        input_names=["image"],
        output_names=["digit", "probabilities"],
        dynamic_axes={name: {0: "batch"} for name in ("image", "digit", "probabilities")},
        opset_version=17,
        dynamo=False,
        do_constant_folding=False,  # Folding would merge BatchNormalization into the convolutions.
    )


if __name__ == "__main__":
    main()
