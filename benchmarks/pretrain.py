"""Train the prior and the networks that ship, on the bundled recordings.

python -m benchmarks.pretrain
"""

import tunerlab as tl
from tunerlab.cost_models import pretraining, prior
from tunerlab.cost_models.columns import default_groups
from tunerlab.cost_models.networks import MLP, Attention, TreeGRU

_LONGER = 5  # times the steps that a session can wait for


def main():
    tasks = tuple(prior.teachers(task.measured for task in tl.datasets.bundled().tasks))
    prior.Prior.train(tasks, on_analytic=True, rounds=prior.SAVED_ROUNDS).save(prior.BUNDLED)
    for model in (MLP, Attention, TreeGRU):
        groups, steps = default_groups(tasks[0].space), _LONGER * model.pretraining_steps
        trained = pretraining.pretrain(model.encoder, groups, tasks, steps, seed=0)
        trained.save(pretraining.path_of(model.encoder))


if __name__ == "__main__":
    main()
