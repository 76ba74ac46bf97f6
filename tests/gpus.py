"""Sampled GPU configs, and two checks of them that need no GPU. The benchmarks use these too."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

import tunerlab as tl
from tunerlab.compiler import cross
from tunerlab.measure.connection_evaluator import ConnectionEvaluator
from tunerlab.operators import cases
from tunerlab.runtime.cuda import architecture
from tunerlab.search.state import choices
from tunerlab.spaces.registry import space_for

T = torch.export.Dim("T", min=1, max=37)
OPERATORS = {
    "dense": [
        lambda **o: tl.ops.dense(53, 211, 131, bias=True, activation="gelu", **o),
        lambda **o: tl.ops.dense(128, 256, 192, **o),
        lambda **o: tl.ops.dense(1, 1000, 512, bias=True, activation="relu", **o),
        lambda **o: tl.ops.dense(4 * T, 70, 96, **o),
    ],
    "batch_matmul": [
        lambda **o: tl.ops.batch_matmul(3, 67, 45, 101, bias=True, activation="tanh", **o),
        lambda **o: tl.ops.batch_matmul(2, 128, 64, 128, **o),
        lambda **o: tl.ops.batch_matmul(3, T, T, 64, transpose_b=True, **o),
        lambda **o: tl.ops.batch_matmul(3, T, 64, T, **o),
    ],
    "conv2d": [
        lambda **o: tl.ops.conv2d((1, 3, 45, 45), 17, 7, stride=2, padding=3, bias=True, **o),
        lambda **o: tl.ops.conv2d((1, 64, 14, 14), 64, 3, padding=1, activation="silu", **o),
        lambda **o: tl.ops.conv2d((2, 40, 12, 10), 72, 1, bias=True, **o),
        lambda **o: tl.ops.conv2d((3, 12, 11, 13), 18, (4, 2), padding="same", groups=3, **o),
        lambda **o: tl.ops.conv2d((2, 8, T + 4, 9), 20, 3, dilation=2, padding=(0, 1), **o),
    ],
}
PIPELINED = {"buffers": (3, 4, 6)}
KINDS = {
    "float32": {},
    "float32 pipelines": PIPELINED,
    "float64": {"dtype": "float64"},
    "float64 pipelines": {"dtype": "float64"} | PIPELINED,
    "float16": {"dtype": "float16"},
    "tensor cores": {"dtype": "float16", "unit": "tensor"},
    "tensor-core pipelines": {"dtype": "float16", "unit": "tensor"} | PIPELINED,
    "warpgroups": {"dtype": "float16", "unit": "warpgroup"} | PIPELINED,
}


def sampled(family, hardware, count, seed=0, unit="plain", buffers=(1, 2), **options):
    """Yield pairs of a space and a random config, taking the operators of a family in turn.

    An operator that has no config of that unit and those buffers is left out.
    """
    rng = np.random.default_rng(seed)
    spaces = [space_for(make(**options), hardware) for make in OPERATORS[family]]
    draws = [_draw(space, rng, unit=unit, buffers=list(buffers)) for space in spaces]
    draws = [batch for batch in draws if len(batch)]
    for i in range(count if draws else 0):
        batch = draws[(seed + i) % len(draws)]
        yield batch.space, batch[i % len(batch)]


def _draw(space, rng, **restriction):
    rows, exists = space.resolve(space.draw(rng, 4000, choices(space, restriction)))
    return tl.Candidates(space, rows[exists])


def wrong_on(device, space, config):
    """Return what is wrong with a config's results on any sampled shape, or None."""
    evaluator = ConnectionEvaluator(space, cases.for_each_sample(space.operator), device)
    evaluator.install("it", config, cross.program(space, config).map(device.compile), ())
    return next(filter(None, (evaluator.check("it", i) for i in range(len(space.parts)))), None)


def by_ptxas(pairs):
    """Return the registers, spilled bytes and shared bytes of each config's main kernel."""
    launches = [cross.program(space, config).launches[0] for space, config in pairs]
    text = "".join(
        f"namespace n{i} {{{launch.code.replace('main_kernel', f'kernel{i}')}}}\n"
        for i, launch in enumerate(launches)
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.cu").write_text(text)
        command = [
            "nvcc",
            "-cubin",
            f"-arch={architecture(pairs[0][0].hardware.capability)}",
            "-Xptxas=-v",
        ]
        result = subprocess.run([*command, "all.cu"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    pattern = (
        r"for kernel(\d+)\n.*?(\d+) bytes stack.*\n.*Used (\d+) registers(?:.* (\d+) bytes smem)?"
    )
    usage = {
        int(i): [int(registers), int(stack), int(shared or launches[int(i)].shared_bytes)]
        for i, stack, registers, shared in re.findall(pattern, result.stderr)
    }
    return np.array([usage[i] for i in range(len(pairs))])
