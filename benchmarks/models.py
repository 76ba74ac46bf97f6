"""Whole models after two minutes, beside PyTorch, Inductor and ONNX Runtime.

Each model is tuned in a process of its own, which saves the result; this one loads and times it.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import psutil
import torch

import tunerlab as tl
from benchmarks.harness import interleaved, onnx_call, peak_gigabytes, require_kernels, verdict
from benchmarks.ranges import LENGTHS
from tunerlab.compiler.programs import peak
from tunerlab.core import timing

# Where it is from, and the targets: against the fastest peer, against eager, and in gigabytes.
MODELS = {
    "resnet-18": ("microsoft/resnet-18", 1.5, 2, None),
    "resnet-50": ("microsoft/resnet-50", 1.2, 1.7, 3),
    "mobilenet-v2": (None, 1.2, 1.7, None),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", 1.15, 1.4, None),
    "bert-base": ("google-bert/bert-base-uncased", 1.15, 1.4, 4),
    "vit-base": ("google/vit-base-patch16-224", 1, 0, None),
    "distilgpt2": ("distilbert/distilgpt2", 1, 0, None),
    "dinov2-small": ("facebook/dinov2-small", 1, 0, None),
    "mpnet-base": ("sentence-transformers/all-mpnet-base-v2", 1, 0, None),
}
RANGED = ("minilm", "bert-base")
TEXT = (*RANGED, "distilgpt2", "mpnet-base")


def load(name):
    import transformers as hf

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    source = MODELS[name][0]
    if source is None:
        return _random_mobilenet(hf)
    kind = hf.AutoModelForImageClassification if "resnet" in name or "vit" in name else hf.AutoModel
    return (hf.AutoModelForCausalLM if "gpt" in name else kind).from_pretrained(source).eval()


def _random_mobilenet(hf):
    """Seeded weights, with batch norm set from a batch so that the activations do not vanish."""
    torch.manual_seed(0)
    model = hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000))
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model.eval()


def example(name, batch=1, length=64):
    generator = torch.Generator().manual_seed(length)
    if name not in TEXT:
        return {"pixel_values": torch.randn(batch, 3, 224, 224, generator=generator)}
    ids = torch.randint(1000, 20000, (batch, length), generator=generator)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def tune(name, batch, seconds, folder):
    """In the process of its own."""
    model, inputs = load(name), example(name, batch)
    length = {1: torch.export.Dim("T", min=1, max=128)}
    shapes = dict.fromkeys(inputs, length) if name in RANGED else None
    began = time.perf_counter()
    # The prior was trained on the layers of most of these. No earlier winners are used either.
    session = tl.tune(model, inputs, seconds=seconds, dynamic_shapes=shapes, seed=0, history=False)
    tuned = time.perf_counter()
    fast = session.compile(fallback=False)
    about = {"tune_s": tuned - began, "compile_s": time.perf_counter() - tuned}
    about |= {"trials": len(session.trials), "tasks": len(session.tasks)}
    fast.save(Path(folder, "fast"))
    Path(folder, "about.json").write_text(json.dumps(about))


def tuned(name, batch, seconds, folder):
    """The function, and what it took. Memory is the peak of all the processes together."""
    command = [sys.executable, "-m", "benchmarks.models", name, str(batch), str(seconds), folder]
    with psutil.Popen(command) as process:
        most = peak_gigabytes(process)
    about = json.loads(Path(folder, "about.json").read_text())
    return tl.load(Path(folder, "fast")), about | {"gigabytes": most}


class Plain(torch.nn.Module):
    """Tensors in and the first output out, as ONNX needs."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names
        self.options = {"use_cache": False} if hasattr(model, "lm_head") else {}

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.options)[0]


def onnx_file(name, model, inputs, folder):
    path, auto = Path(folder, "model.onnx"), torch.export.Dim.AUTO
    shapes = ([{1: auto}] * len(inputs),) if name in RANGED else None
    plain, tensors = Plain(model, list(inputs)).eval(), tuple(inputs.values())
    torch.onnx.export(
        plain, tensors, path, dynamic_shapes=shapes and (tuple(shapes[0]),), verbose=False
    )
    return str(path)


def contest(name, batch, seconds):
    """Our speed over each peer's, by the length if there are several."""
    import torch._inductor.config

    torch._inductor.config.freezing = True
    torch._dynamo.reset()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        fast, about = tuned(name, batch, seconds, folder)
        model = load(name)
        onnx = onnx_file(name, model, example(name, batch), folder)
        inductor = torch.compile(model, dynamic=name in RANGED)
        at_peak, peak_flops = peak(tl.CPU().hardware, "float32")
        runtime, rows = onnx_call(onnx, example(name, batch).values()), []
        for length in LENGTHS if name in RANGED else [64]:
            inputs = example(name, batch, length)
            feed = dict(zip(runtime.args[1], (x.numpy() for x in inputs.values()), strict=True))
            calls = {
                "ours": partial(fast, **inputs),
                "eager": partial(model, **inputs),
                "Inductor": partial(inductor, **inputs),
                "ONNX Runtime": partial(runtime.func, None, feed),
            }
            expected, results = model(**inputs)[0], {key: call()[0] for key, call in calls.items()}
            error = ((results["ours"] - expected).abs().max() / expected.abs().max()).item()
            times = interleaved(calls | {"peak": at_peak}, 3 if name in RANGED else 5, 0.25)
            share = _flops(model, inputs) / times["ours"] / (peak_flops / times.pop("peak"))
            rows.append(times | {"error": error, "share": share})
        calls = [
            timing.time_call(calls["ours"]) for _ in range(int(np.clip(5 / times["ours"], 20, 300)))
        ]
    return rows, about | {
        "in_kernels": require_kernels(fast, 0.8),
        "median_s": np.median(calls),
        "p99_s": np.percentile(calls, 99),
        "calls": len(calls),
    }


def _flops(model, inputs):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        model(**inputs)
    return counter.get_total_flops()


def _report(name, batch, seconds):
    rows, about = contest(name, batch, seconds)
    peers = ("eager", "Inductor", "ONNX Runtime")

    def mean(of):
        return geometric_mean(map(of, rows))

    share = mean(lambda row: row["share"])
    each = [min(row[peer] for peer in peers) / row["ours"] for row in rows]
    latencies = ", ".join(
        f"{k} {mean(lambda row, k=k: row[k]) * 1e3:.3g} ms" for k in ("ours", *peers)
    )
    print(
        f"     {name}, batch {batch}: {latencies}; {share:.2f} of the peak; "
        f"{about['in_kernels']:.1%} of our time in kernels\n"
        f"       {about['trials']} trials of {about['tasks']} tasks in {about['tune_s']:.0f} s, "
        f"compiled in {about['compile_s']:.0f} s, {about['gigabytes']:.2f} GB; of {about['calls']} "
        f"calls the median {about['median_s'] * 1e3:.3g} ms, the 99th percentile "
        f"{about['p99_s'] * 1e3:.3g} ms; over the fastest: {' '.join(f'{r:.2f}' for r in each)}",
        flush=True,
    )
    error = max(row["error"] for row in rows)
    verdict(f"{name}'s largest error", f"{error:.1e}", "1e-4", error <= 1e-4)
    return (
        geometric_mean(each),
        mean(lambda r: r["eager"] / r["ours"]),
        share,
        about,
    )


def against_peers(options):
    for name in options.models or MODELS:
        fastest, eager, share, about = _report(name, 1, options.model_seconds)
        _, over_fastest, over_eager, gigabytes = MODELS[name]
        met = fastest >= over_fastest or (name in RANGED and share >= 0.9)
        verdict(f"{name} against the fastest peer", f"{fastest:.2f}", over_fastest, met)
        if over_eager:
            verdict(f"{name} against eager", f"{eager:.2f}", over_eager, eager >= over_eager)
        if gigabytes:
            used = about["gigabytes"]
            verdict(f"{name}'s peak memory", f"{used:.2f} GB", gigabytes, used < gigabytes)


def batch_of_eight(options):
    for name in options.models or ("resnet-18", "minilm"):
        fastest, eager, *_ = _report(name, 8, options.model_seconds)
        print(
            f"     {name}, batch 8: {fastest:.2f} times the fastest peer, {eager:.2f} times eager"
        )


if __name__ == "__main__":
    tune(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
