"""Operators that rest on a user's Python. That is never stored, so a stored one may lack it."""

from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakValueDictionary

from tunerlab.core.closures import Closure
from tunerlab.operators.base import Operator, Parameter, Shape
from tunerlab.operators.primfunc import PrimFuncOperator


@dataclass(frozen=True, eq=False)
class Definition:
    """`reference` is a function of torch tensors, or a `PrimFunc` as TVM's JSON."""

    build: Closure | None
    reference: Closure | str


_definitions: WeakValueDictionary[str, Definition] = WeakValueDictionary()  # by their digests


class Defined:
    """A mixin for an operator whose `digest` identifies its definition.

    One that is read from a file finds its definition if this process has made the same one.
    """

    name: str
    digest: str

    def with_definition(self, definition: Definition) -> Self:
        vars(self)["_definition"] = _definitions.setdefault(self.digest, definition)
        return self

    @property
    def is_defined(self) -> bool:
        if "_definition" not in vars(self) and (known := _definitions.get(self.digest)):
            self.with_definition(known)
        return "_definition" in vars(self)

    @property
    def definition(self) -> Definition:
        if not self.is_defined:
            raise ValueError(
                f"the code of {self.name} is not stored; define it again, and pass it: "
                "tl.open(path, tl.template(...))"
            )
        return vars(self)["_definition"]

    @property
    def baseline_name(self) -> str:
        return "the reference"


@dataclass(frozen=True)
class TemplateOperator(Defined, Operator, kind="Template"):
    """What `tl.template` returns. `knobs` has each knob's name, and then all its values."""

    name: str
    family: str
    digest: str
    flops: float
    reduction_extent: int
    parameters: tuple[Parameter, ...]
    knobs: tuple[tuple[str, tuple[Any, ...]], ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", tuple(Parameter(*p) for p in self.parameters))

    def __repr__(self) -> str:
        knobs = "".join(f"\n  {name}: {list(values)}" for name, values in self.knobs)
        return f"<template {self.name}{knobs}>"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(parameter.shape for parameter in self.parameters)


@dataclass(frozen=True)
class ReferencedFunction(Defined, PrimFuncOperator, kind="Referenced"):
    """A `PrimFunc` that is checked and timed against a reference, and not its plain build."""

    digest: str


def torch_reference(operator: Operator) -> Closure | None:
    """Return the user's function of torch tensors, if that is the operator's reference."""
    reference = operator.definition.reference if isinstance(operator, Defined) else None
    return reference if isinstance(reference, Closure) else None


def plain_source(operator: Operator) -> str | None:
    """Return the JSON of the `PrimFunc` whose plain build is the operator's reference, if any."""
    if isinstance(operator, Defined):
        reference = operator.definition.reference
        return reference if isinstance(reference, str) else None
    return operator.source if isinstance(operator, PrimFuncOperator) else None
