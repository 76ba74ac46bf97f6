"""Parse an operator that someone typed into a shell or a form. The text is never executed."""

import ast
from typing import Any

from tunerlab import catalogue, ops
from tunerlab.core.python_code import format_call
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.products import BatchMatmul, Conv2d, Dense

_FUNCTIONS = [  # the public functions of `tl.ops`
    name
    for name, value in vars(ops).items()
    if getattr(value, "__module__", "") == ops.__name__ and not name.startswith("_")
]
_CONVOLUTION_OPTIONS = ("stride", "padding", "dilation", "groups")


def catalogue_name(text: str) -> str | None:
    """Return the catalogue's spelling of a name, ignoring case, or None if it has no such name."""
    return next((name for name in catalogue.NAMED if name.lower() == text.strip().lower()), None)


def _literal(node: ast.expr) -> Any:
    """Evaluate a literal, which may also be or hold a `range(...)`."""
    match node:
        case ast.Call(ast.Name("range"), args, []):
            return range(*map(ast.literal_eval, args))
        case ast.Tuple(items):
            return tuple(map(_literal, items))
    return ast.literal_eval(node)


def parse_operator(text: str) -> tuple[Builtin, str]:
    """Parse a name in the catalogue or a call of `tl.ops`. Return the operator and its Python."""
    if name := catalogue_name(text):
        return catalogue.NAMED[name], f"tl.catalogue.NAMED[{name!r}]"
    try:
        match call := ast.parse(text.strip().removeprefix("tl.ops."), mode="eval").body:
            case ast.Call(ast.Name(name) as function, args, keywords) if name.lower() in _FUNCTIONS:
                function.id = name.lower()
                options = {str(keyword.arg): _literal(keyword.value) for keyword in keywords}
                parsed = getattr(ops, function.id)(*map(_literal, args), **options)
                return parsed, f"tl.ops.{ast.unparse(call)}"
    except SyntaxError:
        pass
    except (TypeError, ValueError) as error:
        raise ValueError(f"{text!r}: {error}") from None
    raise ValueError(
        f"{text!r} is not C1 to C12, another name in the catalogue, or a call of "
        f"{', '.join(_FUNCTIONS)} such as 'dense(128, 768, 768)'"
    )


def code_of(operator: object) -> str | None:
    """Return the call of `tl.ops` that gives an operator of one shape, if there is one."""
    options: dict[str, Any] = {}
    match operator:
        case Dense():
            function, args = "dense", [operator.m, operator.n, operator.k]
        case BatchMatmul():
            function, args = "batch_matmul", [operator.batch, operator.m, operator.n, operator.k]
            options = {"transpose_b": operator.transpose_b}
        case Conv2d():
            function = "conv2d"
            args = [operator.input_shapes[0], operator.out_channels, operator.kernel]
            options = {name: getattr(operator, name) for name in _CONVOLUTION_OPTIONS}
        case _:
            return None
    options |= {name: getattr(operator, name) for name in ("bias", "activation", "dtype")}
    defaults = getattr(ops, function).__kwdefaults__
    options = {name: value for name, value in options.items() if value != defaults[name]}
    if operator.ranges or getattr(ops, function)(*args, **options) != operator:
        return None
    return format_call(f"tl.ops.{function}", *args, **options)
