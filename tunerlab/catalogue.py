"""Well-known workloads: ResNet-18's convolutions, with their weights, and BERT's products."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tunerlab import ops

if TYPE_CHECKING:
    from torch import Tensor, nn


class _Convolution(NamedTuple):
    size: int  # the height and the width of its input
    in_channels: int
    out_channels: int
    kernel: int
    stride: int
    layer: str | None  # the first of this shape in the published model


_CONVOLUTIONS = {
    "C1": _Convolution(224, 3, 64, 7, 2, "conv1"),
    "C2": _Convolution(56, 64, 64, 3, 1, "layer1.0.conv1"),
    "C3": _Convolution(56, 64, 64, 1, 1, None),
    "C4": _Convolution(56, 64, 128, 3, 2, "layer2.0.conv1"),
    "C5": _Convolution(56, 64, 128, 1, 2, "layer2.0.downsample.0"),
    "C6": _Convolution(28, 128, 128, 3, 1, "layer2.0.conv2"),
    "C7": _Convolution(28, 128, 256, 3, 2, "layer3.0.conv1"),
    "C8": _Convolution(28, 128, 256, 1, 2, "layer3.0.downsample.0"),
    "C9": _Convolution(14, 256, 256, 3, 1, "layer3.0.conv2"),
    "C10": _Convolution(14, 256, 512, 3, 2, "layer4.0.conv1"),
    "C11": _Convolution(14, 256, 512, 1, 2, "layer4.0.downsample.0"),
    "C12": _Convolution(7, 512, 512, 3, 1, "layer4.0.conv2"),
}
RESNET18 = {
    name: ops.conv2d(
        (1, conv.in_channels, conv.size, conv.size),
        conv.out_channels,
        conv.kernel,
        stride=conv.stride,
        padding=conv.kernel // 2,
    )
    for name, conv in _CONVOLUTIONS.items()
}
"""C1 to C12, as the AutoTVM paper numbers them."""

BERT = {
    "bert-projection": ops.dense(128, 768, 768),
    "bert-up": ops.dense(128, 3072, 768),
    "bert-down": ops.dense(128, 768, 3072),
    "bert-scores": ops.batch_matmul(12, 128, 128, 64, transpose_b=True),
    "bert-values": ops.batch_matmul(12, 128, 64, 128),
    "bert-up-8": ops.dense(8, 3072, 768),
}
"""The products of a BERT-base layer on 128 tokens, and one on 8."""

NAMED = RESNET18 | BERT

_WEIGHTS_URL = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
_WEIGHTS_FILE = "resnet18.safetensors"
_WEIGHTS_SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"


def resnet18_layer(name: str = "C2") -> tuple[nn.Conv2d, str]:
    """Return one of C1 to C12 as a layer, and a sentence that says where its weights are from.

    The trained weights are downloaded once (47 MB). If `TUNERLAB_DATA` names a folder, nothing is
    downloaded, and its `resnet18.safetensors` serves. Failing that, they are seeded noise.
    """
    import torch

    from tunerlab.operators.cases import random_weights

    if name not in RESNET18:
        raise ValueError(f"name={name!r}: expected one of {', '.join(RESNET18)}")
    _, in_channels, out_channels, kernel, stride, key = _CONVOLUTIONS[name]
    weight = torch.from_numpy(random_weights(RESNET18[name])["weight"])
    origin = "Seeded random weights: ResNet-18 as published has no layer of this shape."
    if key:
        try:
            weight = _pretrained_weight(key)
            origin = f"Pretrained weights: {key} of timm/resnet18.a1_in1k (Apache-2.0)."
        except OSError as error:
            origin = f"Seeded random weights: {error}."
    layer = torch.nn.Conv2d(
        in_channels, out_channels, kernel, stride, kernel // 2, bias=False, device="meta"
    )
    layer.weight = torch.nn.Parameter(weight)
    return layer.eval(), origin


def _pretrained_weight(layer: str) -> Tensor:
    from safetensors import safe_open

    with safe_open(_weights_file(), "pt") as file:
        return file.get_tensor(f"{layer}.weight")


def _weights_file() -> Path:
    """Return a checked copy of the published weights, or raise an `OSError` that says why not."""
    import pooch

    if folder := os.environ.get("TUNERLAB_DATA"):
        path = Path(folder).expanduser() / _WEIGHTS_FILE
        if not path.is_file():
            raise FileNotFoundError(f"TUNERLAB_DATA is set, and has no {_WEIGHTS_FILE}")
        if pooch.file_hash(str(path)) != _WEIGHTS_SHA256:
            raise OSError(f"{path} differs from the published file")
        return path
    cache = pooch.os_cache("tunerlab")
    try:
        return Path(pooch.retrieve(_WEIGHTS_URL, _WEIGHTS_SHA256, _WEIGHTS_FILE, cache))
    except (OSError, ValueError) as error:
        cause = type(error).__name__
        raise OSError(f"the pretrained ones could not be downloaded ({cause})") from None
