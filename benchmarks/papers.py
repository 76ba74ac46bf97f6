"""Each paper's method against its own baseline, and with each of its parts left out.

The target's device or tasks are held out wholly. Times are the recorded ones plus the search's.
Intervals are 95% ones, over the seeds.
"""

import numpy as np
import pandas as pd

import tunerlab as tl
from benchmarks.harness import verdict
from benchmarks.recordings import droplet_networks, load, side_by_side
from tunerlab.cost_models.moses import Moses
from tunerlab.cost_models.networks import Attention
from tunerlab.cost_models.trees import BoostedTrees
from tunerlab.experiments.metrics import mean_interval
from tunerlab.experiments.results import Comparison
from tunerlab.search.annealing import Annealing
from tunerlab.search.baselines import Random
from tunerlab.search.controller import Controlled
from tunerlab.search.guided import Guided

TRIALS, EARLY = 96, 16  # of a single task
TRIALS_A_TASK, EARLY_A_TASK = 32, 8  # of a network


class InEights(Guided):
    """The batches and the random picks of Moses's controller, without the controller."""

    batch = 8

    def __init__(self):
        super().__init__(Controlled().exploration)


class RandomEights(Random):
    batch = 8


class Cooling(Moses):
    """Its learning rate falls as it is fine-tuned, so that its predictions settle sooner."""

    def _fine_tune(self, learner, batches):
        self.learning_rate = Moses.learning_rate / (1 + learner.steps / 100)
        super()._fine_tune(learner, batches)


class Blind:
    """For random search, which would otherwise be charged for fitting a model."""

    def fit(self, trials):
        pass

    def predict(self, candidates):
        return np.zeros(len(candidates))


# Each is a strategy and a cost model. Those that end in "alone" have no history.
PAPERS = {
    "random alone": (RandomEights, Blind()),
    "autotvm alone": ("autotvm", "boosted_trees"),
    "autotvm": ("autotvm", "boosted_trees"),
    "moses alone": ("moses", "moses"),
    "moses": ("moses", "moses"),
    "attention alone": (InEights, "attention"),
    "attention": (InEights, "attention"),
    "fine-tuned": (InEights, "mlp"),
}
PARTS = {
    "frozen": (InEights, "mlp_frozen"),
    "moses, no controller": (InEights, "moses"),
    "moses, no mask": ("moses", Moses(share=1)),
    "moses, no adversary": ("moses", Moses(adversary=0)),
    "moses, no uncertainty": ("moses", Moses(optimism=0)),
    "attention, no uncertainty": (InEights, Attention(optimism=0)),
}
AUTOTVM_PARTS = {
    "autotvm, regression loss": ("autotvm", "boosted_trees_regression"),
    "autotvm, no loop features": ("autotvm", BoostedTrees(needs=("knobs", "workload"))),
    "autotvm, no diversity": (Annealing(diversity=0), "boosted_trees"),
    "autotvm, no random picks": (Annealing(exploration=0), "boosted_trees"),
    "autotvm, TreeGRU": ("autotvm", "tree_gru"),
}


def _compared(methods, targets, history, seeds, **options):
    chosen = {
        label: tl.Method(*plug_ins, None if label.endswith("alone") else history)
        for label, plug_ins in methods.items()
    }
    table = tl.compare(chosen, targets, seeds=seeds, first_batch=0, progress=False, **options)
    return table.drop(columns="config")


def _joined(tables):
    return Comparison(pd.concat(tables, ignore_index=True))


def _interval(mean, low, high, digits=2):
    return f"{mean:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def _ratio(log_by_seed):
    """A geometric mean, and it in words with its interval."""
    mean, low, high = np.exp(mean_interval(log_by_seed))
    return mean, _interval(mean, low, high)


def _never_behind(table, moment):
    """Print each method's quality on each device, and judge the papers' three."""
    after = table.after()
    quality = after.pivot_table("quality", "method", "device", sort=False)
    margins = (after["high"] - after["quality"]).groupby(after["method"]).max()
    overall = quality.assign(mean=quality.mean(axis=1), widest_margin=margins)
    print(moment, overall.round(3).to_string(), sep="\n")
    for paper in ("autotvm", "moses", "attention"):
        lead = quality.loc[paper] - quality.loc[["random alone", f"{paper} alone"]].max()
        behind = ", ".join(f"{device} by {-gap:.3f}" for device, gap in lead[lead < 0].items())
        verdict(f"{paper}, {moment}", f"behind on {behind or 'no device'}", "none", not behind)
    return quality


def _on_one_gpu(device, seeds):
    hub = load("hub")
    history = hub.without(device=device)
    return _compared(
        PAPERS | PARTS, hub.select(device=device), history, seeds, trials=TRIALS, until=1
    )


def held_out_devices(options):
    """Both of the hub's kernels on each GPU."""
    jobs = [(device, options.seeds) for device in load("hub").devices]
    table = _joined(side_by_side(_on_one_gpu, jobs))
    _never_behind(table[table["trial"] <= EARLY], f"after {EARLY} trials")
    quality = _never_behind(table, f"after {TRIALS} trials")
    for paper in ("autotvm", "moses", "attention"):
        mean, worst = quality.loc[paper].mean(), quality.loc[paper].min()
        verdict(f"{paper} on the hub", f"{mean:.3f}; {worst:.3f} at worst", 0.95, worst >= 0.95)


def _from_earlier_layers(name, seeds):
    whole = load("bundled").only("whole").select(name)
    recordings = load("bundled").select(device=load("bundled").only("whole").select("C8").devices)
    history = recordings.select([f"C{number}" for number in range(1, 7)])
    methods = {label: PAPERS[label] for label in ("random alone", "autotvm alone", "autotvm")}
    target = whole.select(device=history.devices)
    return _compared(methods | AUTOTVM_PARTS, target, history, seeds, trials=2100, until=0.95)


def across_workloads(options):
    """Trials to within 5% of the best of a whole subspace, with C1 to C6 as the history."""
    jobs = [(name, options.seeds) for name in ("C7", "C8", "C9")]
    runs = _joined(side_by_side(_from_earlier_layers, jobs)).runs(0.95)
    print(runs.pivot_table("trials", "method", "task", "median", sort=False).to_string())
    by_seed = (
        np.log(runs.set_index(["method", "seed"])["trials"]).groupby(["method", "seed"]).mean()
    )
    for method in runs["method"].unique():
        gain, text = _ratio(by_seed["autotvm alone"] - by_seed[method])
        print(f"     {method}: {np.exp(by_seed[method].mean()):.1f} trials, a gain of {text}")
        if method == "autotvm":
            verdict("AutoTVM's transfer", f"{text} times fewer trials", 4, gain >= 4)


def networks_of(data):
    if data == "droplet":
        return [*droplet_networks("resnet-18"), *droplet_networks("mobilenet")]
    return [n for n in load("bundled").networks if n.name in ("resnet-18", "minilm") and _is_cpu(n)]


def _is_cpu(network):
    return network.tasks[0].specs.family == "x86"


def _on_one_device(data, device, methods, names, seeds):
    """Its history is all these networks on the other devices."""
    networks, tables = networks_of(data), []
    history = tl.History(t for n in networks if n.device != device for t in n.tasks)
    for network in (n for n in networks if n.device == device and n.name in (names or n.name)):
        budget = TRIALS_A_TASK * len(network.tasks)
        table = _compared(methods, network, history, seeds, trials=budget)
        tables.append(table.assign(share=table["trial"] / budget))
    return _joined(tables)


def _on_each_device(data, methods, names, seeds):
    """All the trials, and those of the first quarter of the budget."""
    devices = dict.fromkeys(network.device for network in networks_of(data))
    jobs = [(data, device, methods, names, seeds) for device in devices]
    table = _joined(side_by_side(_on_one_device, jobs))
    return table, table[table["share"] <= EARLY_A_TASK / TRIALS_A_TASK]


def _log_ends(table, column):
    """A row for each network, device and seed, and a column for each method."""
    return np.log(
        table.runs().pivot(index=["task", "device", "seed"], columns="method", values=column)
    )


def _moses_against_fine_tuning(table, early):
    seconds, ends_s = _log_ends(table, "total_seconds"), _log_ends(table, "best_s")
    early_s = _log_ends(early, "best_s")
    for method in [label for label in seconds if label.startswith(("moses", "frozen"))]:
        (efficiency, how_soon), (_, how_fast), (gain, at_first) = (
            _ratio((logs["fine-tuned"] - logs[method]).groupby("seed").mean())
            for logs in (seconds, ends_s, early_s)
        )
        print(f"     {method}: efficiency {how_soon} at {how_fast} of the speed; early {at_first}")
        if method == "moses":
            verdict("Moses's search efficiency", how_soon, 1.5, efficiency >= 1.5)
            verdict(f"Moses's speed after {EARLY_A_TASK} trials a task", at_first, 1.1, gain >= 1.1)
    spent = table[table["method"] == "moses"].groupby(["device", "task", "seed"])["share"].max()
    stops = (spent < 1).groupby("device").mean() > 0.5
    verdict(
        "devices on which it stops",
        f"{stops.sum()} of {len(stops)}",
        "3 in 4",
        stops.mean() >= 0.75,
    )


def _time_to_the_trees_latency(table):
    """A run that never reaches it is charged its own time and the trees' too."""
    rows = []
    for (*_, seed), runs in table.groupby(["task", "device", "seed"]):
        trees = runs[runs["method"] == "autotvm alone"]
        reached = runs.runs(trees["quality"].iloc[-1]).set_index("method")
        needed_s, whole_s = reached.loc["autotvm alone", ["seconds", "total_seconds"]]
        spent_s = reached["seconds"].clip(upper=reached["total_seconds"] + whole_s)
        rows += [(method, seed, s / needed_s, s / whole_s) for method, s in spent_s.items()]
    shares = pd.DataFrame(rows, columns=["method", "seed", "strict", "whole"])
    by_seed = np.log(shares.set_index(["method", "seed"])).groupby(["method", "seed"]).mean()
    for method in ("attention", "attention alone", "fine-tuned"):
        (share, strict), (_, whole) = (_ratio(by_seed.loc[method, c]) for c in by_seed)
        text = f"{strict} of the trees' time to their final latency, {whole} of their whole run"
        if method == "attention":
            verdict(method, text, 0.4, share <= 0.4)
        else:
            print(f"     {method}: {text}")


def whole_networks(options):
    for data in ("bundled", "droplet"):
        table, early = _on_each_device(data, PAPERS, None, options.seeds)
        print(f"\n{data}: milliseconds at the end")
        ends = table.runs().pivot_table("best_s", ["task", "device"], "method", sort=False)
        print((1e3 * ends[list(PAPERS)]).round(2).to_string())
        _never_behind(early, f"after {EARLY_A_TASK} trials a task")
        _never_behind(table, f"after {TRIALS_A_TASK} trials a task")
        _moses_against_fine_tuning(table, early)
        _time_to_the_trees_latency(table)


def parts_on_networks(options):
    """Moses's, on droplet's ResNet-18."""
    methods = {label: PAPERS[label] for label in ("fine-tuned", "moses")}
    methods |= {label: part for label, part in PARTS.items() if not label.startswith("attention")}
    methods["moses, twice the threshold"] = Controlled(2 * Controlled().variation), "moses"
    methods["moses, a falling learning rate"] = "moses", Cooling()
    _moses_against_fine_tuning(*_on_each_device("droplet", methods, ["resnet-18"], options.seeds))
