"""What MetaSchedule's whole-model tuning makes of ResNet-18 in ten times our budget.

It has one lasting pool of builders, batch norm folded, and its channels last. Its clock starts
after the import.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing import get_context

import torch

from benchmarks import peers, zoo
from benchmarks.harness import interleaved, onnx_call
from benchmarks.metaschedule import CPU, TARGET
from tunerlab.compiler import metaschedule


def _imported(model, inputs):
    from tvm import relax
    from tvm.relax.frontend.torch import from_exported_program

    for part in model.modules():
        if hasattr(part, "normalization"):
            part.convolution = torch.nn.utils.fuse_conv_bn_eval(
                part.convolution, part.normalization
            )
            part.normalization = torch.nn.Identity()
    exported = torch.export.export(peers.Plain(model, list(inputs)), tuple(inputs.values()))
    module = from_exported_program(exported, unwrap_unit_return_tuple=True)
    module = relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "HWIO"]})(module)
    with TARGET:
        return relax.get_pipeline("zero")(module)


def whole_model(options):
    # Left alone, TVM would pin this thread, and with it the other contestants, to one core.
    os.environ |= {"TVM_NUM_THREADS": str(CPU.threads), "TVM_BIND_THREADS": "0"}
    import tvm
    from tvm import relax
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule as ms

    import_module("tvm.s_tir.tensor_intrin")
    inputs, trials = zoo.MODELS["resnet-18"].example(), []
    with torch.no_grad():
        module = _imported(zoo.load("resnet-18"), inputs)

    @derived_object
    class Deadline(ms.measure_callback.PyMeasureCallback):
        def apply(self, scheduler, task, candidates, *_):
            trials.append(len(candidates))
            if time.perf_counter() - began > 10 * options.model_seconds:
                raise TimeoutError

    with tempfile.TemporaryDirectory() as folder:
        # The deadline's error comes back through TVM as a RuntimeError.
        with ProcessPoolExecutor(CPU.threads, get_context("spawn")) as pool, suppress(RuntimeError):
            list(pool.map(time.sleep, [1] * CPU.threads))
            began = time.perf_counter()
            ms.relax_integration.tune_relax(
                module,
                {},
                TARGET,
                folder,
                1 << 20,
                num_trials_per_iter=32,  # with its usual 64, some tasks would never get a turn
                builder=metaschedule.warm_builder(pool),
                measure_callbacks=[*ms.MeasureCallback.create("default"), Deadline()],
                seed=0,
            )
        seconds = time.perf_counter() - began
        assert seconds > 10 * options.model_seconds, "MetaSchedule ended before its deadline"
        database = ms.database.JSONDatabase(work_dir=folder)
        with TARGET, database, tvm.transform.PassContext(opt_level=3):
            tuned = relax.transform.MetaScheduleApplyDatabase(enable_warning=True)(module)
        built = relax.build(tuned, TARGET)
        main, model = relax.VirtualMachine(built, tvm.cpu())["main"], zoo.load("resnet-18")
        x = tvm.runtime.tensor(inputs["pixel_values"].numpy())
        with torch.no_grad():
            expected = model(**inputs)[0]
            torch.testing.assert_close(torch.tensor(main(x).numpy()), expected, atol=1e-3, rtol=0)
            runtime = onnx_call(peers.onnx_file("resnet-18", model, inputs, 1), inputs.values())
        calls = {"MetaSchedule": partial(main, x), "eager": partial(model, **inputs)}
        times = interleaved(calls | {"ONNX Runtime": runtime}, 5, 0.25)
    each = ", ".join(f"{name} {s * 1e3:.3g} ms" for name, s in times.items())
    print(f"     after {sum(trials)} trials in {seconds:.0f} s: {each}")
