import math
import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

import distgnn
from distgnn.cli import main
from distgnn.config.compose import compose, sweep
from tests.docs import ROOT, blocks, commands, follow, save_files

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_readmes_command_and_call_give_the_same_run_and_its_loop_learns():
    pytest.importorskip("torch_geometric")
    save_files("docs/tutorial.md", Path.cwd())
    runpy.run_path("make_log.py")
    follow("README.md")
    lists = runpy.run_path("train.py")["run"].recommend(k=10)
    assert lists["item"].to_pylist() == pd.read_csv("top.csv")["item"].tolist() and len(lists) == 3000
    assert runpy.run_path("loop.py")["loss"] < 1 < math.log(8)  # the loss of guessing


def test_the_tutorial_goes_from_a_csv_file_to_an_index_that_agrees_with_recommend(capsys):
    pytest.importorskip("faiss")
    follow("docs/tutorial.md")
    nearest = pd.read_csv("nearest.txt", sep=" ", names=["item", "score"], index_col="item")["score"]
    top = pd.read_parquet("top.parquet").query("user == '007'")
    assert len(top) == 10 and top["item"].str.startswith("punk").all()
    assert nearest[top["item"]].tolist() == pytest.approx(top["score"].tolist(), abs=1e-5)
    assert len(re.findall(r"newcomer +\d +folk-", capsys.readouterr().out)) == 3


def test_the_payments_example_finds_the_fraud_and_scores_todays_payments():
    follow("docs/time-and-edges.md")
    test = (
        pd.read_csv("past.csv")
        .query("split == 'test'")
        .merge(pd.read_csv("payments.csv"), left_on="id", right_on="payment")
    )
    assert len(test) == 300 and (test["label"] == test["fraud"]).mean() > 0.95 > 1 - test["fraud"].mean()
    today = pd.read_csv("scored.csv", index_col="id")
    assert today.index.tolist() == pd.read_csv("today.csv")["payment"].tolist() and today["p_1"].between(0, 1).all()


@pytest.mark.slow
def test_the_triples_example_finds_where_people_live_and_work():
    follow("docs/triples.md")
    runpy.run_path("ask.py")
    assert distgnn.load("runs/kg").metrics["test"]["hits@10"] > 0.5
    assert (pd.read_csv("staff.csv")["item"].str[-1] == "3").all()
    assert len(pd.read_csv("scores.csv")) == len(pd.read_csv("test.csv"))


@pytest.mark.slow
def test_the_churn_example_scores_every_customer_and_explains_by_their_orders():
    follow("docs/churn.md")
    scores = pd.read_csv("scores.csv")
    assert scores["id"].tolist() == pd.read_csv("today.csv")["customer_id"].tolist()
    assert distgnn.load("runs/churn").metrics["test"]["roc_auc"] > 0.75
    assert "delivery_days" in pd.read_csv("shares.csv")["column"][:3].tolist()


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("configuration", "runs/rates/summary.txt"),
        ("recommending", "top.parquet"),
        ("results", "test.csv"),
        ("run-folders", "top.csv"),
        ("updating", "classes.parquet"),
        ("python", "runs/b/metrics.json"),
        ("writing-a-model", "runs/gin/embeddings/node.parquet"),
        pytest.param("stock-models", "runs/bare/metrics.json", marks=pytest.mark.slow),
        ("callbacks", "runs/watched/metrics.json"),
        ("writing-a-task", "labels.csv"),
        ("predicting", "spend.csv"),
        ("own-loop", "predicted.pt"),
        ("from-pyg", "classes.pt"),
        ("from-dgl", "runs/typed/embeddings/item.parquet"),
    ],
)
def test_a_pages_commands_run(page, result):
    if library := ({"from-dgl": "dgl"} | dict.fromkeys(["from-pyg", "stock-models"], "torch_geometric")).get(page):
        pytest.importorskip(library)
    assert follow(f"docs/{page}.md")
    assert Path(result).exists()


def test_the_heterogeneous_recipe_builds_its_graph(capsys):
    Path("recipes/experiment").mkdir(parents=True)
    Path("recipes/experiment/shop.yaml").write_text(next(x for kind, _, x in blocks("docs/data.md") if kind == "yaml"))
    pd.DataFrame({"id": range(20), "age": [20, 30] * 10}).to_csv("users.csv", index=False)
    pd.DataFrame({"id": range(20), "price": [1.5, 4] * 10}).to_parquet("items.parquet")
    for name in ("orders", "follows", "shelves"):
        Path(f"{name}.csv").write_text("src,dst\n" + "".join(f"{i % 20},{i % 7}\n" for i in range(100)))
    assert main(["prepare", "--config-dir", "recipes", "experiment=shop"]) == 0
    assert {"buys", "follows", "category"} <= set(re.findall(r"\w+", capsys.readouterr().out))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(ROOT / page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{file}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_commands_that_are_only_shown_have_real_keys(page):
    for line in (line for language, _, text in blocks(page) if language != "bash" for line in commands(text)):
        if command := re.match(r"(?:\$ )?distgnn (?:train|prepare) (.*)", line):
            overrides = [word for word in shlex.split(command[1], comments=True) if "=" in word and word[0] != "-"]
            # The files that the command names are not here, so the task cannot follow from them.
            needs_task = "task=" not in line and re.search("data=(tables|database|dgl|ogb)", line)
            assert compose(["task=classify"] * bool(needs_task) + next(sweep(overrides))[0])["data"]


def test_the_readme_lists_every_page_and_the_python_page_every_public_name():
    readme, python = ((ROOT / page).read_text(encoding="utf-8") for page in ("README.md", "docs/python.md"))
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []
    names = [*distgnn.__all__, *(f"Run.{name}" for name in vars(distgnn.Run) if not name.startswith("_"))]
    assert [name for name in names if f"`{name}" not in python] == []
