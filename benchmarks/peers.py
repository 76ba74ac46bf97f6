"""A model in each of the libraries that we race, on the same threads and in float32."""

import os
import tempfile
from functools import partial
from pathlib import Path

import torch

import tunerlab as tl
from benchmarks import zoo
from benchmarks.harness import onnx_call

# Exports and Inductor's code take minutes to make, so they are kept between runs.
CACHE = Path(tempfile.gettempdir(), "tunerlab-peers")
NAMES = ("eager", "Inductor", "ONNX Runtime", "OpenVINO")


def main_output(result):
    """Return the first tensor of a model's result."""
    while not hasattr(result, "shape"):
        result = next(iter(result.values() if hasattr(result, "values") else result))
    return torch.as_tensor(result)


class Plain(torch.nn.Module):
    """Tensors in and the first output out, as ONNX needs."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return main_output(self.model(**dict(zip(self.names, tensors, strict=True))))


def onnx_file(name, model, inputs, batch):
    path = CACHE / f"{name}-{batch}-{torch.__version__}" / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        lengths = (({1: torch.export.Dim.AUTO},) * len(inputs),) if name in zoo.RANGED else None
        plain, tensors = Plain(model, list(inputs)).eval(), tuple(inputs.values())
        torch.onnx.export(plain, tensors, path, dynamic_shapes=lengths, verbose=False)
    return str(path)


def prepare(name, model, batch):
    """Return a function from a model's inputs to each peer's call of them."""
    import openvino
    import torch._inductor.config

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "inductor")
    torch._inductor.config.freezing = True
    torch._dynamo.reset()
    example = zoo.MODELS[name].example(batch)
    path = onnx_file(name, model, example, batch)
    inductor = torch.compile(model, dynamic=name in zoo.RANGED)
    runtime = onnx_call(path, example.values())
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": tl.CPU().hardware.threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def calls(inputs):
        arrays = [x.numpy() for x in inputs.values()]
        each = (
            partial(model, **inputs),
            partial(inductor, **inputs),
            partial(runtime.func, None, dict(zip(runtime.args[1], arrays, strict=True))),
            partial(request.infer, arrays, share_inputs=True),
        )
        return dict(zip(NAMES, each, strict=True))

    return calls
