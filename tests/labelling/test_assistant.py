"""The assistant, on generated shapes. But for one test it is offline, with only the weights that we ship."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, record, wait_for, write
from hypothesis import given
from hypothesis import strategies as st

from models.definition import read_definition
from models.importers.restore import open_checkpoint, restore_model
from models.second_look import SecondLookNetwork
from utils.core.geometry.boxes import overlaps
from utils.core.instances import Instances
from utils.datasets.load import load_dataset
from utils.errors import InputError, LookonceError
from utils.labelling.learning import rounds
from utils.labelling.learning.assistant import Assistant
from utils.labelling.learning.candidates import one_for_each_object
from utils.labelling.learning.describing import BoxDescriber
from utils.labelling.learning.detector import Detector
from utils.labelling.learning.edits import Edits, count_edits
from utils.labelling.learning.features import _with_encoder
from utils.labelling.learning.learner import Learner
from utils.labelling.learning.track_record import TrackRecord
from utils.storage.card import LookCard
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

FOLDER = Path("learning")


@pytest.fixture(scope="module")
def dataset(shapes):
    return load_dataset(str(shapes))


@pytest.fixture
def pictures(dataset):
    return {one.path.name: one for one in dataset.splits["train"][:12]}


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_):
        raise LookonceError("the hub cannot be reached")

    monkeypatch.setattr("models.dino.hub_weights", refuse)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("utils.labelling.learning.learner.FEWEST_PICTURES", 1000)


def assistant_of(pictures, names, folder=FOLDER, **options):
    assistant = Assistant(list(pictures), lambda key: pictures[key].path, folder, device="cpu", **options)
    assistant.set_names(names)
    return closing(assistant)


def offer_for(assistant, key):
    wait_for(lambda: assistant.offer(key) is not None)
    assert assistant.status()["problem"] is None
    return assistant.offer(key)


def label(assistant, pictures, count):
    """Returns each picture's edits."""
    edits = []
    for _ in range(count):
        key = assistant.next()
        edits.append(count_edits(offer_for(assistant, key), pictures[key].labels))
        assistant.learn(key, pictures[key].labels)
    return edits


def boxes(*rows):
    table = np.array(rows, float).reshape(-1, 6)
    return Instances(table[:, :4], table[:, 4].astype(np.int64), confidence=table[:, 5])


def test_each_kind_of_edit_is_counted():
    true = boxes(*([left, 0, left + 10, 10, 0, 1] for left in (0, 20, 40, 60)))
    offered = boxes([0, 0, 10, 8, 0, 1], [20, 0, 30, 10, 1, 1], [40, 0, 50, 6, 0, 1], [60, 0, 70, 2, 0, 1])
    assert count_edits(offered, true) == Edits(objects=4, added=1, deleted=1, renamed=1, moved=1)
    assert count_edits(boxes(), true).total == count_edits(true, boxes()).total == 4


@given(st.integers(0, 4), st.integers(0, 3), st.integers(1, 3), st.integers(1, 3))
def test_a_boxs_features_are_the_mean_of_its_cells(left, top, width, height):
    features = torch.randn(5, 6, 7, generator=torch.Generator().manual_seed(0))
    center, sides = torch.tensor([left + width / 2, top + height / 2]), torch.tensor([width, height]) / 0.4
    found = BoxDescriber(features).middles(16 * torch.cat([center - sides / 2, center + sides / 2])[None])
    expected = features[:, top : top + height, left : left + width].mean((1, 2))
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=0)


def test_the_detector_takes_over_once_it_does_better_and_the_threshold_follows_the_edits():
    rows = [[left, 0, left + 10, 10, 0, 0.3] for left in range(0, 200, 20)]
    true, half, both = boxes(*rows), boxes(*rows[:5]), ["examples", "detector"]
    track_record = TrackRecord(has_head_start=False)
    track_record.add({"examples": half}, true)
    assert track_record.leader(both) == "examples" and track_record.threshold("examples") < 0.3
    track_record.add({"examples": half, "detector": boxes()}, true)
    assert track_record.leader(both) == "examples"
    for _ in range(3):
        track_record.add({"examples": half, "detector": true}, true)
    assert track_record.leader(both) == "detector"
    assert track_record.fits_tightly("detector")
    track_record.add({"examples": half, "detector": true.shifted((3, 0))}, true)
    assert not track_record.fits_tightly("detector")
    assert TrackRecord(has_head_start=True).leader(both) == "detector"


def test_detectors_vote_on_a_box():
    """Both find the first object, and one finds it twice. Only the second detector finds the other."""
    found = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 10], [2, 0, 12, 10], [50, 0, 60, 10.0]])
    confidence, classes = torch.tensor([0.8, 0.0001, 0.8, 0.6]), torch.tensor([1, 1, 1, 0])
    voted = one_for_each_object(found, confidence, classes, torch.tensor([0, 0, 1, 1]), voter_count=2)
    torch.testing.assert_close(voted.boxes_xyxy, torch.tensor([[1, 0, 11, 10], [50, 0, 60, 10.0]]))
    torch.testing.assert_close(voted.scores, torch.tensor([[0, 0.8], [0.3, 0]]))


def test_only_the_latest_rounds_vote_and_none_that_knew_far_fewer_objects(pictures, offline):
    learner, one = Learner([], Path, None, None, "cpu"), next(iter(pictures.values()))
    seeing = Detector(str(DEMO_WEIGHTS), "cpu", has_own_classes=False)
    alone = seeing.detect(one.path, one.size, one.size).scores.max()
    checkpoint = open_checkpoint(DEMO_WEIGHTS)
    blind_weights = {name: 0 * values - 20 * name.endswith("bias") for name, values in checkpoint.weights.items()}
    save_checkpoint(Path("blind.safetensors"), replace(checkpoint, weights=blind_weights))

    def share_after(object_count):
        """Of the first detector's score, once a round has ended that finds nothing."""
        learner._add_voter(Detector("blind.safetensors", "cpu", has_own_classes=False), object_count)
        scores = learner.knowledge.detector.detect(one.path, one.size, one.size).scores
        return float(scores.max() / alone) if len(scores) else 0

    learner._add_voter(seeing, 100)
    assert [share_after(110), share_after(120), share_after(120)] == pytest.approx([1 / 2, 1 / 3, 0])
    learner._add_voter(seeing, 100)
    assert share_after(200) == 0


def test_the_model_to_train_is_dino_n():
    assert _with_encoder(read_definition("yolox_nano")) == read_definition("dino_n")


def test_examples_find_their_like_with_no_network_and_no_training(pictures, dataset, offline, no_training, capsys):
    pictures["cut.jpg"] = record([], path=write(Path("cut.jpg"), b"no image"))
    with assistant_of(pictures, dataset.names) as assistant:
        assert len(offer_for(assistant, "cut.jpg")) == 0
        first, second = list(pictures)[:2]
        assistant.learn(first, pictures[first].labels)
        assert len(offer_for(assistant, second)) > 0
        assistant.forget(first)
        wait_for(lambda: assistant.status()["source"] == "nothing")

        for key in list(pictures)[:7]:
            assistant.learn(key, pictures[key].labels)
        wait_for(lambda: assistant.status()["source"] == "examples")
        assert len(offer_for(assistant, "cut.jpg")) == 0
        edits = label(assistant, pictures, 5)
        assert sum(one.total for one in edits) < 0.7 * sum(one.objects for one in edits)
        assert assistant.next() == "cut.jpg" and assistant.next(["cut.jpg"]) is None

        true = pictures[second].labels.boxes_xyxy[:1]
        click = np.tile((true[0, :2] + true[0, 2:]) / 2, 2)
        assert overlaps(assistant.snap(second, click)[0][None], true) > 0.7
    assert "without DINOv2" in capsys.readouterr().err


def test_dinos_features_are_used_where_they_can_be_had(pictures, dataset, no_training, capsys):
    encoder = read_definition("dino_n").encoder
    try:
        encoder.published_weights()
    except LookonceError:
        pytest.skip("DINOv2 cannot be downloaded")
    one = next(iter(pictures.values()))
    with assistant_of({"a": one, "b": one}, dataset.names) as assistant:
        _, again = label(assistant, {"a": one, "b": one}, 2)
    assert again.total == 0 and "without DINOv2" not in capsys.readouterr().err


def test_the_users_model_offers_its_classes_by_name_from_the_first_picture(pictures, dataset, offline, no_training):
    names = dataset.names[:0:-1]  # in another order, and without the first
    with assistant_of(pictures, names, weights=str(DEMO_WEIGHTS)) as assistant:
        assert assistant.known_names == dataset.names
        assistant.set_names(["renamed", *names[1:]])
        edits = []
        for key, one in list(pictures.items())[:5]:
            true = one.labels[one.labels.classes > 0]
            edits.append(count_edits(offer_for(assistant, key), true.with_columns(classes=len(names) - true.classes)))
        assert assistant.status()["source"] == "detector"
    assert sum(one.total for one in edits) < 0.4 * sum(one.objects for one in edits)
    with pytest.raises(InputError, match=r"(?i)cuda|gpu"):
        Assistant([], Path, FOLDER, device="97")
    with pytest.raises(InputError, match="no such file"):
        assistant_of(pictures, names, weights="missing.safetensors")


def test_a_snapped_box_gets_the_models_second_look(pictures, dataset, offline, no_training):
    """This second look finds the left side of every object a little further in."""
    checkpoint = open_checkpoint(DEMO_WEIGHTS)
    network = SecondLookNetwork(restore_model(checkpoint, DEMO_WEIGHTS))
    network.prior.data[0] = 20 * network.prior.data[0].roll(2)
    card = LookCard([0], 8, [0.0] * len(dataset.names), 1, {})
    save_checkpoint(
        Path("look.safetensors"), replace(checkpoint, second_look=vars(card), look_weights=network.state_dict())
    )
    key, one = next(iter(pictures.items()))
    true, snapped = one.labels.boxes_xyxy[0], []
    rough = true + 0.2 * np.r_[true[:2] - true[2:], true[2:] - true[:2]]
    for weights in (DEMO_WEIGHTS, "look.safetensors"):
        with assistant_of({key: one}, dataset.names, weights=str(weights)) as assistant:
            offer_for(assistant, key)
            snapped.append(assistant.snap(key, rough)[0])
            assert (assistant.snap(key, true)[0] == true).all()  # a careful box stays
    plain, looked_at = snapped
    assert overlaps(plain[None], true[None]) > 0.8
    assert (looked_at[0] - plain[0]) / (plain[2] - plain[0]) == pytest.approx(0.14, abs=0.05)


def test_a_detector_trains_in_rounds_and_the_next_sitting_finds_it(pictures, dataset, offline, monkeypatch, capsys):
    monkeypatch.setattr(rounds, "EPOCHS", 1)
    monkeypatch.setattr(rounds, "FEWEST_DRAWS", [2])
    monkeypatch.setattr("utils.labelling.learning.learner.VOTERS", 1)
    monkeypatch.setattr("utils.labelling.learning.assistant.FIT_EVERY", 1)
    monkeypatch.setattr(rounds.Rounds, "start", recording(rounds.Rounds.start, commands := []))
    finished = dict(list(pictures.items())[:5])
    with assistant_of(pictures, dataset.names) as assistant:
        for key, one in finished.items():
            assistant.learn(key, one.labels)
        wait_for(lambda: assistant.status()["rounds"] or assistant.status()["problem"], 300)
        assert assistant.status()["problem"] is None
    (weights,) = FOLDER.glob("*/round-*.safetensors")
    assert load_checkpoint(weights).names == list(dataset.names)

    # A round starts anew, unless the last one knows pictures that are not at hand.
    for remembered, goes_on in ((1000, False), (4, True)):
        monkeypatch.setattr("utils.labelling.learning.knowledge.REMEMBERED", remembered)
        with assistant_of(pictures, dataset.names) as assistant:
            wait_for(lambda: assistant.status()["source"] == "detector")
            for key, one in list(pictures.items())[:7]:
                assistant.learn(key, one.labels)
            wait_for(lambda: assistant.status()["is_training"])
            offer_for(assistant, assistant.next())
        assert (str(weights.absolute()) in commands[-1].args) == goes_on and commands[-1].poll() is not None

    weights.write_bytes(b"damaged")
    with assistant_of(pictures, dataset.names) as assistant:
        assistant.snap(next(iter(pictures)), np.zeros(4))  # which waits for the models
        assert assistant.status()["source"] == "nothing"
    assert "training begins anew" in capsys.readouterr().err


def recording(start, processes):
    def recorded(self, *arguments):
        start(self, *arguments)
        processes.append(self._process)

    return recorded


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_training_has_a_low_priority_and_ends_when_its_parent_is_killed(shapes):
    code = (
        "import sys, time, pathlib; from utils.datasets.load import load_dataset;"
        "from utils.labelling.learning import rounds; rounds.EPOCHS = 100_000; data = load_dataset(sys.argv[1]);"
        "own = rounds.Rounds(pathlib.Path('own')); own.start(data.records, data.names, ['--cfg', 'n'], 'cpu');"
        "print(own._process.pid, flush=True); time.sleep(300)"
    )
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", code, shapes], stdout=subprocess.PIPE, env=variables) as parent:
        try:
            child = int(parent.stdout.readline())
            wait_for(lambda: os.getpriority(os.PRIO_PROCESS, child) > os.getpriority(os.PRIO_PROCESS, parent.pid))
        finally:
            parent.kill()

    def has_ended():
        try:
            return ") Z" in Path(f"/proc/{child}/stat").read_text()
        except OSError:
            return True

    wait_for(has_ended, 60)


def test_suggestions_leave_out_what_is_labelled_and_put_repeats_last(pictures, dataset, offline):
    first, second, *others = list(pictures)[:6]
    own = {key: pictures[key] for key in (first, second, *others)}
    for name, key in (("of_labelled.png", first), ("twin.png", second)):
        own[name] = record([], path=Path(shutil.copy(pictures[key].path, name)))
    with assistant_of(own, dataset.names, folder=None) as assistant:
        assistant.learn(first, own[first].labels)
        order = assistant.suggest(100)
    assert len(order) == 7 and first not in order
    assert set(order[5:]) in ({"of_labelled.png", "twin.png"}, {"of_labelled.png", second})
    assert not FOLDER.exists()
