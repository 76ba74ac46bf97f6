"""GPU kernels: their results through OpenCL, their resources by ptxas, and their speed on CUDA."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import tunerlab as tl
from benchmarks.harness import verdict
from tunerlab.devices import naming
from tunerlab.targets import cpus
from tunerlab.targets.gpus import PUBLISHED

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gpus import KINDS, OPERATORS, by_ptxas, sampled, wrong_on

_TOGETHER = 25
_COUNTS = dict.fromkeys(KINDS, 50) | {"float32": 200, "float32 pipelines": 100}  # of each family
_LENGTHS = (5, 24, 43, 62, 81, 100, 119, 128)


def _checked(name, family, keywords, seed):
    device = naming.named(name)
    pairs = sampled(family, device.hardware, _TOGETHER, seed, **keywords)
    return [(s.operator.name, c, wrong_on(device, s, c)) for s, c in pairs]


def _check(name, kinds, options):
    try:
        print("    ", naming.named(name).hardware.name)
    except RuntimeError as error:
        print(f"     not run: {error}")
        return
    with ProcessPoolExecutor(cpus.usable_cores(), multiprocessing.get_context("spawn")) as pool:
        jobs = {
            f"{family}, {kind}": pool.map(
                partial(_checked, name, family, KINDS[kind]),
                range(options.seed, options.seed + _COUNTS[kind] // _TOGETHER),
            )
            for kind in kinds
            for family in OPERATORS
        }
        for figure, results in jobs.items():
            checked = [one for some in results for one in some]
            if not (count := len(checked)):
                continue
            wrong = [one for one in checked if one[-1]]
            print(*wrong, sep="\n", end="")
            verdict(figure, f"{count - len(wrong)} of {count} correct", "all", not wrong)


def on_opencl(options):
    _check("opencl", ["float32"], options)


def on_cuda(options):
    _check("cuda", KINDS, options)


def resources(options):
    for gpu in (PUBLISHED["a100"], PUBLISHED["h100"]):
        for kind, keywords in KINDS.items():
            count = _COUNTS[kind]
            pairs = [p for f in OPERATORS for p in sampled(f, gpu, count, options.seed, **keywords)]
            if not pairs:
                continue
            parts = [pairs[i : i + _TOGETHER] for i in range(0, len(pairs), _TOGETHER)]
            with ThreadPoolExecutor(cpus.usable_cores()) as pool:
                registers, spilled, shared = np.vstack(list(pool.map(by_ptxas, parts))).T
            blockings = [space.blocking(config) for space, config in pairs]
            fits = registers <= [gpu.thread_registers(b.threads) for b in blockings]
            share = np.mean(fits & (shared <= gpu.most_shared_bytes) & (spilled == 0))
            low, middle, high = np.percentile(
                registers / [b.registers for b in blockings], [5, 50, 95]
            )
            exact = np.mean(shared == [b.shared_bytes for b in blockings])
            print(
                f"     registers over the estimate: {middle:.2f} ({low:.2f} to {high:.2f} for nine "
                f"in ten); shared memory exact for {exact:.1%}"
            )
            figure = f"sm_{gpu.capability}, {len(pairs)} configs, {kind}: launchable with no spills"
            verdict(figure, f"{share:.1%}", "98%", share >= 0.98)


def against_vendor(options):
    """The last race of each session times both on the device, in turns, with TF32 off."""
    try:
        device = tl.CUDA()
    except RuntimeError as error:
        print(f"     not run: {error}")
        return

    def speedup(operator):
        summary = tl.tune(operator, device=device, seconds=options.seconds, seed=0).summary()
        print(f"     {operator.name}: {summary.speedup:.2f} times;", *summary.config.values())
        return summary.speedup

    single = [*tl.catalogue.RESNET18.values()]
    for t in _LENGTHS:
        single += [tl.ops.dense(16 * t, 2304, 768), tl.ops.batch_matmul(192, t, 64, t)]
        single.append(tl.ops.batch_matmul(192, t, t, 64, transpose_b=True))
    half = [tl.ops.dense(16 * t, 2304, 768, dtype="float16") for t in _LENGTHS]
    for name, operators, target in (("float32", single, 1.0), ("float16 dense", half, 0.8)):
        mean = geometric_mean(map(speedup, operators))
        verdict(f"{name} against cuBLAS and cuDNN", f"{mean:.2f}", target, mean >= target)
