"""The user's own text of a call, and the earlier statements that its arguments depend on."""

import ast
import builtins
import dis
import inspect
import linecache
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType
from typing import Any, Self

_REPEATING = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BINDS_FOR_SURE = (ast.Assign, ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def notebook() -> Any:
    """Return IPython's shell, or None if this is no notebook."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


@dataclass(frozen=True)
class CallSite:
    """The code of each argument, by name, and the source that had run before the call.

    Nothing is stored in a journal or a report: the text stays in this process.
    """

    arguments: Mapping[str, str]
    earlier: Sequence[str] = ()
    modules: Collection[str] = ()  # the names that were modules, which a call does not change
    _found: dict[tuple[str, ...], list[str]] = field(default_factory=dict, init=False)

    @classmethod
    def in_notebook(cls, **arguments: str) -> Self:
        """Return the site of a call that a new cell would make."""
        if (shell := notebook()) is None:
            return cls(arguments)
        return cls(arguments, shell.history_manager.input_hist_parsed[:], _modules(shell.user_ns))

    @classmethod
    def of_caller(cls, functions: Collection[str], positional: Sequence[str]) -> Self | None:
        """Return the site at which the user called one of these functions.

        It is None unless that is a plain statement of a cell or a script, as any other may depend
        on more than the text before it.
        """
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").startswith("tunerlab"):
            frame = frame.f_back
        if frame is None or frame.f_code.co_name != "<module>":
            return None
        lines = linecache.getlines(frame.f_code.co_filename)
        for statement in _statements("".join(lines)):
            if (call := _call_in(statement, frame)) and _name_of(call.func) in functions:
                break
        else:
            return None
        if any(isinstance(a, ast.Starred) for a in call.args) or not all(
            keyword.arg for keyword in call.keywords
        ):
            return None
        nodes = dict(zip(positional, call.args, strict=False))
        nodes |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        shell = notebook()
        cells = shell.history_manager.input_hist_parsed[:-1] if shell else []
        earlier = [*cells, "".join(lines[: statement.lineno - 1])]
        arguments = {name: ast.unparse(node) for name, node in nodes.items()}
        return cls(arguments, earlier, _modules(frame.f_globals))

    def definitions(self, expressions: Iterable[str]) -> list[str]:
        """Return the earlier statements that define or change what some expressions use."""
        if (key := tuple(expressions)) not in self._found:
            self._found[key] = self._find(key)
        return self._found[key][:]

    def _find(self, expressions: Iterable[str]) -> list[str]:
        needed = {name for text in expressions for name in _names(ast.parse(text), "LOAD")}
        found = []
        for source in reversed(self.earlier):
            for statement in reversed(_statements(source)):
                module = ast.Module([statement], [])
                bound = set(_names(module, "STORE"))
                changed = set(_changed_names(statement)).difference(self.modules)
                if _imports_all(statement):
                    found.append((statement, _text_of(statement, source)))
                elif needed & (bound | changed):
                    needed -= bound if isinstance(statement, _BINDS_FOR_SURE) else set()
                    needed.update(_names(module, "LOAD"))
                    found.append((statement, _text_of(statement, source)))
        # A star may stand for any name, so it stays if one is still unexplained.
        needs_stars = needed.difference(vars(builtins), self.modules)
        return [text for node, text in found[::-1] if needs_stars or not _imports_all(node)]


def _modules(namespace: Mapping[str, Any]) -> set[str]:
    return {name for name, value in list(namespace.items()) if isinstance(value, ModuleType)}


def _statements(source: str) -> list[ast.stmt]:
    """A cell that did not compile has none."""
    with suppress(SyntaxError, ValueError):
        return ast.parse(source).body
    return []


def _call_in(statement: ast.stmt, frame: FrameType) -> ast.Call | None:
    """Return the call that a frame is making, if it is in this statement and is made only once."""
    at = inspect.getframeinfo(frame, 0).positions
    if not (at and isinstance(statement, ast.Assign | ast.Expr)):
        return None
    nodes = list(ast.walk(statement))
    repeated = {id(inner) for n in nodes if isinstance(n, _REPEATING) for inner in ast.walk(n)}
    calls = (node for node in nodes if isinstance(node, ast.Call) and id(node) not in repeated)
    end = at.end_lineno, at.end_col_offset
    return next((call for call in calls if (call.end_lineno, call.end_col_offset) == end), None)


def _name_of(function: ast.expr) -> str:
    return ast.unparse(function).rpartition(".")[2]


def _names(module: ast.Module, action: str) -> Iterator[str]:
    """Yield the globals that some code would LOAD or STORE, in its functions too."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    codes = [top := compile(module, "<cell>", "exec", flags, dont_inherit=True)]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        if code is top or action == "LOAD":
            wanted = f"{action}_NAME", f"{action}_GLOBAL"
            yield from (step.argval for step in dis.get_instructions(code) if step.opname in wanted)


def _changed_names(statement: ast.stmt) -> Iterator[str]:
    """Yield each name whose object is assigned into, or has a method called for its effect."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return
    for node in ast.walk(statement):
        match node:
            case ast.Expr(ast.Call(ast.Attribute() as target)):
                pass
            case (ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store())) as target:
                pass
            case _:
                continue
        base: ast.expr = target
        while isinstance(base, ast.Attribute | ast.Subscript):
            base = base.value
        if isinstance(base, ast.Name):
            yield base.id


def _imports_all(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"


def _text_of(statement: ast.stmt, source: str) -> str:
    decorators = (f"@{ast.unparse(node)}\n" for node in getattr(statement, "decorator_list", ()))
    return "".join(decorators) + str(ast.get_source_segment(source, statement))
