"""Other answers to the notebooks' exercises than those in solutions.md.

Each exercise has a second right answer, and wrong ones by some words of the feedback they must get.
"""

from typing import NamedTuple


class Answers(NamedTuple):
    right: str
    wrong: dict[str, str]


def _answers(frame, right, wrong):
    """Put each answer in the place of `...` in a cell."""
    return Answers(
        frame.replace("...", right),
        {words: frame.replace("...", code) for words, code in wrong.items()},
    )


_STEP = """
def step(w, gradient, rate, decay):
    g, score = gradient, abs(w * gradient)
    top = score.argsort().argsort() >= len(w) // 2
    return ..."""
_NEIGHBOURS = """
class Neighbours:
    needs = ("cost",)

    def fit(self, trials):
        self.x, self.speed = trials.features("cost"), trials.speed

    def predict(self, candidates):
        distance = np.abs(candidates.features("cost")[:, None] - self.x).sum(axis=2)
        return ..."""
_CLIMBER = """
class Climber:
    def ask(self, search, count):
        near = search.neighbours(search.trials.fastest(1))
        return ..."""
_ATTEND = """
def attend(queries, keys, values, present):
    match = queries @ keys.T / np.sqrt(keys.shape[1])
    shares = lambda weights: weights / weights.sum(axis=1)[:, None]
    return (...) @ values"""
_FOLD = """
def fold(weight, mean, var, gamma, beta, eps):
    scale = gamma * (var + eps).rsqrt()
    scaled = torch.einsum("oihw,o->oihw", weight, scale)
    return ..."""
_SHARED_BYTES = """
def shared_bytes(c):
    m, n = (c[f"threads_{axis}"] * c[f"tile_{axis}"] * c["tile_k"] for axis in "mn")
    return ..."""

ANSWERS = {
    "1.1": _answers(
        "knobs = ...",
        "dict(threads=[1], lanes=[1])",
        {
            "may still use several cores": "{'lanes': 1}",
            "may still use vectors": "{'threads': 1}",
            "asks for 4 numbers at a time": "{'lanes': 4, 'threads': 1}",
            "no knob called 'cores'": "{'lanes': 1, 'cores': 1}",
        },
    ),
    "1.2": _answers(
        "flops = ...",
        "expected.numel() * (2 * layer.weight[0].numel() - 1)",
        {
            "not the addition": "64 * 56 * 56 * 64 * 9",
            "one factor of 64": "2 * 56 * 56 * 64 * 9",
            "leaves out the 3 by 3 window": "2 * 64 * 56 * 56 * 64",
        },
    ),
    "2.1": _answers(
        "rows, vectors = ...",
        "max(((r, 15 // (r + 1)) for r in range(1, 15)), key=lambda t: t[0] * t[1] / sum(t))",
        {"It spills": "3, 4", "room for a larger": "3, 3", "A squarer tile": "6, 2"},
    ),
    "2.2": _answers(
        "import numpy as np\ndef pack(b, width):\n    return ...",
        "np.stack(np.hsplit(b, b.shape[1] // width))",
        {
            "`reshape` alone moves no number": "b.reshape(-1, len(b), width)",
            "to the front": "b.reshape(len(b), -1, width)",
            "other two axes are swapped": "b.reshape(len(b), -1, width).transpose(1, 2, 0)",
        },
    ),
    "3.1": _answers(
        "def chance(p, n):\n    return ...",
        "sum(p * (1 - p) ** misses for misses in range(n))",
        {
            "every draw misses": "(1 - p) ** n",
            "how many good draws": "n * p",
            "at least one draw misses": "1 - p**n",
        },
    ),
    "3.2": _answers(
        _CLIMBER,
        "near if len(near) else search.sample(count)",
        {
            "on a local peak it asks for nothing": "near",
            "distant configs": "search.sample(count) + near",
            "other trials than the fastest": "search.neighbours(search.trials[-1:])",
        },
    ),
    "4.1": _answers(
        "def accuracy(scores, latency_s):\n    s, t = scores, latency_s\n    return ...",
        "np.mean([(s[i] - s[j]) * (t[i] - t[j]) < 0 for i in range(len(s)) for j in range(i)])",
        {
            "in the wrong order": "(t[:, None] > t)[s[:, None] > s].mean()",
            "each pair twice": "((t[:, None] < t) & (s[:, None] > s)).mean()",
            "against itself": "((t[:, None] < t) == (s[:, None] > s)).mean()",
        },
    ),
    "4.2": _answers(
        _NEIGHBOURS,
        "[np.mean(self.speed[row.argpartition(3)[:3]]) for row in distance]",
        {
            "only the nearest trial": "self.speed[distance.argmin(axis=1)]",
            "three farthest": "self.speed[distance.argsort(axis=1)[:, -3:]].mean(axis=1)",
            "along each row": "self.speed[distance.argsort(axis=1)[:, :3]].mean()",
        },
    ),
    "5.1": _answers(
        "def labels(latency_s):\n    t = latency_s\n    return ...",
        "[min(t[t > 0]) / one if one > 0 else 0 for one in t]",
        {
            "a failure is still NaN": "np.nanmin(t) / t",
            "One failure spoils every label": "np.nan_to_num(t.min() / t)",
            "upside down": "np.nan_to_num(t / np.nanmin(t))",
        },
    ),
    "5.2": _answers(
        "def weight(n):\n    return ...",
        "np.exp(-np.log(2) * n / 64)",
        {"in steps": "0.5 ** (n // 64)", "doubles": "2 ** (n / 64)", "of e": "np.exp(-n / 64)"},
    ),
    "6.1": _answers(
        _STEP,
        "w - top * rate * g - ~top * decay * w",
        {
            "multiplied by `decay` itself": "np.where(top, w - rate * g, decay * w)",
            "halves are swapped": "np.where(top, (1 - decay) * w, w - rate * g)",
            "The mean does not": "np.where(score > score.mean(), w - rate * g, (1 - decay) * w)",
        },
    ),
    "6.2": _answers(
        "def cmat(s, t, base_s, base_t):\n    return ...",
        "100 * base_s * base_t / (s * t) - 100",
        {
            "in per cent": "base_s / s * base_t / t - 1",
            "not been taken off": "base_s / s * base_t / t * 100",
            "latency is upside down": "(base_s / s * t / base_t - 1) * 100",
        },
    ),
    "7.1": _answers(
        "train = ...",
        "tl.History(t for t in history.tasks if t.operator != tl.catalogue.RESNET18['C9'])",
        {
            "would still see C9": "history.without(device='avx2')",
            "also drops": "history.without(task='C9').without(device='avx2')",
            "should be a history": "history.without(task='C9').tasks",
        },
    ),
    "7.2": _answers(
        _ATTEND,
        "shares(np.exp(match - match.max()) * present)",
        {
            "absent rows still get weight": "shares(np.exp(match))",
            "A match of 0": "shares(np.exp(np.where(present, match, 0)))",
            "after the division": "shares(np.exp(match)) * present",
        },
    ),
    "8.1": _answers(
        "def cover(length, most):\n    count = math.ceil(length / most)\n    return ...",
        "[(length + i) // count for i in range(count)]",
        {
            "differ by more than one": "[most] * (count - 1) + [length - most * (count - 1)]",
            "covers 49 rows": "[length // count] * count",
            "fewer tiles would do": "[1] * length",
        },
    ),
    "8.2": _answers(
        "def occupancy(blocks, cores):\n    return ...",
        "blocks / (blocks + -blocks % cores)",
        {
            "right for one wave": "min(1, blocks / cores)",
            "an empty wave": "blocks / ((blocks // cores + 1) * cores)",
            "the last wave alone": "(blocks % cores or cores) / cores",
        },
    ),
    "9.1": _answers(
        _FOLD,
        "[scaled, torch.addcmul(beta, -mean, scale)]",
        {
            "leaves out the mean": "scaled, beta",
            "must be scaled too": "scaled, beta - mean",
            "last axis": "weight * scale, beta - mean * scale",
        },
    ),
    "9.2": _answers(
        "def overall(share, gain):\n    return ...",
        "gain / (gain - share * (gain - 1))",
        {
            "the new time": "1 - share + share / gain",
            "averages the gains": "1 + share * (gain - 1)",
            "speeds up the other tasks": "1 / (share + (1 - share) / gain)",
        },
    ),
    "10.1": _answers(
        "def choose(latency):\n    return ...",
        "(latency.min() / latency).min(axis=1).idxmax()",
        {
            "smallest mean slowdown": "(latency / latency.min()).mean(axis=1).idxmin()",
            "the slower device": "latency.max(axis=1).idxmin()",
            "the label of a row": "(latency / latency.min()).max(axis=1).min()",
        },
    ),
    "10.2": _answers(
        _SHARED_BYTES,
        "sum(4 * numbers for numbers in [m, n] * c['buffers'])",
        {
            "each takes 4 bytes": "(m + n) * c['buffers']",
            "one slice": "4 * (m + n)",
            "so they add": "4 * m * n // c['tile_k'] * c['buffers']",
        },
    ),
    "11.1": _answers(
        "def is_promising(rows, columns):\n    return ...",
        "not columns % 8 and rows * columns <= 96",
        {
            "not a whole number of vectors": "rows * columns <= 96",
            "vectors in all": "columns % 8 == 0 and columns // 8 <= 12",
            "would fit": "columns % 8 == 0 and rows * columns < 96",
        },
    ),
    "11.2": _answers(
        "def widest(a, b, i, j, k):\n    return ...",
        "te.max(te.if_then_else(a[i, k] < b[k, j], a[i, k], b[k, j]), axis=k)",
        {
            "adds the two roads": "te.max(a[i, k] + b[k, j], axis=k)",
            "the wrong way round": "te.min(te.max(a[i, k], b[k, j]), axis=k)",
            "the narrowest path": "te.min(te.min(a[i, k], b[k, j]), axis=k)",
        },
    ),
}
