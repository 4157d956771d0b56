"""Image classifiers, segmenters and a detector."""

import re
from typing import Any

import numpy as np

from models.zoo import samples
from models.zoo.entry import Entry
from models.zoo.exporting import BATCH, Network, exported, pretrained, untrained

TIMM_RENAMES: list[tuple[str, Any]] = [
    (r"model\.conv1", "model.embedder.embedder.convolution"),
    (r"model\.bn1", "model.embedder.embedder.normalization"),
    (r"model\.layer(\d)", lambda match: f"model.encoder.stages.{int(match[1]) - 1}.layers"),
    (r"\.conv(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.normalization."),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]


def calibrated(network: Network) -> Network:
    """Gives an untrained convolutional network the statistics of its own activations.

    As initialised, the signal dies out or explodes on the way, and the output ignores the input.
    """

    def build() -> Any:
        import torch

        model = network()
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, torch.nn.BatchNorm2d):
                # Mostly positive shifts keep the network from being chaotic, as training does.
                torch.nn.init.uniform_(layer.weight, 0.4, 0.8)
                torch.nn.init.normal_(layer.bias, 0.8, 0.2)
                layer.momentum = 1.0
        with torch.no_grad():
            model.train()(torch.from_numpy(samples.images(np.random.default_rng(1), 8)))
        return model.eval()

    return build


def detr() -> Any:
    """DETR with its backbone's weights moved from timm's ResNet to that of `transformers`."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    repository = "facebook/detr-resnet-50"
    weights = {}
    for name, weight in load_file(hf_hub_download(repository, "model.safetensors")).items():
        for pattern, replacement in TIMM_RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = weight
    settings, _ = DetrConfig.get_config_dict(repository)
    backbone = ResNetConfig(out_indices=[1, 2, 3, 4])
    config = DetrConfig(**settings | {"backbone": None, "backbone_config": backbone})
    network, report = DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    if report["missing_keys"]:
        raise KeyError(f"DETR's checkpoint lacks {sorted(report['missing_keys'])}")
    return network.eval()


def classifier(name: str, network: Network, **options: bool) -> Entry:
    sampler = samples.images_named("pixel_values")
    return exported(name, network, sampler, {"pixel_values": BATCH}, {"logits": BATCH}, **options)


RESNET = pretrained("ResNetForImageClassification", "microsoft/resnet-50")
VIT = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
MOBILENET = untrained("MobileNetV2ForImageClassification", num_labels=1000, tf_padding=False)
EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
OTHER_FAMILIES = {
    "convnext": untrained("ConvNextForImageClassification", layer_scale_init_value=0.5),
    "swin": untrained("SwinForImageClassification"),
    "regnet": calibrated(untrained("RegNetForImageClassification")),
    "efficientnet": calibrated(untrained("EfficientNetForImageClassification", **EFFICIENTNET_B0)),
    "segformer": untrained("SegformerForSemanticSegmentation"),
    "deeplab": calibrated(untrained("MobileViTForSemanticSegmentation", output_stride=16)),
}

ENTRIES = [
    *(classifier(name, network) for name, network in OTHER_FAMILIES.items()),
    classifier("resnet50", RESNET),
    classifier("resnet50_bn", RESNET, fold=False),
    classifier("mobilenetv2", calibrated(MOBILENET)),
    classifier("vit", VIT),
    classifier("vit_dynamo", VIT, dynamo=True),
    classifier(
        "resnet50_random", calibrated(untrained("ResNetForImageClassification", num_labels=1000))
    ),
    classifier("vit_random", untrained("ViTForImageClassification", num_labels=1000)),
    exported(
        "detr",
        detr,
        lambda rng, batch, length: {"pixel_values": samples.images(rng, batch, 192 + 2 * length)},
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        {"logits": BATCH, "pred_boxes": BATCH},
    ),
]
