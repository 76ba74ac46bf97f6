"""`tl.load`: from a file to a tuned function. It needs no template, search or device."""

import math
import os
from dataclasses import replace
from typing import Any

import torch

from tunerlab.deploy.graph.recipe import GraphRecipe
from tunerlab.deploy.layer_recipe import LayerRecipe
from tunerlab.deploy.primfunc_recipe import PrimFuncRecipe
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.registry import operator_from_description
from tunerlab.runtime.archive import ArchiveReader
from tunerlab.runtime.bare_layer import BareLayer
from tunerlab.runtime.compiled import Compiled
from tunerlab.runtime.compiled_operator import CompiledOperator
from tunerlab.runtime.graph import saving
from tunerlab.runtime.graph.executable import GraphExecutable
from tunerlab.runtime.graph.steps import KernelCall
from tunerlab.runtime.inputs import CPU
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer import Layer
from tunerlab.runtime.layer_executable import LayerExecutable
from tunerlab.runtime.layer_weights import Folding, Weights
from tunerlab.runtime.primfunc_executable import PrimFuncExecutable
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import stored_hardware


def load(path: str | os.PathLike[str]) -> Compiled:
    """Load a function that `save` wrote. It is a program: load only files that you trust."""
    file = ArchiveReader(path)
    return _load_model(file) if "network" in file.about else _load_operator(file)


def _load_model(file: ArchiveReader) -> Compiled:
    parts = saving.load(file)
    kernel_sets = dict(parts.kernel_sets)
    for step in parts.graph.steps:
        if isinstance(step, KernelCall) and _lacks_guard(kernel_sets.get(step.output)):
            kernel_sets[step.output] = _guarded(kernel_sets[step.output], step.weights)
    return Compiled(None, GraphExecutable(*parts._replace(kernel_sets=kernel_sets)), GraphRecipe())


def _load_operator(file: ArchiveReader) -> CompiledOperator:
    about = file.about
    kernels = about["routine"] and file.kernel_set(about["routine"])
    details: dict[str, Any] = {
        "report": about["report"],
        "target": about.get("hardware") and stored_hardware(about["hardware"]),
        "device": torch.device("cuda", 0) if about.get("device") == "cuda" else CPU,
        "latency_s": about.get("latency_s") or math.nan,
    }
    operator = operator_from_description(about["workload"]["operator"])
    if not isinstance(operator, Builtin):
        function = PrimFuncExecutable(
            kernels=kernels, fills_outputs=about.get("fills_outputs", False), **details
        )
        return CompiledOperator(None, function, PrimFuncRecipe())
    layer = Layer.from_description(operator, about["workload"])
    layer = replace(layer, folding=Folding(**about.get("folding", {})))
    module = BareLayer(layer, {key: file.tensor(name) for key, name in about["weights"].items()})
    if _lacks_guard(kernels):
        kernels = _guarded(kernels, layer.frozen_weights_of(module))
    executable = LayerExecutable(layer=layer, kernels=kernels, **details)
    return CompiledOperator(module, executable, LayerRecipe())


def _lacks_guard(kernels: KernelSet | None) -> bool:
    """Format 1 has no guards on Winograd kernels."""
    return bool(kernels and kernels.has_winograd and not kernels.guard)


def _guarded(kernels: KernelSet, weights: Weights) -> KernelSet:
    """Build the guard. Only for this does loading import the compiler."""
    from tunerlab.deploy.building import guarded

    return guarded(kernels, CpuTarget("", kernels.codes[0].isa, kernels.codes[0].threads), weights)
