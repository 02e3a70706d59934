"""Tune the learning rate and the width with Optuna: `python optuna_sweep.py [ratings.csv]`.

Trials are compared on validation data, and one that falls behind is stopped early.
Only the winner is measured on the test split.
"""

import sys

import optuna

import distgnn

DATA = {"data": "interactions", "data.path": sys.argv[1]} if len(sys.argv) > 1 else {"data": "demo"}
OPTIONS = DATA | {"train.epochs": 5, "eval.every": 1}
TRIALS = 6


class Pruning(distgnn.Callback):
    def __init__(self, trial: optuna.Trial):
        self.trial, self.pruned = trial, False

    def on_validation(self, status, metrics):
        self.trial.report(metrics[status.monitor], status.step)
        self.pruned = status.step < status.last_step and self.trial.should_prune()
        return self.pruned


def validation_recall(trial: optuna.Trial) -> float:
    trial.suggest_float("train.lr", 1e-3, 1e-1, log=True)
    trial.suggest_categorical("model.hidden", [16, 32, 64])
    # The default run.dir is a digest of the options, so after an interruption the finished trials cost nothing.
    run = distgnn.train(OPTIONS | trial.params | {"eval.test": False}, callbacks=[pruning := Pruning(trial)])
    if pruning.pruned:
        raise optuna.TrialPruned
    return run.metrics["val"]["recall@20"]


sampler, pruner = optuna.samplers.TPESampler(seed=0, n_startup_trials=3), optuna.pruners.MedianPruner(2)
study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
study.optimize(validation_recall, n_trials=TRIALS)
best = distgnn.train(OPTIONS | study.best_params)
print(f"{best.dir}\n{study.best_params}\ntest recall@20: {best.metrics['test']['recall@20']:.4f}")
