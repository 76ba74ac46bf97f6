"""Cost models on held-out networks, tasks and devices, and on pruned training data."""

import pandas as pd

import tunerlab as tl
from benchmarks.harness import verdict
from benchmarks.recordings import load, side_by_side
from tunerlab.cost_models.trees import BoostedTrees
from tunerlab.experiments.metrics import mean_interval

MODELS = {
    "corrected": "corrected",
    "analytic": "analytic",
    "boosted_trees": "boosted_trees",
    "the same, no hardware": None,
    "mlp": "mlp",
    "attention": "attention",
    "tree_gru": "tree_gru",
}
SPLITS = [
    ("bundled", "by_network", 0),
    ("droplet", "by_task", 0),
    ("hub", "by_device", 64),
    ("droplet", "by_device", 64),
]
_OTHER_MODELS_SEEDS = 2
_PRUNED = 0.45


def score(model, name, split, shots, seed, options):
    data, has_plans = load(name), name == "bundled"
    if model in ("analytic", "tree_gru") and not has_plans:
        return {}
    without_hardware = BoostedTrees(needs=("knobs", "workload", *["plan"] * has_plans))
    table = tl.evaluate(
        MODELS[model] or without_hardware, data, split, shots=shots, seed=seed, **options
    )
    return table[["pairwise_accuracy", "top_5", "ceiling"]].mean().to_dict()


def held_out(options):
    jobs = [
        (model, *split, seed, {})
        for split in SPLITS
        for model in MODELS
        for seed in range(options.seeds if model == "corrected" else _OTHER_MODELS_SEEDS)
    ]
    table = pd.DataFrame([job[:3] for job in jobs], columns=["model", "data", "split"])
    table = table.join(pd.DataFrame(side_by_side(score, jobs)))
    print(table.pivot_table(index="model", columns=["split", "data"]).T.round(3).to_string())
    for (name, split), rows in table[table["model"] == "corrected"].groupby(["data", "split"]):
        mean, low, high = mean_interval(rows["pairwise_accuracy"])
        value = f"{mean:.3f} ({low:.3f} to {high:.3f})"
        if split == "by_network":
            share = mean / rows["ceiling"].mean()
            value += f", {share:.3f} of the noise ceiling"
            verdict(f"{name}, {split}", value, "0.90, or 0.97 of it", mean >= 0.9 or share >= 0.97)
        else:
            target = 0.88 if split == "by_task" else 0.85
            verdict(f"{name}, {split}", value, target, mean >= target)


def pruned(options):
    ways = {
        "all": {},
        "strata": {"prune": _PRUNED},
        "uniform": {"prune": _PRUNED, "pruning_method": "uniform"},
    }
    for name in ("bundled", "droplet"):
        jobs = [
            ("corrected", name, "by_task", 0, seed, way)
            for seed in range(options.seeds)
            for way in ways.values()
        ]
        found = pd.DataFrame(side_by_side(score, jobs))["pairwise_accuracy"].to_numpy()
        scores = pd.DataFrame(found.reshape(-1, len(ways)), columns=list(ways))
        means = scores.mean().round(4).to_dict()
        lead, low, high = mean_interval(scores["strata"] - scores["uniform"])
        verdict(
            f"{name}, {_PRUNED:.0%} pruned",
            f"{means}; strata lead by {lead:.4f} ({low:.4f} to {high:.4f})",
            "within 0.01 of all, and ahead of the uniform",
            scores["all"].mean() - 0.01 <= scores["strata"].mean() and low > 0,
        )
