"""Classification, with one label or several per example."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from annotated_types import Ge, Gt, Le, Lt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.sampling.batch import Examples
from distgnn.system.bounds import Computed, Positive
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory
from distgnn.tasks.classifier import Classifier, classifier_in
from distgnn.tasks.heads import head_for
from distgnn.tasks.labelled import Labelled, SupervisedObjective
from distgnn.tasks.roc import areas, best_threshold, corrected_threshold
from distgnn.tasks.task import Metrics, Outputs, Penalty, Task, fixed_sample

_CALIBRATED_LOGITS = 2**19  # at most, in the sample that the temperature and the labels' thresholds are fitted to


@dataclass(frozen=True, kw_only=True)
class Classify(Task):
    target: str | None = None
    inductive: bool = False
    calibrate: bool = True
    class_weight: Literal["balanced"] | dict[str, Positive] | None = None
    positive: Computed[str | bool] = None
    rare_below: Annotated[float, Ge(0), Le(0.5)] = 0.2
    threshold: Computed[Annotated[float, Gt(0), Lt(1)]] = None
    # These are no keys. Only the configuration of a stored run sets them, so that it goes on as it began.
    monitor_auc: bool = True  # an AUC picks the model of every binary task, and not only for a rare class
    fit_label_threshold: bool = True  # multi-label predictions are cut where validation says, and not at ½

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="nodes", target=self.target, inductive=self.inductive)

    def bind(self, graph: StoredGraph) -> "Classification":
        return Classification(self, Labelled(graph), graph.classes, graph.multilabel)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        classes = len(trained_on.classes)
        make_classifier = partial(
            Classifier,
            classes=classes,
            multilabel=trained_on.multilabel,
            calibrated=self.calibrate,
            weighted=bool(self.class_weight),
            has_threshold=self.positive is not None
            or (classes == 2 and bool(self.monitor_auc or self.rare_below or self.threshold)),
            has_label_thresholds=trained_on.multilabel and self.fit_label_threshold,
        )
        return head_for(trained_on, width, make_classifier)

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        import pyarrow as pa

        logits, classes, classifier = head(embeddings), trained_on.classes, classifier_in(head)
        decided = classifier.decide(logits)
        label = pa.array(classes, pa.string()).take(decided.nonzero()[:, 1].numpy())
        if classifier.multilabel:
            label = pa.ListArray.from_arrays(np.append(0, decided.sum(1).cumsum(0).numpy()), label)
        columns = classifier.probabilities(logits).T.contiguous().numpy()
        return {"label": label} | {f"p_{name}": column for name, column in zip(classes, columns, strict=True)}


class Classification(SupervisedObjective):
    """Accuracy needs all of an example's labels right. Macro-F1 averages over the classes that occur or are predicted.

    The positive class is the one that the user names or, of two, the rarer in training. New data may have a class that
    the model has never seen; its examples have the label -1, and count as mistakes.
    """

    def __init__(self, options: Classify, labelled: Labelled, classes: list[str], multilabel: bool) -> None:
        super().__init__(labelled, max(len(classes), 1))
        self._options, self._classes, self._multilabel = options, classes, multilabel
        labels = self.targets("train")
        self._always_labelled = bool(labels.any(1).all()) if multilabel else True
        self._shares = (labels.sum(0) if multilabel else labels.bincount(minlength=len(classes))) / max(len(labels), 1)
        self._weights = self._class_weights()
        self._weights_on = cache(lambda device: None if self._weights is None else self._weights.to(device))

        binary = len(classes) == 2 and not multilabel
        self._positive = int(self._shares.argmin()) if binary else None
        if options.positive is not None:
            self._positive = self._class("task.positive", options.positive)
        if options.threshold is not None and self._positive is None and not multilabel:
            raise UserError("task.threshold is about one class among several. Name it with task.positive.")
        rare = self._positive is not None and bool(self._shares[self._positive] < options.rare_below)
        by_auc = binary and options.monitor_auc
        self._maximizes_f1 = rare or options.positive is not None
        self._has_threshold = self._maximizes_f1 or by_auc or (binary and options.threshold is not None)

        self.metrics = (*(("micro_f1", "accuracy") if multilabel else ("accuracy", "micro_f1")), "macro_f1", "loss")
        if self._positive is not None and not self._is_one_sided("val"):
            # A table repeats a few nodes at many times, so its PR-AUC rests on fewer still, and is too noisy.
            by_roc = by_auc and (not rare or labelled.has_table)
            areas_first = ("roc_auc", "pr_auc") if by_roc else ("pr_auc", "roc_auc")
            own = (*areas_first, "f1", "precision", "recall")
            self.metrics = (*own, *self.metrics) if rare or by_auc else (*self.metrics, *own)

    def _is_one_sided(self, split: Split) -> bool:
        """Whether the split has only positive examples or only negative ones, and so no AUC."""
        return self._positive is not None and len(self._is_positive(self.targets(split)).unique()) == 1

    def on_sample(self, limit: int) -> Self:
        sampled = super().on_sample(limit)
        return self if sampled._is_one_sided("val") and not self._is_one_sided("val") else sampled

    def _class(self, key: str, name: str | bool) -> int:
        """The number of the class that `key` names. Letter case may differ, since Hydra turns `true` into True."""
        for spelled in (str, str.casefold):
            if found := [code for code, each in enumerate(self._classes) if spelled(each) == spelled(str(name))]:
                return found[0]
        shown = ", ".join(self._classes[:20]) + ", …" * (len(self._classes) > 20)
        raise UserError(f'{key} names the class "{name}", but the classes are {shown}.')

    def _class_weights(self) -> Tensor | None:
        """[classes]. They average 1 over the training examples or, in multi-label data, weight only the positives."""
        given, shares = self._options.class_weight, self._shares
        if not given:
            return None
        weights = torch.ones(len(shares))
        if isinstance(given, dict):
            for name, weight in given.items():
                weights[self._class("task.class_weight", name)] = weight
        else:
            balanced = (1 - shares) / shares if self._multilabel else 1 / shares
            weights = torch.where((shares > 0) & (shares < 1), balanced, weights)
        return weights if self._multilabel else weights / (weights * shares).sum()

    def _is_positive(self, labels: Tensor) -> Tensor:
        assert self._positive is not None
        return labels[:, self._positive].bool() if self._multilabel else labels == self._positive

    def _losses(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        if not self._multilabel:
            return cross_entropy(logits, labels.long(), weights, ignore_index=-1, reduction="none")
        flags = labels.to(logits.dtype)
        return binary_cross_entropy_with_logits(logits, flags, pos_weight=weights, reduction="none").sum(1)

    def initialize(self, head: nn.Module) -> None:
        classifier = classifier_in(head)
        if classifier.log_weight is not None and self._weights is not None:
            classifier.log_weight.copy_(self._weights.log())
        if classifier.positive is not None and classifier.threshold is not None and self._has_threshold:
            assert self._positive is not None
            classifier.positive.fill_(self._positive)
            classifier.threshold.fill_(self._first_threshold(classifier))
        if classifier.label_thresholds is not None and classifier.at_least_one is not None:
            classifier.at_least_one.fill_(self._always_labelled)
            given = self._label_threshold
            classifier.label_thresholds.copy_(-classifier.shift if given is None else torch.tensor(_logit(given)))

    def _first_threshold(self, classifier: Classifier) -> float:
        """The positive class's log-odds: the user's or, until validation data chooses, the class weights' boundary."""
        assert self._positive is not None
        if self._options.threshold is not None:
            return _logit(self._options.threshold)
        return -float(classifier.log_odds(classifier.shift[None], self._positive)) if classifier.shift.any() else 0.0

    @property
    def _label_threshold(self) -> float | None:
        """task.threshold is about all labels, unless task.positive names one."""
        return self._options.threshold if self._positive is None else None

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        size, classes = len(examples.weight), len(self._classes)
        if embeddings.is_cpu:  # the logits, their losses, and the gradient
            require_memory(12 * size * classes, f"{classes:,} logits for {size:,} examples", "Lower train.batch_size.")
        logits = self.training_outputs(examples, embeddings, head)
        return (self._losses(logits, examples.targets[0], self._weights_on(logits.device)) * examples.weight).sum()

    def calibrate(self, outputs: Outputs, limit: int) -> None:
        classifier, members = classifier_in(outputs.head), self.members("val")
        fits_labels = classifier.label_thresholds is not None and self._label_threshold is None
        if classifier.temperature is not None:
            classifier.temperature.fill_(1)
        if classifier.temperature is not None or fits_labels:
            sample = fixed_sample(members, min(limit, _CALIBRATED_LOGITS // len(self._classes)))
            logits, labels = self.gathered(sample, outputs)
            logits = logits if classifier.temperature is None else classifier.fit_temperature(logits, labels)
            if fits_labels and labels.any():
                classifier.fit_label_thresholds(logits, labels)
        if classifier.threshold is not None and self._has_threshold and not self._options.threshold:
            assert self._positive is not None
            scores, labels = self.gathered(members, outputs, partial(classifier.log_odds, positive=self._positive))
            if (positive := self._is_positive(labels)).any():
                classifier.threshold.fill_(self._fitted_threshold(classifier, scores, positive))

    def _fitted_threshold(self, classifier: Classifier, scores: Tensor, positive: Tensor) -> float:
        """An AUC ignores where the boundary is, so it may pick a model that ranks well and has it far off."""
        assert self._positive is not None
        if self._maximizes_f1:
            return best_threshold(scores, positive)
        weights = torch.ones(2) if self._weights is None else self._weights
        weight = float(weights[self._positive] / weights[1 - self._positive])
        return corrected_threshold(scores, positive, self._first_threshold(classifier), weight)

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        chunks = self.scored(self.members(split), outputs)
        return self._measure(chunks, classifier_in(outputs.head), outputs.world)

    def _measure(self, chunks: Iterable[tuple[Tensor, Tensor]], classifier: Classifier, world: World) -> Metrics:
        """Collective: the metrics of all ranks' chunks of (logits, labels)."""
        classes, positive, ranked = len(self._classes), self._positive, []
        totals = torch.zeros(4, dtype=torch.float64)  # examples, their loss, right ones, those of unseen classes
        counts = torch.zeros(3, classes, dtype=torch.float64)  # true positives, decisions, and labels
        for logits, labels in chunks:
            true = labels.bool() if self._multilabel else labels[:, None] == torch.arange(classes)
            decided = classifier.decide(logits)
            loss, right = self._losses(logits, labels).double().sum(), (decided == true).all(1).sum()
            totals += torch.stack([torch.tensor(len(labels)), loss, right, (labels.long() < 0).sum()])
            counts += torch.stack([(decided & true).sum(0), decided.sum(0), true.sum(0)])
            ranked += [] if positive is None else [(classifier.log_odds(logits, positive), true[:, positive].clone())]
        size, loss, right, unseen = world.all_reduce(totals)
        hits, decisions, wanted = world.all_reduce(counts)
        f1 = 2 * hits / (decisions + wanted)
        found = {"accuracy": right / size, "micro_f1": 2 * hits.sum() / ((decisions + wanted).sum() + unseen)}
        found |= {"macro_f1": f1.nanmean(), "loss": loss / (size - unseen).clamp(min=1)}
        metrics = {name: float(value) for name, value in found.items()}
        if positive is not None:
            parts = [part for own in world.gather(ranked) for part in own]
            metrics |= areas(*(torch.cat(column) for column in zip(*parts, strict=True)))
            own = {"f1": f1, "precision": hits / decisions, "recall": hits / wanted}
            metrics |= {name: float(values[positive].nan_to_num()) for name, values in own.items()}
        if classifier.threshold is not None and self._has_threshold:
            metrics["threshold"] = float(classifier.threshold.sigmoid())
        elif classifier.label_thresholds is not None and len(shared := classifier.label_thresholds.unique()) == 1:
            metrics["threshold"] = float(shared.sigmoid())
        return {name: metrics[name] for name in (*self.metrics, "threshold") if name in metrics}

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """The commonest class or, in multi-label data, as many of the commonest as an example has on average."""
        logits = torch.full((len(self._classes),), -1.0)
        logits[self._shares.topk(max(1, round(float(self._shares.sum())))).indices] = 1
        with torch.device("meta"):  # only its rule for decisions is used
            plain = Classifier(1, len(logits), self._multilabel)
        members = self.members(split)
        labels = (self.labelled.targets(members[part]) for part in world.chunks(len(members), self.chunk_size))
        metrics = self._measure(((logits.expand(len(each), -1), each) for each in labels), plain, world)
        del metrics["loss"]
        return "commonest", metrics

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        counts = super().counts(split, limit)
        if self._positive is not None:
            counts["positive"] = int(self._is_positive(self.targets(split)).sum())
        return counts


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
