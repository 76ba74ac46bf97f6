"""The models that are benchmarked, each with an example. Some are pretrained, and some seeded."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn


class Entry(NamedTuple):
    build: Callable[[], nn.Module]
    example: Callable[..., dict]  # takes the batch, and for text the length


def _hf():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _pretrained(kind, source, **options):
    return lambda: getattr(_hf(), kind).from_pretrained(source, dtype=torch.float32, **options)


def _configured(kind, config, **options):
    return lambda: getattr(_hf(), kind)(getattr(_hf(), config)(**options))


def _vision(name, **options):
    def build():
        from torchvision import models

        return models.get_model(name, **options)

    return build


def _noise(name, *shape):
    def example(batch=1, length=0):
        return {name: torch.randn(batch, *shape, generator=torch.Generator().manual_seed(0))}

    return example


def _pixels(size=224, name="pixel_values"):
    return _noise(name, 3, size, size)


def _tokens(usual=64):
    def example(batch=1, length=usual):
        generator = torch.Generator().manual_seed(length)
        ids = torch.randint(1000, 20000, (batch, length), generator=generator)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    return example


class UNet(nn.Module):
    """Ronneberger's, with batch norm and half its channels."""

    def __init__(self, widths=(32, 64, 128, 256, 512)):
        super().__init__()

        def block(inputs, outputs):
            halves = (
                (nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())
                for n in (inputs, outputs)
            )
            return nn.Sequential(*(layer for half in halves for layer in half))

        self.down = nn.ModuleList(map(block, (3, *widths[:-1]), widths, strict=True))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x):
        skips = [x := self.down[0](x)]
        for down in self.down[1:]:
            skips.append(x := down(nn.functional.max_pool2d(x, 2)))
        for grow, up, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([grow(x), skip], 1))
        return self.head(x).sigmoid()


class Recommender(nn.Module):
    """DLRM, by Naumov et al.: embeddings, their dot products with one another, and two MLPs."""

    def __init__(self, tables=12, width=64):
        super().__init__()

        def mlp(*sizes):
            layers = ((nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(sizes))
            return nn.Sequential(*(layer for pair in layers for layer in pair))

        self.tables = nn.ModuleList(nn.Embedding(20000, width) for _ in range(tables))
        self.bottom, self.head = mlp(13, 512, 256, width), nn.Linear(256, 1)
        self.top = mlp(width + tables * (tables + 1) // 2, 512, 256)
        self.register_buffer("pairs", torch.tril_indices(tables + 1, tables + 1, -1))

    def forward(self, counts, categories):
        x = self.bottom(counts)
        rows = torch.stack([x, *(t(categories[:, i]) for i, t in enumerate(self.tables))], 1)
        products = torch.bmm(rows, rows.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.head(self.top(torch.cat([x, products], 1))).sigmoid()


def _clicks(batch=1, length=0):
    """128 candidates for each request."""
    generator, rows = torch.Generator().manual_seed(0), 128 * batch
    return {
        "counts": torch.rand(rows, 13, generator=generator),
        "categories": torch.randint(20000, (rows, 12), generator=generator),
    }


def _mlp():
    return nn.Sequential(
        nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )


CLASSIFIER, LANGUAGE = "AutoModelForImageClassification", "AutoModelForCausalLM"
SMALL_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The kernels and the rules were written with these in view.
KNOWN = {
    "resnet-34": Entry(_vision("resnet34"), _pixels(name="x")),
    "u-net": Entry(UNet, _pixels(256, "x")),
    "distilbert": Entry(_pretrained("AutoModel", "distilbert/distilbert-base-uncased"), _tokens()),
    "convnext": Entry(_configured("ConvNextForImageClassification", "ConvNextConfig"), _pixels()),
    "swin": Entry(_configured("SwinForImageClassification", "SwinConfig"), _pixels()),
    "efficientnet": Entry(_vision("efficientnet_b0"), _pixels(name="x")),
    "llama": Entry(_pretrained(LANGUAGE, SMALL_LLAMA, use_cache=False), _tokens(48)),
    "whisper": Entry(
        lambda: _pretrained("AutoModel", "openai/whisper-tiny")().encoder,
        _noise("input_features", 80, 3000),
    ),
    "segformer": Entry(
        _configured("SegformerForSemanticSegmentation", "SegformerConfig", num_labels=150),
        _pixels(512),
    ),
    "mlp": Entry(_mlp, _noise("input", 128)),
}
CLASSIC = {
    "resnet-18": Entry(_pretrained(CLASSIFIER, "microsoft/resnet-18"), _pixels()),
    "resnet-50": Entry(_pretrained(CLASSIFIER, "microsoft/resnet-50"), _pixels()),
    "mobilenet-v2": Entry(
        _configured("MobileNetV2ForImageClassification", "MobileNetV2Config", num_labels=1000),
        _pixels(),
    ),
}
RANGED = {
    "minilm": Entry(_pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), _tokens()),
    "bert-base": Entry(_pretrained("AutoModel", "google-bert/bert-base-uncased"), _tokens()),
}
# These were drawn once the code was written.
LATE = {
    "detr": Entry(
        _pretrained("AutoModelForObjectDetection", "facebook/detr-resnet-50"), _pixels(384)
    ),
    "yolos": Entry(
        _configured(
            "YolosForObjectDetection",
            "YolosConfig",
            hidden_size=192,
            num_attention_heads=3,
            intermediate_size=768,
            image_size=[320, 320],
        ),
        _pixels(320),
    ),
    "wav2vec2": Entry(
        _pretrained("AutoModelForCTC", "facebook/wav2vec2-base-960h"), _noise("input_values", 32000)
    ),
    "hifi-gan": Entry(
        _configured("SpeechT5HifiGan", "SpeechT5HifiGanConfig"), _noise("spectrogram", 32, 80)
    ),
    "deeplab": Entry(
        _vision("deeplabv3_mobilenet_v3_large", weights_backbone=None), _pixels(320, "x")
    ),
    "dlrm": Entry(Recommender, _clicks),
    "gpt2": Entry(_pretrained(LANGUAGE, "openai-community/gpt2", use_cache=False), _tokens()),
    "t5-encoder": Entry(_pretrained("T5EncoderModel", "google/flan-t5-small"), _tokens()),
    "shufflenet": Entry(_vision("shufflenet_v2_x1_0"), _pixels(name="x")),
    "video-resnet": Entry(_vision("r3d_18"), _noise("x", 3, 8, 56, 56)),
}
MODELS = KNOWN | LATE | CLASSIC | RANGED


def load(name):
    """Return a model in eval mode. Untrained batch norms take their statistics from noise."""
    torch.manual_seed(0)
    model = MODELS[name].build().eval()
    norms = [part for part in model.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
    if norms and not any(norm.running_mean.any() for norm in norms):
        for norm in norms:
            norm.train().momentum = 1.0
        with torch.no_grad():
            model(**MODELS[name].example(2))
    return model.eval()
