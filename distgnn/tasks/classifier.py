"""The head of `task=classify`: logits, their calibration, and the decision that is made from them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

_TEMPERATURES = 0.25, 1000.0


class Classifier(nn.Linear):
    """Linear logits. Training sees them as they are, and all else through these buffers, where they are wanted.

    temperature   divides the logits (Guo et al. 2017)
    log_weight    of each class in the loss; a calibrated head takes it out again, so probabilities are the data's
    positive      the class that is chosen whenever its log-odds reach `threshold`, or -1
    """

    temperature: Tensor | None
    log_weight: Tensor | None
    positive: Tensor | None
    threshold: Tensor | None

    def __init__(
        self, width: int, classes: int, multilabel: bool, calibrated: bool, weighted: bool, thresholded: bool
    ) -> None:
        super().__init__(width, classes)
        self.multilabel = multilabel
        nn.init.xavier_uniform_(self.weight, gain=2)  # embeddings start short, and weight decay would keep a head so
        self.register_buffer("temperature", torch.ones(()) if calibrated else None)
        self.register_buffer("log_weight", torch.zeros(classes) if calibrated and weighted else None)
        self.register_buffer("positive", torch.tensor(-1) if thresholded else None)
        self.register_buffer("threshold", torch.zeros(()) if thresholded else None)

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
        """bool [n, classes]: the likeliest class and, with several labels per node, all with a probability above ½.

        Class weights count here as they did in the loss. A positive class follows its threshold alone.
        """
        weighed = logits if self.log_weight is None else logits + self.log_weight.cpu()
        positive = -1 if self.positive is None else int(self.positive)
        if positive >= 0 and self.threshold is not None:
            reached = self.log_odds(logits, positive) >= float(self.threshold)
            weighed = weighed.clone()
            weighed[:, positive] = torch.where(reached, torch.inf, -torch.inf)
        best = one_hot(weighed.argmax(1), logits.shape[1]).bool()
        return best | (weighed > 0) if self.multilabel else best

    def fit_temperature(self, logits: Tensor, labels: Tensor) -> None:
        """Set the one with the least loss, given this head's present outputs. The loss is convex in its inverse.

        The labels are smoothed as if one more example had been wrong, so that a sample without a mistake does not ask
        for certainty.
        """
        assert self.temperature is not None
        shift = 0 if self.log_weight is None else self.log_weight.cpu()
        raw, doubt = (logits + shift) * float(self.temperature), 1 / (len(labels) + 1)
        true = labels.float() if self.multilabel else one_hot(labels.long(), logits.shape[1]).float()
        wanted = true * (1 - doubt) + doubt / (2 if self.multilabel else logits.shape[1])
        low, high = _TEMPERATURES
        for _ in range(14):
            middle = (low * high) ** 0.5
            too_sure = ((self.probabilities(raw / middle - shift) - wanted) * raw).sum() > 0
            low, high = (middle, high) if too_sure else (low, middle)
        self.temperature.fill_((low * high) ** 0.5)


def classifier_in(head: nn.Module) -> Classifier:
    """The head itself, or its last part."""
    return next(module for module in head.modules() if isinstance(module, Classifier))
