"""The check that keeps a diverged model out of the checkpoints."""

import math

import torch

from distgnn.system.errors import RunError
from distgnn.training.pipeline import StepResult

CHECK_EVERY = 10  # steps; reading a loss waits for a GPU, so there it is not done after each


class LossGuard:
    """Collects the steps' losses and gradient norms, which stay on the device until `check` reads them.

    Call `check` before every checkpoint. The values are the global batch's, so all ranks pass or fail together.
    """

    def __init__(self, course: dict[str, float] | None = None) -> None:
        """`course` is kept up to date with the `first` loss, its `running` mean, and the `highest` of those means."""
        self._course = {} if course is None else course
        self._unread: list[StepResult] = []

    def add(self, result: StepResult) -> None:
        self._unread.append(result)

    def check(self) -> list[tuple[StepResult, float, float]]:
        """Return each step since the last check, with its loss and gradient norm. Raise if one is not finite."""
        results, self._unread = self._unread, []
        values = torch.stack([result.loss_and_norm for result in results]).tolist() if results else []
        checked = [(result, loss, norm) for result, (loss, norm) in zip(results, values, strict=True)]
        for result, loss, norm in checked:
            if not math.isfinite(loss + norm):
                raise RunError(
                    f"At step {result.number} the loss is {loss} and the gradient's norm {norm}. No checkpoint has "
                    "been written since. Lower train.lr, set train.clip, or scale the features down."
                )
            course = self._course
            course["running"] = 0.9 * course.get("running", course.setdefault("first", loss)) + 0.1 * loss
            course["highest"] = max(course.get("highest", loss), course["running"])
        return checked
