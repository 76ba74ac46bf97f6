"""Python that repeats sessions, and the pieces that a viewer needs to add its own statements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tunerlab.core.call_site import CallSite
from tunerlab.core.python_code import Expression, format_call

if TYPE_CHECKING:
    from tunerlab.tuning.scripting import Act

__all__ = ["CallSite", "Expression", "act_now", "format_call", "set_call_site", "statements"]


def act_now(session: Any, statement: str) -> "Act":
    """Return a statement that belongs after all that a session has done so far."""
    from tunerlab.tuning.scripting import Act  # which imports PyTorch

    return Act.now(session.journal, statement)


def statements(session: Any, variable: str, other_acts: Sequence["Act"] = ()) -> list[str]:
    """Return the statements of `session.script()`, under another name and with more acts."""
    from tunerlab.tuning import scripting

    return scripting.statements(session.journal, session.call_site, variable, other_acts)


def set_call_site(session: Any, **arguments: str) -> None:
    """Say which arguments of `tl.start`, as code for the notebook, a session was started with."""
    site = CallSite.in_notebook(**arguments)
    session.call_site = replace(site, earlier=["import torch", *site.earlier])
