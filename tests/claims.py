"""What notebooks 3 to 8 tell the reader to see, and the code that checks it in their kernels.

Each key is part of a sentence, which must stand in a cell that begins "What to see".
"""

import numpy as np

import tunerlab.inspection  # noqa: F401 (the claims reach it through `tl`)


def _curve(table):
    medians = table.curves().groupby(["method", "trial"])["median"].mean()
    return medians.unstack("method").ffill()


def _accuracies(figure):
    cells = np.array(figure.data[0].text, object)
    return np.where(cells == "", "nan", cells).astype(float)


# Apart from the notebook's names, so that no solution can lean on one that a claim defined.
_scope = {"np": np, "_curve": _curve, "_accuracies": _accuracies}


def holds(sentence, notebook_names):
    _scope.update(notebook_names)
    return eval(f"({CLAIMS[sentence]})", _scope)


CLAIMS = {
    "Fewer than one config in ten reaches half": "np.mean(speed >= 0.5) < 0.1",
    "`algorithm` is Winograd, `winograd_tile` is 4 and `lanes` is 16": """
        {(c["algorithm"], c["winograd_tile"], c["lanes"]) for c in task.measured[speed > 0.8]}
        == {("winograd", 4, 16)}""",
    "the best `tile_m` is lower when `tile_n` is 64 than when it is 32": """
        np.less(*(
            task.measured[task.measured["tile_n"] == n].fastest(1)[0]["tile_m"] for n in (64, 32)
        ))""",
    "the typical config still has under half of the best speed": """
        configs.groupby("lanes")["speed"].median()[16] < 0.5""",
    "A lucky run of 8 trials beats an unlucky run of 32": "luck[8][2] > luck[32][0]",
    "`grid` ends last": "_curve(baselines).loc[64].idxmin() == 'grid'",
    "until it has 16 trials to breed from, and then pulls ahead": """
        _curve(baselines).loc[64].idxmax() == "genetic"
        and abs(_curve(baselines).eval("genetic - random")[16]) < 0.1""",
    "ahead of where random search ends after 64": """
        _curve(table).loc[32, ["autotvm", "guided"]].min() > _curve(table).loc[64, "random"]""",
    "end within 10% of each other": "np.ptp(_curve(table).loc[64, ['autotvm', 'guided']]) < 0.1",
    "get to 90% sooner than random search": """
        reach["trials"][["autotvm", "guided"]].max() < reach["trials"]["random"]""",
    "is over five times as fast as one from the space itself": """
        np.median(recorded.only("uniform").measured.latency_s)
        > 5 * np.median(recorded.only("searched").measured.latency_s)""",
    "the climber ends ahead of random search": "_curve(climbing).eval('Climber > random')[64]",
    "behind `guided` after 16 trials": "_curve(climbing).eval('Climber < guided')[16]",
    # Notebook 4
    "find the one statement with `+=`": "loop_nest(task.space, config).count('+=') == 1",
    "over three pairs in four": "lines['pairwise accuracy'].min() > 0.75",
    "The line on `cost` is the best": "lines['pairwise accuracy'].idxmax() == 'line on cost'",
    "orders the most pairs rightly": "learned['pairwise accuracy'].idxmax() == 'corrected'",
    "neither kind of trees has caught up": """
        learned["pairwise accuracy"].filter(like="trees").max()
        < learned["pairwise accuracy"]["analytic"]""",
    "or even with the line on `cost`": """
        learned["pairwise accuracy"].filter(like="trees").max()
        < lines["pairwise accuracy"]["line on cost"]""",
    "The rank loss does not beat regression": """
        learned.iloc[:, 0]["boosted_trees"] <= learned.iloc[:, 0]["boosted_trees_regression"]""",
    "The trees gain most from more data": "(growth[512] - growth[16]).idxmax() == 'boosted_trees'",
    "with 512 trials they have overtaken it": """
        growth[512]["boosted_trees"] > growth[512]["analytic"]""",
    "already ahead of the trees with 64": "growth[16]['corrected'] > growth[64]['boosted_trees']",
    "ahead of the trees in the first stretch": """
        (lead := np.subtract(*(t.y for t in figures.models(replay).data)))[0] > 0 < lead.mean()""",
    "your model ends ahead of random search, as the trees do": """
        _curve(steered).loc[32].idxmin() == "random" """,
    # Notebook 5
    "use both threads and the widest vectors, and no two are the same": """
        {(c["threads"], c["lanes"]) for c in winners.values()} == {(2, 16)}
        and len(set(map(str, winners.values()))) == len(winners)""",
    "Most copies keep over 95% of the best speed": "np.sum(copied.to_numpy() < 0.95) == 1",
    "C7's tile loses about a fifth on C9": "0.75 < copied.loc['C7', 'C9'] < 0.85",
    "no cell is under 0.6": """
        np.nanmin(cells := _accuracies(figures.transfer_matrix(layers))) >= 0.6""",
    "none reaches 0.95": "np.nanmax(cells) < 0.95",
    "the very first trial is already better than 16 without": """
        _curve(table).loc[1, "with history"] > _curve(table).loc[16, "from scratch"]""",
    "has nearly caught up": """
        np.ptp(_curve(table).loc[64, ["with history", "from scratch"]]) < 0.05""",
    "Both end ahead of random search": "_curve(table).loc[64].idxmin() == 'random'",
    "history needs fewer trials": "(needed['with history'] < needed['from scratch']).all()",
    "under a quarter as many": "(needed['from scratch'] / needed['with history']).max() > 4",
    "after eight trials history is well ahead": """
        _curve(afield).loc[8, "with history"] > 1.2 * _curve(afield).loc[8, "from scratch"]""",
    "even random search is over 90%": "_curve(afield).loc[32, 'random'] > 0.9",
    # Notebook 6
    "over three times as long on AVX-512": """
        (ratios := _accuracies(figures.portability(layer)))[3, 2] > 3""",
    "it does not run at all": "np.isnan(ratios[2, 3])",
    "every cell is over 0.7": "np.nanmin(_accuracies(figures.transfer_matrix(layer))) > 0.7",
    "within 10% of the best latency": """
        1 / (early := _curve(simple).loc[64])[["frozen", "fine-tuned"]].min() < 1.1""",
    "far ahead of the one from scratch": "early['fine-tuned'] > 1.1 * early['from scratch']",
    "By the end that has caught up": "_curve(simple).iloc[-1].min() > 0.95",
    "Frozen does about as well": "abs(early['frozen'] - early['fine-tuned']) < 0.05",
    "The top half are the first two": "set(importance.argsort()[2:]) == {0, 1}",
    "Some units keep most of their weights, and others hardly any": """
        (kept := tl.inspection.transfer.moses_masks(others, task)[1].mean(axis=1)).max() > 0.5
        and kept.min() < 0.05""",
    "stops before the budget is spent": "ends.loc['Moses', 'total_trials'] < 352",
    "within 5% of fine-tuning's": "ends['best_s']['Moses'] < 1.05 * ends['best_s']['fine-tuned']",
    "Moses is within 2% of fine-tuning": "abs(gains.loc['Moses', 'gain'] - 1) < 0.02",
    # Notebook 7
    "one device has over half of the trials": """
        trials["device"].value_counts(normalize=True).max() > 0.5""",
    "most accurate within a task": "by_split['pairwise_accuracy'].idxmax() == 'within_task'",
    "None reaches the ceiling": "by_split.eval('pairwise_accuracy < ceiling').all()",
    "by under 0.05 in either split": """
        joint["pairwise_accuracy"].groupby(level=0).agg(np.ptp).max() < 0.05""",
    "at a cost of under 0.01": """
        (pruned := {t.name: t.y for t in figures.pruning(history.without(target), target).data})
        and all(y[0] - y[1] < 0.01 for y in pruned.values())""",
    "the uniform sample has fallen behind": "pruned['uniform'][-1] < pruned['stratified'][-1]",
    "begins below where the trees from scratch end": """
        (early := _curve(table)["attention"])[early > 0].iloc[0]
        > _curve(table).loc[220, "trees from scratch"]""",
    "in under 40% of the trials": """
        _curve(table).loc[87, "attention"] >= _curve(table).loc[220, "trees from scratch"]""",
    "end within 5% of it": """
        (ends := _curve(table).loc[220])["trees with history"] > 0.95 * ends["attention"]""",
    # Notebook 8
    "nearly half of the work with tiles of 16 is wasted": "0.5 < useful(17, 16) < 0.55",
    "Fewer than one config in ten fills the registers": """
        (n := list(tl.inspection.shapes.funnel(on_a100, {"T": 53}).values()))[1] < 0.1 * n[0]""",
    "Occupancy cuts over a quarter of what reaches it, padding over nine tenths": """
        n[3] < 0.75 * n[2] and n[4] < 0.1 * n[3] and n[5] < 0.5 * n[4]""",
    "Fewer than a hundred are left": "n[-1] < 100",
    "The median speed more than doubles": """
        np.median((passed := list(tl.inspection.shapes.funnel_speeds(recorded).values()))[-1])
        > 2 * np.median(passed[0])""",
    "within 5% of the best is still there": "passed[-1].min() < 0.5 < 0.95 < passed[-1].max()",
    "The two ratios cut nothing here": "len(passed[-1]) == len(passed[-3])",
    "at most two heights of tile, and they differ by one": """
        all(
            np.ptp(np.diff(tl.inspection.shapes.ChosenShape.of(session, {"T": t}).cover().rows)) < 2
            for t in range(1, 129)
        )""",
    "All 128 lengths run, from at most four kernels": """
        list(swept["T"]) == list(range(1, 129))
        and len({str(fast.config_for(*[(12, t, 64)] * 2)) for t in swept["T"]}) <= 4""",
}
