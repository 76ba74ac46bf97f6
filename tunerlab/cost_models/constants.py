"""The default cost model's constants. `python -m benchmarks constants` varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    history_half_life: float = 8  # in trials, of the first trust in history
    trusting_bonus: float = 0.3  # the share of the bonus for uncertainty while that trust is whole
    signal_std: float = 0.36  # of what the experts all miss, in doublings of speed
    noise_per_doubling: float = 0.12  # that a trial's noise gains with each doubling of its latency
    likeness_power: float = 1  # how much more a similar device is trusted
    record_weight: float = 0.5  # of a config's recorded speed, against the trees' prediction for it
