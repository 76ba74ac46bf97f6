"""What the benchmarks share: interleaved timing, the peers' kernels, and the lines they print."""

import time
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import torch

import tunerlab as tl
from tunerlab.core import timing
from tunerlab.core.sizes import solve
from tunerlab.operators import cases
from tunerlab.operators.products import BatchMatmul, Conv2d
from tunerlab.runtime import layer_weights

_REST_S = 0.3  # every library's threads spin after their work


def interleaved(contestants, rounds=5, seconds=0.07):
    """Each contestant's latency, from rounds in which they take turns on an idle machine."""

    def timer(function):
        time.sleep(_REST_S)
        timing.latency(function, 0.03)
        return timing.latency(function, seconds)

    timers = {name: partial(timer, function) for name, function in contestants.items()}
    with torch.inference_mode():
        return timing.interleaved(timers, 0, rounds)


def unless_recorded(operator):
    """The `history=` to tune with: the bundled prior only if it has never seen the operator.

    It has seen one that was recorded with anything fused into it, or on any shape of its range.
    """
    core = operator.core
    for recorded in {task.operator.core for task in tl.datasets.bundled().tasks}:
        sizes = solve(core.input_shapes, recorded.input_shapes)
        if sizes is not None and core.at(sizes).shapes == recorded.shapes:
            return False
    return None


def weights_for(operator):
    """The seeded weights that `compile()` gives an operator."""
    return layer_weights.weights_for(operator, cases.random_weights(operator))


def require_kernels(fast, least=1.0):
    """A figure is ours only if our kernels took that share of the time, and no call fell back."""
    steps = fast.coverage
    share = steps["latency_s"][steps["runs_in"] == "tvm"].sum() / steps["latency_s"].sum()
    assert steps["latency_s"].notna().all(), steps.to_string()
    assert share >= least, steps.to_string()
    return share


def until_idle():
    """Wait for this process's threads to stop spinning."""
    end = time.perf_counter() + _REST_S
    while (began := time.perf_counter()) < end:
        busy_s = time.process_time()
        time.sleep(0.004)
        if time.process_time() - busy_s < 0.2 * (time.perf_counter() - began):
            return


def inputs_for(operator):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in operator.input_shapes]


def onnx_call(model, inputs):
    """A call of ONNX Runtime, fully optimised, on all cores."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = tl.CPU().hardware.threads
    session = onnxruntime.InferenceSession(model, settings)
    feed = {arg.name: x.numpy() for arg, x in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feed)


def onnx_runtime(operator, weights, inputs):
    call = onnx_call(onnx_model(operator, weights), inputs)
    expected = operator.reference(*inputs, **weights).numpy()
    np.testing.assert_allclose(call()[0], expected, atol=1e-3, rtol=1e-3)
    return call


def onnx_model(operator, weights):
    """With the weights as constants."""
    from onnx import TensorProto, helper, numpy_helper

    shapes = {f"x{i}": shape for i, shape in enumerate(operator.input_shapes)}
    constants = {name: weight.numpy() for name, weight in weights.items()}
    if isinstance(operator, Conv2d):
        top, bottom, left, right = operator.padding
        options = {"strides": operator.stride, "dilations": operator.dilation}
        options |= {"pads": (top, left, bottom, right), "group": operator.groups}
        nodes = [helper.make_node("Conv", ["x0", *constants], ["y"], **options)]
    elif not isinstance(operator, BatchMatmul):
        nodes = [helper.make_node("Gemm", ["x0", *constants], ["y"], transB=1)]
    elif operator.transpose_b:
        nodes = [
            helper.make_node("Transpose", ["x1"], ["b"], perm=(0, 2, 1)),
            helper.make_node("MatMul", ["x0", "b"], ["y"]),
        ]
    else:
        nodes = [helper.make_node("MatMul", ["x0", "x1"], ["y"])]
    graph = helper.make_graph(
        nodes,
        "peer",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in shapes.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, operator.output_shape)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString()


def family(process):
    return [process, *process.children(recursive=True)]


def gigabytes(process):
    """Resident in a process and all its children, with shared pages counted for each."""
    with suppress(psutil.Error):
        return sum(member.memory_info().rss for member in family(process)) / 1e9
    return 0


def peak_gigabytes(process):
    """Until it ends."""
    most = 0
    while process.poll() is None:
        most = max(most, gigabytes(process))
        time.sleep(0.25)
    return most


def verdict(figure, value, target, met):
    print(f"{'met ' if met else 'MISS'} {figure}: {value} (target: {target})", flush=True)
