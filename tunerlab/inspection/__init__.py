"""Answers, as plain data, to what a viewer asks about sessions and logs.

This package and the public names of `tunerlab` are all that `tunerlab_widgets` imports, so the
rest of the library may change behind them. Nothing here draws or changes a session.

`runs(source)` reads a session, a history or a log as a list of `Run`s, which most of the modules
take. A function raises `EmptyError` if its question has no answer yet. A `Follower` keeps the
runs of logs that another process is still writing.

- `knobs`: what the knobs mean, which vary and matter, and where in the space the search has been.
- `predictions`: how well cost models ranked the trials.
- `kernels`: a config's tiling, loop nest, TensorIR and assembly.
- `account`: why a trial is slow, by the analytic model's estimate.
- `walk`: the order in which a program works through its tiles.
- `shapes`: how a range of shapes is covered, and how fast it runs.
- `whole_model`: a model's tasks, their share of the budget, and its profile.
- `transfer`: what one task's trials are worth to another.
- `launch`: what a form may offer in order to start a session.
- `scripts`: Python that repeats a session.
- `cpu`: how a viewer keeps out of the way of timings.
- `schedules`: checking and timing hand-written schedules of a matrix product.
- `files`: finding journals, and writing a report safely.

TVM, XGBoost, SciPy and pandas are imported only by the functions that need them.
"""

from tunerlab.inspection import (
    account,
    cpu,
    files,
    kernels,
    knobs,
    launch,
    predictions,
    schedules,
    scripts,
    shapes,
    transfer,
    walk,
    whole_model,
)
from tunerlab.inspection.errors import EmptyError
from tunerlab.inspection.follower import Follower
from tunerlab.inspection.run import Run, is_race, is_session, revision, runs

__all__ = [
    "EmptyError", "Follower", "Run", "account", "cpu", "files", "is_race", "is_session", "kernels",
    "knobs", "launch", "predictions", "revision", "runs", "schedules", "scripts", "shapes",
    "transfer", "walk", "whole_model",
]  # fmt: skip
