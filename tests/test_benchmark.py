"""The benchmark treats all sides alike."""

from types import SimpleNamespace

from benchmarks import measure, process, report
from benchmarks.limits import Limits
from benchmarks.rows import BY_NAME
from benchmarks.spec import Spec

SPEC = Spec("", "", [], "cpu", 2)


def test_every_side_is_judged_under_the_spin_setting_that_suits_it(monkeypatch, tmp_path):
    def running(side, work, spec, spin, log):
        turn = {"seconds": seconds.get((side.name, spin), 9), "steps": [{"loss": 1}], "peak_bytes": 1}
        ready = {"cases": [""], "version": side.name}
        return SimpleNamespace(answer=lambda: ready, turn=lambda *_: turn, close=lambda: None)

    seconds = {("distgnn", "short"): 1, ("distgnn", "default"): 2, ("DGL", "short"): 3.5, ("PyG", "default"): 3}
    monkeypatch.setattr(measure, "Running", running)
    result = measure.measure(row := BY_NAME["sage"], SPEC, 1, tmp_path)
    result["verdicts"] = {"": measure.judge(row, result["cases"][""], Limits("", 2, 1, 1, 1))}
    page = report.page({"rows": {"sage": result}})
    assert "| GraphSAGE step | 1 s (once) | PyG 3 s (once) | **3.00×** |" in page and "DGL 3.5 s / 9 s" in page


def test_the_callers_own_spin_settings_reach_no_side(monkeypatch, tmp_path):
    given = []
    monkeypatch.setenv("GOMP_SPINCOUNT", "0")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    monkeypatch.setattr(process.subprocess, "Popen", lambda *_, env, **__: given.append(env))
    for spin in process.SPINS:
        process.Running(process.Side("DGL", "dgl_classic"), "sage", SPEC, spin, tmp_path / "log")
    assert [(env["GOMP_SPINCOUNT"], env.get("OMP_WAIT_POLICY")) for env in given] == [("2000", None), ("300000", None)]
