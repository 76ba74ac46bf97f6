"""A race's final: time the entrants' winners in turns, so that drift cannot decide it."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from tunerlab.measure.interface import never_cancelled
from tunerlab.tuning.session import Session

_CONFIGS_EACH = 2  # so that `compile()` has a second choice
_SECONDS_EACH = 0.3


def hold(sessions: Sequence[Session]) -> None:
    """Give each session a new ranking, from one re-measurement of them all.

    A replay has no drift, and the configs for a model or a range of shapes are too many.
    """
    first = sessions[0]
    if first.device.is_replay or first.workload.is_model or not first.workload.tasks:
        return
    entrants = [
        (s, ranking) for s in sessions if (ranking := s._tuner.ranking()) and ranking.configs
    ]
    if len(entrants) < 2 or len(first.space.parts) > 1:
        return
    configs = [config for _, ranking in entrants for config in ranking.configs[:_CONFIGS_EACH]]
    configs = [config for i, config in enumerate(configs) if config not in configs[:i]]
    with first._driver.writing(), (runner := first._tuner.runner).lock(never_cancelled):
        result = runner.remeasure(configs, _SECONDS_EACH * len(entrants), never_cancelled)
    for session, ranking in entrants:
        theirs = ranking.configs[:_CONFIGS_EACH]
        share = replace(result, latencies_s=[result.latencies_s[configs.index(c)] for c in theirs])
        if (latest := share.ranking(theirs, ranking.device, ranking.trials)).configs:
            with session._driver.writing():
                session.journal.append("ranking", **asdict(latest))
