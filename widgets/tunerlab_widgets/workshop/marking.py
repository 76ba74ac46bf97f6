"""Tell a reader whether an exercise is solved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tunerlab_widgets.workshop.checks import CHECKS
from tunerlab_widgets.workshop.checks.mistakes import MistakeError


@dataclass(frozen=True)
class Verdict:
    """True if the answer was right. A notebook shows nothing for it, as it has been printed."""

    is_right: bool

    def __bool__(self) -> bool:
        return self.is_right

    def _ipython_display_(self) -> None:
        pass


def check(is_right: Any, right: str, otherwise: str) -> None:
    """Print the verdict on an exercise, followed by one of two messages."""
    print(f"Right. {right}" if is_right else f"Not yet. {otherwise}")


def mark(exercise: str, answer: Any, *context: Any) -> Verdict:
    """Check the answer to one of the notebooks' exercises, such as "3.1", and print the verdict.

    `context` is what the check needs from the notebook. An answer that raises is a wrong one.
    """
    if exercise not in CHECKS:
        raise ValueError(f"exercise={exercise!r}: expected one of {', '.join(CHECKS)}")
    is_right, message = _judge(CHECKS[exercise], answer, *context)
    check(is_right, message, message)
    return Verdict(is_right)


def _judge(examine: Callable[..., str], *arguments: Any) -> tuple[bool, str]:
    try:
        return True, examine(*arguments)
    except MistakeError as mistake:
        return False, str(mistake)
    except Exception as error:  # the reader's code may raise anything
        return False, f"Trying your answer raised {type(error).__name__}: {error}"
