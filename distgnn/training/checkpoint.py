"""Saving checkpoints, and finding the newest or best one that is undamaged.

A checkpoint is a folder step-<n>/ with manifest.json, dense.safetensors, and a table-<rank>.safetensors from each rank.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from distgnn.distributed.embedding import ShardedEmbedding
from distgnn.distributed.routing import pieces
from distgnn.distributed.world import World
from distgnn.models.inputs import InputLayout
from distgnn.system.damage import Damaged, fact_about
from distgnn.system.errors import RunError
from distgnn.system.files import check_format, draft_of, flush, remove, remove_atomically
from distgnn.training.stacking import stacked

log = logging.getLogger(__name__)
FORMAT = 4
T = TypeVar("T")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError)
_WAY_OUT = (
    "Restore it, or run the training command again, which resumes from an undamaged checkpoint. If no step is left to "
    "train, raise train.epochs and train.patience."
)


@dataclass
class Progress:
    horizon: int  # the steps over which the rate decays, fixed when the run starts
    steps_per_epoch: int
    step: int = 0  # steps done
    best_step: int | None = None
    best: dict[str, float] = field(default_factory=dict)  # the validation metrics at best_step
    stale: int = 0  # validations since best_step
    seconds: dict[str, float] = field(default_factory=dict)
    way: str = "examples"  # in which the latest steps were divided among the ranks
    repeated: float = 0.0  # the share of those steps' work that ranks repeated
    sent_bytes: int = 0  # by rank 0, in all steps and validations
    losses: dict[str, float] = field(default_factory=dict)  # the course of the training loss, as `LossGuard` keeps it


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        manifest = json.loads((path / "manifest.json").read_text(encoding="utf-8"))
        check_format(max(manifest["format"], 1), FORMAT, path)  # refuses a newer format; one below 1 fails the checksum
        if manifest.pop("checksum") != _checksum_of(manifest):
            raise ValueError("the manifest has changed")
        self._format: int = manifest["format"]
        self.progress = Progress(**manifest["progress"])
        self.first_rows: dict[str, int] = manifest["first_rows"]  # where each embedded node type starts in the table
        self.ranks: int = manifest["ranks"]
        self._slices: int = manifest.get("slices", 1)  # the table is sharded as in `Grid`
        self._checksums: dict[str, str] = manifest["files"]
        if any(Path(name).name != name for name in self._checksums):
            raise ValueError("the manifest names a file outside its folder")

    @property
    def identity(self) -> str:
        """A digest of the weights and the optimisers' state."""
        return _checksum_of(self._checksums)

    def damaged_file(self, world: World) -> Path | None:
        """Collective: a file that fails its checksum, if there is one. Each rank reads some of the files."""
        mine = list(self._checksums.items())[world.rank :: world.size]
        damaged = next((name for name, value in mine if not _has_checksum(self.path / name, value)), None)
        return next((self.path / name for name in world.gather(damaged) if name), None)

    def dense(self, group: str, network: nn.Module | None = None) -> dict[str, Tensor]:
        """The state of "network" or of "optimizer". The layers' part of an earlier format needs the `network`."""
        tensors = load_file(self.path / "dense.safetensors")
        state = {name.split("/", 1)[1]: x for name, x in tensors.items() if name.startswith(f"{group}/")}
        return state if network is None or self._format >= 4 else stacked(state, network)

    @cached_property
    def _shards(self) -> list[dict[str, Tensor]]:
        return [load_file(self.path / f"table-{rank}.safetensors") for rank in range(self.ranks)]  # mapped, not read

    @property
    def table_width(self) -> int:
        return sum(shard["weight"].shape[1] for shard in self._shards[: self._slices])

    def rows(self, rows: Tensor, part: str = "weight") -> Tensor:
        """Any rows of the table or of its optimiser's state, however the ranks that wrote them were sharing it."""
        values, groups = torch.empty(len(rows), self.table_width), self.ranks // self._slices
        for group in range(groups):
            places = (rows % groups == group).nonzero().squeeze(1)
            shards = self._shards[group * self._slices : (group + 1) * self._slices]
            slices = [shard[part].index_select(0, rows[places] // groups) for shard in shards]
            values.index_copy_(0, places, slices[0] if len(slices) == 1 else torch.cat(slices, 1))
        return values


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _save_in_pieces(matrices: dict[str, Tensor], path: Path) -> None:
    """`save_file` for float32 matrices. That would first copy all of them from the GPU to the host."""
    header, start = {}, 0
    for name, x in sorted(matrices.items()):
        header[name] = {"dtype": "F32", "shape": x.shape, "data_offsets": [start, start := start + x.nbytes]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for x in map(matrices.__getitem__, header):
            file.writelines(x[piece].cpu().numpy().tobytes() for piece in pieces(x))


def _has_checksum(path: Path, value: str) -> bool:
    with suppress(OSError):
        return _checksum(path) == value
    return False


def _checksum_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints, in a folder that all ranks share. Every method is collective."""

    folder: Path
    world: World

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}"

    def _steps(self) -> list[int]:
        return sorted(int(path.name.removeprefix("step-")) for path in self.folder.glob("step-" + "[0-9]" * 9))

    def _manifest(self, step: int) -> Checkpoint:
        try:
            checkpoint = Checkpoint(self._path(step))
        except _UNREADABLE:
            checkpoint = None
        if self.world.any_rank(checkpoint is None)[0] or checkpoint is None:
            raise self._damaged(self._path(step) / "manifest.json")
        return checkpoint

    def _open(self, step: int) -> Checkpoint:
        checkpoint = self._manifest(step)
        if path := checkpoint.damaged_file(self.world):
            raise self._damaged(path)
        return checkpoint

    @staticmethod
    def _damaged(path: Path) -> Damaged:
        return Damaged(fact_about(path if path.parent.exists() else path.parent), _WAY_OUT)

    def newest(self) -> tuple[Checkpoint, Checkpoint | None] | None:
        """The checkpoint to resume from, and the best checkpoint up to it. None if there are no checkpoints.

        This is the newest one for which both are undamaged, so that training repeats the steps that were lost. If every
        best checkpoint is damaged, it is the newest undamaged one, and None.
        """
        facts: list[str] = []
        found: tuple[Checkpoint, Checkpoint | None] | None = None
        for step in reversed(self.world.gather(self._steps())[0]):
            try:
                last = self._open(step)
                found, best_step = found or (last, None), last.progress.best_step or step
                found = last, last if best_step == step else self._open(best_step)
                break
            except Damaged as damage:
                facts += [damage.fact] if damage.fact not in facts else []
        if facts and not found:
            way_out = "Restore them, or train into another run.dir."
            raise RunError(f"No checkpoint in {self.folder} is whole. {' '.join(facts)} {way_out}")
        if facts and found and self.world.rank == 0:
            log.warning("%s Going on from step %s.", " ".join(facts), found[0].progress.step)
        return found

    def best(self, finished: tuple[int, str] | None = None) -> Checkpoint | None:
        """The checkpoint of the best model so far, or None if there are no checkpoints. Raises if it is damaged.

        For a run that has ended, `finished` is its last step and its model's `identity`. They find the best model even
        if the last checkpoint, which records the best step, is damaged.
        """
        while True:
            steps = self.world.gather(self._steps())[0]
            try:
                return self._best_among(steps, finished)
            except Damaged:
                if self.world.gather(self._steps())[0] == steps:  # otherwise a running job has just deleted it
                    raise

    def _best_among(self, steps: list[int], finished: tuple[int, str] | None) -> Checkpoint | None:
        last = max([*steps, finished[0] if finished else 0])
        try:
            best_step = (self._manifest(last).progress.best_step or last) if last else None
        except Damaged:
            best_step = self._step_of(finished[1], steps) if finished and finished[0] == last else None
            if best_step is None:
                raise
        return self._open(best_step) if best_step else None

    def find(self, identity: str) -> Checkpoint | None:
        """The checkpoint with this `identity`, if it is still kept."""
        step = self._step_of(identity, self.world.gather(self._steps())[0])
        return self._open(step) if step else None

    def _step_of(self, identity: str, steps: list[int]) -> int | None:
        for step in steps:
            with suppress(Damaged):
                if self._manifest(step).identity == identity:
                    return step
        return None

    def save(
        self, progress: Progress, dense: dict[str, Tensor], table: ShardedEmbedding, layout: InputLayout, keep: int
    ) -> None:
        """Each rank writes its rows into a hidden folder, which rank 0 then renames."""
        path, leader = self._path(progress.step), self.world.rank == 0
        draft = draft_of(path)

        def begin() -> None:
            for stale in self.folder.glob(".step-*"):
                remove(stale)
            draft.mkdir(parents=True)

        def write() -> dict[str, str]:
            files = [draft / f"table-{self.world.rank}.safetensors"]
            _save_in_pieces(table.state, files[0])
            if leader:
                files.append(draft / "dense.safetensors")
                save_file(dense, files[1])
                files[1].chmod(draft.stat().st_mode & 0o666)  # safetensors ignores the umask
            for file in files:
                flush(file)
            return {file.name: _checksum(file) for file in files}

        def commit(checksums: list[dict[str, str]]) -> None:
            manifest = {
                "format": FORMAT,
                "progress": asdict(progress),
                "first_rows": {kind.name: layout.first_row(kind.name) for kind in layout.embedded},
                "ranks": self.world.size,
                "slices": table.grid.slices,
                "files": {name: value for part in checksums for name, value in part.items()},
            }
            text = json.dumps(manifest | {"checksum": _checksum_of(manifest)}, indent=1)
            (draft / "manifest.json").write_text(text, encoding="utf-8")
            flush(draft)
            for step in self._steps():  # later ones are damaged, or the run would have resumed from them
                if step >= progress.step:
                    remove_atomically(self._path(step))
            draft.rename(path)
            flush(self.folder)  # so that the new checkpoint is on the disk before an old one is deleted
            self._prune(keep)

        self._together(draft, begin if leader else lambda: None)
        checksums = self._together(draft, write)
        self._together(draft, (lambda: commit(checksums)) if leader else lambda: None)

    def _together(self, draft: Path, action: Callable[[], T]) -> list[T]:
        def attempt() -> T:
            try:
                return action()
            except (OSError, SafetensorError) as error:
                raise RunError(
                    f"Could not write a checkpoint in {self.folder}: {getattr(error, 'strerror', None) or error}. "
                    "The earlier ones are whole; make room, and the same command continues from the last."
                ) from error

        try:
            return self.world.together(attempt)
        except RunError:
            remove(draft)
            raise

    def _prune(self, keep: int) -> None:
        """Keep the last `keep` checkpoints, and the best one up to each, so that a run can resume from any of them."""
        steps = self._steps()
        needed: set[int | None] = set(steps[-keep:])
        for step in steps[-keep:]:
            with suppress(*_UNREADABLE):
                needed.add(Checkpoint(self._path(step)).progress.best_step)
        for step in set(steps) - needed:
            remove_atomically(self._path(step))
