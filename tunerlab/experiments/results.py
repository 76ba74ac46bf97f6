"""The table that a comparison gives, and its summaries."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from tunerlab.experiments import metrics

_CASE = ["method", "task", "device"]
RUN = [*_CASE, "seed"]  # the columns that identify a run


class Comparison(pd.DataFrame):
    """A table with a row for each trial of each run.

    `quality` is the task's best latency over the run's best so far. `seconds` is the time until
    that trial, which in a replay is the search's time plus the recorded time of the measurements.
    Of a network, `best_s` is the sum over its layers, and `layer` names the task of each trial.
    """

    @property
    def _constructor(self) -> type[Comparison]:
        return Comparison

    def curves(self) -> pd.DataFrame:
        """Return quality by trial: the `median` over seeds, between the quartiles `low` and `high`.

        A run that ended early keeps its last quality.
        """
        wide = pd.DataFrame(self).pivot(index="trial", columns=RUN, values="quality").ffill()
        long = wide.melt(ignore_index=False, value_name="quality").reset_index()
        groups = long.groupby([*_CASE, "trial"], sort=False)["quality"]
        quantiles = {"low": 0.25, "median": 0.5, "high": 0.75}
        return pd.DataFrame({k: groups.quantile(q) for k, q in quantiles.items()}).reset_index()

    def runs(self, quality: float = 0.95) -> pd.DataFrame:
        """Return a row for each run: its `trials` and `seconds` to `quality`, and where it ended.

        The first two are infinite for a run that never reached the quality.
        """
        table = pd.DataFrame(self)
        last = table.groupby(RUN, sort=False)[["trial", "seconds", "best_s", "quality"]].last()
        reached = table[table["quality"] >= quality * (1 - 1e-12)]
        first = reached.groupby(RUN)[["trial", "seconds"]].first().astype(float)
        first = first.reindex(last.index).fillna(math.inf).rename(columns={"trial": "trials"})
        totals = {"trial": "total_trials", "seconds": "total_seconds"}
        return first.join(last.rename(columns=totals)).reset_index()

    def to_reach(self, quality: float = 0.95) -> pd.DataFrame:
        """Return the medians of `runs` over seeds, and the share that `reached` the quality."""
        runs = self.runs(quality).drop(columns="seed")
        groups = runs.assign(reached=np.isfinite(runs["trials"])).groupby(_CASE, sort=False)
        return groups.median().assign(reached=groups["reached"].mean()).reset_index()

    def after(self, trials: int | None = None) -> pd.DataFrame:
        """Return each method's mean quality after so many trials, or at the end, on each device.

        `low` and `high` bound its 95% confidence interval over the seeds.
        """
        runs = self._first(trials).runs()
        by_seed = runs.groupby(["method", "device", "seed"], sort=False)["quality"].mean()
        return _intervals(by_seed, ["method", "device"], "quality").reset_index()

    def against(self, baseline: str, trials: int | None = None) -> pd.DataFrame:
        """Return each method's `gain` over `baseline`: the latency of that over its own.

        It is a geometric mean over tasks and seeds, after so many trials or at the end. `low` and
        `high` bound its 95% confidence interval over the seeds.
        """
        self._require(baseline)
        log_ends = np.log(self._first(trials).runs().set_index(RUN)["best_s"]).unstack("method")
        gains = log_ends.rsub(log_ends[baseline], axis=0).groupby("seed").mean()
        by_seed = gains[list(dict.fromkeys(self["method"]))].unstack()
        return np.exp(_intervals(by_seed, ["method"], "gain")).reset_index()

    def _first(self, trials: int | None) -> Comparison:
        return self[self["trial"] <= (trials or math.inf)]

    def _require(self, baseline: str) -> None:
        if baseline not in set(self["method"]):
            raise ValueError(f"baseline={baseline!r}: expected one of {set(self['method'])}")

    def cmat(self, baseline: str) -> pd.DataFrame:
        """Return each method's gains over `baseline`, and Moses's CMAT of the two.

        The gains are in whole search time and in final latency, as geometric means over tasks and
        seeds.
        """
        log_ends = np.log(self.runs().set_index(RUN)[["total_seconds", "best_s"]])
        self._require(baseline)
        gains = np.exp((log_ends.xs(baseline) - log_ends).groupby("method").mean())
        gains.columns = ["search_gain", "latency_gain"]
        merit = metrics.cmat(gains["search_gain"], gains["latency_gain"])
        return gains.assign(cmat=merit).reset_index()


def _intervals(by_seed: pd.Series, keys: list[str], name: str) -> pd.DataFrame:
    rows = by_seed.groupby(keys, sort=False).apply(metrics.mean_interval)
    return pd.DataFrame(rows.tolist(), rows.index, [name, "low", "high"])
