import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

import distgnn
from distgnn.config.compose import compose, sweep
from tests.docs import ROOT, blocks, follow

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_tutorial_goes_from_a_csv_file_to_an_index_that_agrees_with_recommend(capsys):
    pytest.importorskip("faiss")
    follow("docs/tutorial.md")
    nearest = pd.read_csv("nearest.txt", sep=" ", names=["item", "score"], index_col="item")["score"]
    top = pd.read_parquet("top.parquet").query("user == '007'")
    assert len(top) == 10 and top["item"].str.startswith("punk").all()
    assert nearest[top["item"]].tolist() == pytest.approx(top["score"].tolist(), abs=1e-5)
    assert len(re.findall(r"newcomer +\d +folk-", capsys.readouterr().out)) == 3


def test_the_payments_page_finds_the_fraud_and_scores_todays_payments():
    follow("docs/payments.md")
    test = (
        pd.read_csv("past.csv")
        .query("split == 'test'")
        .merge(pd.read_csv("payments.csv"), left_on="id", right_on="payment")
    )
    assert len(test) == 300 and (test["label"] == test["fraud"]).mean() > 0.95 > 1 - test["fraud"].mean()
    today = pd.read_csv("scored.csv", index_col="id")
    assert today.index.tolist() == pd.read_csv("today.csv")["payment"].tolist() and today["p_1"].between(0, 1).all()


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("configuration", "runs/rates/summary.txt"),
        ("recommending", "top.parquet"),
        ("results", "runs/b/metrics.json"),
        ("writing-a-model", "runs/gin/embeddings/node.parquet"),
        ("writing-a-task", "labels.csv"),
        ("predicting", "spend.csv"),
        ("own-loop", "predicted.pt"),
        ("from-dgl", "runs/typed/embeddings/item.parquet"),
    ],
)
def test_a_pages_commands_run(page, result):
    if page == "from-dgl":
        pytest.importorskip("dgl")
    assert follow(f"docs/{page}.md")
    assert Path(result).exists()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_shown_commands_have_real_keys(page):
    prose = re.sub(r"^```.*?^```", "", (ROOT / page).read_text(encoding="utf-8"), flags=re.M | re.S)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (ROOT / page).parent.joinpath(target).exists(), target
    for _, _, text in blocks(page):
        for command in re.findall(r"^(?:\$ )?distgnn (?:train|prepare) (.*)", text.replace("\\\n", " "), re.M):
            overrides = [word for word in shlex.split(command, comments=True) if "=" in word and word[0] != "-"]
            # The files that the command names are not here, so the task cannot follow from them.
            task = (
                []
                if "task=" in command or ("data=tables" not in command and "data=dgl" not in command)
                else ["task=classify"]
            )
            assert compose(task + next(sweep(overrides))[0])["data"]


def test_the_readme_lists_every_page_and_results_every_public_name():
    readme, results = ((ROOT / page).read_text(encoding="utf-8") for page in ("README.md", "docs/results.md"))
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []
    names = [*distgnn.__all__, *(f"Run.{name}" for name in vars(distgnn.Run) if not name.startswith("_"))]
    assert [name for name in names if f"`{name}" not in results] == []
