"""Trace the networks whose tasks the data set records, and write their table.

    python -m benchmarks.trace_networks

Only shapes matter, so the weights are random and nothing is downloaded.
"""

import json
from itertools import pairwise

import torch
import transformers as hf
from torch import nn

from tunerlab import catalogue
from tunerlab.frontend.reading import read
from tunerlab.history import networks

# These two are made of the catalogue's layers, as in the AutoTVM paper: how often each occurs.
CATALOGUED = {
    "resnet-18": {
        "C1": 1, "C2": 4, "C4": 1, "C5": 1, "C6": 3, "C7": 1, "C8": 1, "C9": 3, "C10": 1, "C11": 1,
        "C12": 3,
    },
    "bert-base": {
        "bert-projection": 48, "bert-up": 12, "bert-down": 12, "bert-scores": 12, "bert-values": 12,
    },
}  # fmt: skip


def image(size, channels=3, batch=1):
    return (torch.randn(batch, channels, size, size),)


def tokens(length, batch=1):
    return {"input_ids": torch.randint(100, (batch, length))}


def encoder(hidden, inner, heads, layers):
    sizes = {"hidden_size": hidden, "intermediate_size": inner}
    return sizes | {"num_attention_heads": heads, "num_hidden_layers": layers}


def mlp(*widths):
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def convolutions(*layers):
    """Each layer is (in, out, kernel), or "pool"."""
    parts = []
    for layer in layers:
        is_pool = layer == "pool"
        parts += [nn.MaxPool2d(2)] if is_pool else [nn.Conv2d(*layer, padding="same"), nn.ReLU()]
    return nn.Sequential(*parts)


def lenet():
    features = [nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU()]
    return nn.Sequential(*features, nn.MaxPool2d(2), nn.Flatten(), mlp(400, 120, 84, 10))


def vgg11():
    return convolutions(
        (3, 64, 3), "pool", (64, 128, 3), "pool", (128, 256, 3), (256, 256, 3), "pool",
        (256, 512, 3), (512, 512, 3), "pool", (512, 512, 3), (512, 512, 3),
    )  # fmt: skip


def smollm():
    sizes = encoder(576, 1536, 9, 30) | {"num_key_value_heads": 3, "vocab_size": 128}
    return hf.LlamaModel(hf.LlamaConfig(**sizes, use_cache=False))


def convnext_atto():
    return hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2]))


def resnet10():
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 32, 64, 128], "depths": [1] * 4}
    return hf.ResNetModel(hf.ResNetConfig(layer_type="basic", **sizes))


def gpt2():
    return hf.GPT2Model(hf.GPT2Config(n_layer=6, use_cache=False))


TRACED = {
    "resnet-50": (lambda: hf.ResNetModel(hf.ResNetConfig()), image(224)),
    "resnet-10-narrow": (resnet10, image(96, batch=4)),
    "mobilenet-v1": (lambda: hf.MobileNetV1Model(hf.MobileNetV1Config()), image(160)),
    "mobilenet-v2": (lambda: hf.MobileNetV2Model(hf.MobileNetV2Config()), image(224)),
    "convnext-atto": (convnext_atto, image(224)),
    "vgg-11": (vgg11, image(32)),
    "lenet-5": (lenet, image(32, 1, batch=16)),
    "espcn": (lambda: convolutions((1, 64, 5), (64, 32, 3), (32, 9, 3)), image(85, 1)),
    "vit-tiny": (lambda: hf.ViTModel(hf.ViTConfig(**encoder(192, 768, 3, 12))), image(224)),
    "minilm": (lambda: hf.BertModel(hf.BertConfig(**encoder(384, 1536, 12, 6))), tokens(64)),
    "bert-tiny": (lambda: hf.BertModel(hf.BertConfig(**encoder(128, 512, 2, 2))), tokens(50, 8)),
    "electra-small": (lambda: hf.ElectraModel(hf.ElectraConfig()), tokens(21)),
    "t5-small": (lambda: hf.T5EncoderModel(hf.T5Config()), tokens(11)),
    "distilgpt2": (gpt2, tokens(1)),
    "smollm-135m": (smollm, tokens(40)),
    "autoencoder": (lambda: mlp(640, 128, 128, 8, 128, 128, 640), (torch.randn(100, 640),)),
}


def main():
    table = {
        name: {catalogue.NAMED[layer]: count for layer, count in counts.items()}
        for name, counts in CATALOGUED.items()
    }
    for name, (make, inputs) in TRACED.items():
        tasks = read(make().eval(), inputs).tasks
        table[name] = {task: len(layers) for task, layers in tasks.items()}
        print(name, len(tasks), "tasks", flush=True)
    described = {name: networks.describe(tasks) for name, tasks in table.items()}
    networks.TABLE.write_text(json.dumps(described) + "\n")


if __name__ == "__main__":
    main()
