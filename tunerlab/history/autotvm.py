"""AutoTVM's logs, in record versions 0.1 and 0.2."""

import json
from contextlib import suppress
from math import prod
from typing import Any

from tunerlab.history import log
from tunerlab.history.task import Task
from tunerlab.spaces.space import Config
from tunerlab.workloads.base import Shape
from tunerlab.workloads.operators import Recorded


class Reader:
    def __init__(self, into: log.Log) -> None:
        self._log = into
        self._tasks: dict[str, Task] = {}
        self._last: tuple[Any, Any] = (None, None)
        self._knobs: dict[tuple[Any, ...], Config] = {}

    @staticmethod
    def claims(record: Any) -> bool:
        if not isinstance(record, dict):
            return False
        old = record.get("i")
        return ("input" in record and "config" in record) or (
            isinstance(old, list) and len(old) == 6
        )

    def add(self, record: dict[str, Any]) -> None:
        if "input" in record:
            given, entities, result = record["input"], record["config"]["entity"], record["result"]
        else:
            target, template, arguments, keywords, _, entity = record["i"]
            variant = entity.get("t")
            given = [target, f"{template}.{variant}" if variant else template, arguments, keywords]
            entities, result = entity["e"], record["r"]
        if given != self._last[0]:
            self._last = given, self._task(given)
        config: Config = {}
        for name, kind, value in entities:
            if value.__class__ is not list:
                config[name] = value if value.__class__ is int else log.scalar(value)
            elif kind != "sp":
                config[name] = log.scalar(value)
            else:
                if (key := (name, *value)) not in self._knobs:
                    self._knobs[key] = log.factors(name, value[1:])
                config.update(self._knobs[key])
        log.add_tvm_result(self._last[1], config, result)

    def _task(self, given: list[Any]) -> Task:
        if (key := json.dumps(given)) not in self._tasks:
            operator = _operator(given[1], given[2], given[3])
            self._tasks[key] = self._log.task(operator, self._log.on_target(given[0]))
        return self._tasks[key]


def _operator(template: str, arguments: list[Any], keywords: dict[str, Any]) -> Recorded:
    tensors = [a for a in arguments if isinstance(a, list) and a[:1] == ["TENSOR"]]
    shapes = [log.shape(tensor[1]) for tensor in tensors]
    shown = [
        log.spelled(a[1]) + f":{a[2]}" * (a[2] != "float32") if a in tensors else log.spelled(a)
        for a in arguments
    ]
    name = " ".join([template, *shown, *(f"{k}={log.spelled(v)}" for k, v in keywords.items())])
    flops = 0.0
    with suppress(*log.MALFORMED):  # arguments of another template than those that we know
        if "conv2d" in template and "nchw" in template.lower() and "transpose" not in template:
            shapes.append(_convolved(shapes[0], shapes[1], arguments[2:5], "depthwise" in template))
            flops = 2.0 * prod(shapes[-1]) * prod(shapes[1][2 if "depthwise" in template else 1 :])
        elif "dense" in template or "batch_matmul" in template:
            flops = 2.0 * prod(shapes[0]) * shapes[1][-2]
    numbers = log.shape(a for a in arguments if isinstance(a, int))
    return Recorded(name, name, template, tuple(shapes) or (numbers,), flops)


def _convolved(data: Shape, weight: Shape, options: list[Any], each: bool) -> Shape:
    stride, pad, dilation = options

    def pair(value: Any) -> list[int]:
        return value if isinstance(value, list) else [value, value]

    (batch, _, *size), (filters, multiplier, *kernel) = data, weight
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, pair(dilation), strict=True)]
    if pad == "SAME":
        added = [span - 1 for span in spans]
    else:
        sides = (pair(0 if pad == "VALID" else pad) * 2)[:4]
        added = [sides[0] + sides[2], sides[1] + sides[3]]
    axes = zip(size, added, spans, pair(stride), strict=True)
    height, width = ((n + more - span) // step + 1 for n, more, span, step in axes)
    return log.shape((batch, filters * multiplier if each else filters, height, width))
