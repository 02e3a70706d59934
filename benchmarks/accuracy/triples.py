"""Typed link prediction on WN18RR, with its own split and no other keys."""

from benchmarks.accuracy.runs import command, public

_FILES = {"data.edges": "train", "data.val_path": "valid", "data.test_path": "test"}


def _measured(decoder: str) -> dict[str, float]:
    options = {"data": "tables", "data.src": 0, "data.relation": 1, "data.dst": 2}
    options |= {key: public(f"wn18rr/{name}.txt") for key, name in _FILES.items()}
    options |= {"task": "link", "task.decoder": decoder}
    return command(f"wn18rr-{decoder}", options, "mrr", "hits@1", "hits@3", "hits@10")


def wn18rr_distmult():
    return _measured("distmult")


def wn18rr_complex():
    return _measured("complex")


ROWS = (wn18rr_distmult, wn18rr_complex)
