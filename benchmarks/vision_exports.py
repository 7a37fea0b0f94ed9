"""Exports three image models that equiv was not tuned on.

Usage: vision_exports.py FOLDER. It needs torch, transformers, timm and onnx.
"""

import sys
from pathlib import Path

import torch
import transformers

MODELS = {
    "mobilenet": (transformers.AutoModelForImageClassification, "timm/mobilenetv3_small_100.lamb_in1k"),
    "vit": (transformers.AutoModelForImageClassification, "google/vit-base-patch16-224"),
    "detector": (transformers.AutoModelForObjectDetection, "facebook/detr-resnet-50"),
}


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model(pixel_values).logits


if __name__ == "__main__":
    for name, (kind, repository) in MODELS.items():
        torch.onnx.export(
            Logits(kind.from_pretrained(repository)).eval(),
            (torch.randn(1, 3, 224, 224),),
            Path(sys.argv[1], f"{name}.onnx"),
            dynamo=False,
            opset_version=17,
            input_names=["pixel_values"],
            dynamic_axes={"pixel_values": {0: "batch"}},
        )
