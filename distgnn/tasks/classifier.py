"""The head of `task=classify`: logits, their calibration, and the decision that is made from them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from distgnn.tasks.roc import best_threshold

_TEMPERATURES = 0.25, 1000.0


class Classifier(nn.Linear):
    """A linear layer that gives logits. Outside training, the buffers below calibrate them and turn them into labels.

    temperature       divides the logits (Guo et al. 2017)
    log_weight        of each class in the loss; a calibrated head subtracts it, so probabilities match the data
    positive          the class that is predicted whenever its log-odds reach `threshold`, or -1
    label_thresholds  multi-label: per label, the logit above which it is predicted
    at_least_one      multi-label: whether the likeliest label is predicted even below its threshold

    A buffer that the task does not use is None, and is not in the checkpoint.
    """

    temperature: Tensor | None
    log_weight: Tensor | None
    positive: Tensor | None
    threshold: Tensor | None
    label_thresholds: Tensor | None
    at_least_one: Tensor | None

    def __init__(
        self,
        width: int,
        classes: int,
        multilabel: bool,
        *,
        calibrated: bool = False,
        weighted: bool = False,
        has_threshold: bool = False,
        has_label_thresholds: bool = False,
    ) -> None:
        super().__init__(width, classes)
        self.multilabel = multilabel
        nn.init.xavier_uniform_(self.weight, gain=2)  # embeddings start short, and weight decay would keep a head so
        self.register_buffer("temperature", torch.ones(()) if calibrated else None)
        self.register_buffer("log_weight", torch.zeros(classes) if calibrated and weighted else None)
        self.register_buffer("positive", torch.tensor(-1) if has_threshold else None)
        self.register_buffer("threshold", torch.zeros(()) if has_threshold else None)
        self.register_buffer("label_thresholds", torch.zeros(classes) if has_label_thresholds else None)
        self.register_buffer("at_least_one", torch.tensor(True) if has_label_thresholds else None)

    @property
    def shift(self) -> Tensor:
        """[classes], on the CPU: what has to be added to the outputs to put the class weights back into them."""
        return torch.zeros(self.out_features) if self.log_weight is None else self.log_weight.cpu()

    def forward(self, rows: Tensor) -> Tensor:
        logits = super().forward(rows)
        if self.training or self.temperature is None:
            return logits
        return logits / self.temperature if self.log_weight is None else logits / self.temperature - self.log_weight

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multilabel else logits.softmax(1)

    def log_odds(self, logits: Tensor, positive: int) -> Tensor:
        """[n]: of one class. Unlike probabilities, they do not round to a tie where the model is sure."""
        if self.multilabel:
            return logits[:, positive]
        return logits[:, positive] - logits.index_fill(1, torch.tensor([positive]), -torch.inf).logsumexp(1)

    def decide(self, logits: Tensor) -> Tensor:
        """bool [n, classes]: the likeliest class or, with several labels per example, those above their thresholds.

        Class weights count here as they did in the loss. A positive class follows its own threshold alone.
        """
        weighted = logits + self.shift
        above = weighted > 0 if self.label_thresholds is None else logits > self.label_thresholds.cpu()
        positive = -1 if self.positive is None else int(self.positive)
        if positive >= 0 and self.threshold is not None:
            above[:, positive] = self.log_odds(logits, positive) >= float(self.threshold)
            weighted[:, positive] = torch.where(above[:, positive], torch.inf, -torch.inf)
        best = one_hot(weighted.argmax(1), logits.shape[1]).bool()
        if not self.multilabel:
            return best
        return above | best if self.at_least_one is None or self.at_least_one else above

    def fit_label_thresholds(self, logits: Tensor, labels: Tensor) -> None:
        """Choose the cut with the best micro-F1. All labels share it, since a rare label has too few examples."""
        assert self.label_thresholds is not None
        scores = logits + self.shift
        if self.at_least_one:  # these are predicted under any cut
            scores.scatter_(1, scores.argmax(1, keepdim=True), float(scores.max()) + 1)
        self.label_thresholds.copy_(best_threshold(scores.flatten(), labels.flatten().bool()) - self.shift)

    def fit_temperature(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Set the temperature with the least loss on this head's outputs, and return the outputs under it.

        The loss is convex in 1 / temperature, so bisection finds it. The labels are smoothed as if one more example had
        been wrong, so that a sample without a mistake does not ask for certainty.
        """
        assert self.temperature is not None
        shift = self.shift
        raw, smoothing = (logits + shift) * float(self.temperature), 1 / (len(labels) + 1)
        true = labels.float() if self.multilabel else one_hot(labels.long(), logits.shape[1]).float()
        wanted = true * (1 - smoothing) + smoothing / (2 if self.multilabel else logits.shape[1])
        low, high = _TEMPERATURES
        for _ in range(14):
            middle = (low * high) ** 0.5
            too_sure = ((self.probabilities(raw / middle - shift) - wanted) * raw).sum() > 0
            low, high = (middle, high) if too_sure else (low, middle)
        self.temperature.fill_((low * high) ** 0.5)
        return raw / float(self.temperature) - shift


def classifier_in(head: nn.Module) -> Classifier:
    """The head itself or, in an EdgeHead, its last layer."""
    return next(module for module in head.modules() if isinstance(module, Classifier))
