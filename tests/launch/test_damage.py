"""Truncated and deleted files: the undamaged run's answer, or a message with the file and the way out."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn.data import stage
from distgnn.graph.graph import StoredGraph
from distgnn.inference.embedding_files import part_name
from distgnn.runs.config_file import read_config
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError
from tests.launch.damaged import CLASSIFIER, RECOMMENDER, Site, delete, outcome, truncate

DAMAGES = (truncate, delete)
RELEASED = Path(__file__).parent / "fixtures/release-1"


def split_into_parts():
    """The export as two ranks write it."""
    table = pq.read_table(path := Path("run/embeddings/node.parquet"))
    note = json.dumps(json.loads(table.schema.metadata[b"distgnn"]) | {"parts": 2})
    path.unlink()
    path.mkdir()
    for number, part in enumerate([table[:25], table[25:]]):
        pq.write_table(part.replace_schema_metadata({"distgnn": note}), path / part_name(number))


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("recommender"), RECOMMENDER).fill()


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """With feature encoders, a refit, and an export in parts."""
    return Site(tmp_path_factory.mktemp("classifier"), CLASSIFIER).fill(split_into_parts)


def check_all(site, command, files):
    """The two further uses of `train` get only the files that they read in another way than it does."""
    apart = {"train on": "checkpoints|derived", "warm start": r"^run/(?!embeddings)"}.get(command, "")
    for path, damage in product([path for path in files if re.search(apart, str(path))], DAMAGES):
        site.check(command, damage, path)


@pytest.mark.slow
@pytest.mark.parametrize("command", RECOMMENDER)
def test_no_damaged_file_of_a_run_or_its_cache_entry_gives_a_traceback_or_a_wrong_answer(recommender, command):
    site = recommender
    read = site.files("run/[!.]*", "run/[ce]*/**/*", f"{site.graph()}/*", "cache/derived/*/weights-*/*")
    check_all(site, command, read + (site.files("cache/derived/*/served-*/**/*") if command == "newer data" else []))
    for damage in DAMAGES:
        assert site.check(command, damage, *site.files("**/.*", "run/tensorboard/*", "cache/notes/*")).status == 0


@pytest.mark.slow
@pytest.mark.parametrize("command", CLASSIFIER)
def test_nor_does_one_of_the_files_that_a_refitted_classifier_adds(classifier, command):
    site = classifier
    own = ["run/trained_on.npz", "run/embeddings/*/*", "run/catalog/enc*", "run/catalog/test_nodes.npy"]
    own += ["run/checkpoints/*/manifest.json", "run/refit/checkpoints/*/manifest.json"]
    check_all(site, command, site.files(*own, *(f"{site.graph()}/{name}*" for name in ("enc", "feat", "lab"))))


@pytest.mark.parametrize(
    "command, damage, pattern",
    [
        ("recommend", truncate, "run/embeddings/item.parquet"),
        ("recommend", delete, "run/catalog/catalog.json"),
        ("recommend", truncate, "run/catalog/train_pairs.npy"),
        ("evaluate", delete, "{graph}/weight.npy"),
        ("newer data", truncate, "cache/derived/*/served-*/embeddings/user.parquet"),
        ("train", truncate, "run/metrics.json"),
        ("train on", delete, "cache/derived/*/weights-*/sums.npy"),
    ],
)
def test_what_can_be_rebuilt_is_rebuilt_with_a_warning_that_names_it(recommender, command, damage, pattern):
    (path,) = recommender.files(pattern.format(graph=recommender.graph()))
    result = recommender.check(command, damage, path)
    assert result.status == 0 and f"{path} is {'missing' if damage is delete else 'damaged'}." in result.warnings
    with recommender.entered():
        assert str(path) not in outcome(RECOMMENDER[command]).warnings


def test_a_missing_part_of_an_export_is_noticed(classifier):
    result = classifier.check("predict", delete, path := "run/embeddings/node.parquet/part-00001.parquet")
    assert result.status == 0 and f"{path} is missing." in result.warnings


@pytest.mark.parametrize("path", ["run/refit", "run/refit/checkpoints"])
def test_the_model_before_the_refit_never_answers_for_the_lost_one(classifier, path):
    assert classifier.check("predict", delete, path).status == UserError.status


def test_what_cannot_be_rebuilt_for_lack_of_the_inputs_names_both(recommender):
    result = recommender.run("recommend", delete, "run/catalog/connected.npy", recommender.graph(), "log.csv")
    assert "run/catalog/connected.npy is missing" in result.error and "log.csv" in result.error


def test_a_configuration_that_is_cut_anywhere_is_refused_or_means_the_same(recommender):
    recommender.restore()
    run = recommender.root / "run"
    text, whole = (run / "config.yaml").read_text(), read_config(run)
    for end in [*range(0, len(text), 97), text.index("launch:"), text.index("launch:") - 2]:
        (run / "config.yaml").write_text(text[:end])
        try:
            plain, origin = read_config(run)
        except Damaged as error:
            assert "config.yaml is damaged. Restore it" in str(error)
        else:
            assert (plain | {"launch": whole[0]["launch"]}, origin) == whole


@pytest.mark.parametrize("graph", sorted(RELEASED.glob("cache/graphs/*")), ids=lambda path: path.name[:4])
def test_damage_is_noticed_in_a_graph_of_the_first_release_which_has_no_list_of_sizes(graph, tmp_path):
    for file, damage in product(set(graph.iterdir()) - {graph / "relation_degree.npy"}, DAMAGES):  # it is not read
        StoredGraph(shutil.copytree(graph, tmp_path / "graph", dirs_exist_ok=True))
        damage(tmp_path / "graph" / file.name)
        with pytest.raises(Damaged, match=file.name):
            StoredGraph(tmp_path / "graph")
        shutil.rmtree(tmp_path / "graph")


def test_such_a_graphs_degrees_show_that_it_has_lost_its_weights(recommender):
    result = recommender.run("evaluate", delete, *recommender.files(f"{recommender.graph()}/[sw]*"))
    assert "weight.npy is missing" in result.warnings and result.answer == recommender.expected("evaluate")


def test_a_file_that_cannot_be_read_just_now_is_not_taken_for_damaged(recommender, monkeypatch):
    def exhausted(*arguments, **options):
        raise OSError(24, "Too many open files")

    recommender.restore()
    monkeypatch.setattr("numpy.load", exhausted)
    with pytest.raises(UserError, match=r"Could not read .*\.npy: Too many open files") as raised:
        distgnn.Graph(recommender.root / recommender.graph())
    assert not isinstance(raised.value, Damaged)


def test_a_damaged_copy_of_a_table_in_memory_is_written_again():
    table = pa.table({"user": [1, 2], "item": [3, 5]})
    truncate(Path(stage(table)))
    assert pq.read_table(stage(table)) == table


def test_the_cache_lists_a_damaged_graph_as_such(recommender):
    recommender.restore()
    with recommender.entered():
        delete(Path(recommender.graph(), "indices.npy"))
        described = {entry.path: entry.description for entry in distgnn.data.cache.entries()}
    assert described[recommender.root / recommender.graph()] == "damaged"
