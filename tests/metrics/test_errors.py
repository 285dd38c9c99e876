"""Kinds of error, their costs, intervals, thresholds and suspects, against cases worked by hand."""

import csv
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import record
from hypothesis import given
from hypothesis import strategies as st
from planted_faults import planted_in_top

from utils.core.images import read_image, write_image
from utils.core.instances import Instances
from utils.datasets.load import load_dataset
from utils.datasets.shapes import write_shapes
from utils.inference.loading import load_predictor
from utils.metrics.average_precision import summarize
from utils.metrics.bootstrap import map_interval, weighted_map
from utils.metrics.error_kinds import HIT, KINDS
from utils.metrics.evaluate import validation_result
from utils.metrics.scoring import score
from utils.metrics.validation_result import compare, difference
from utils.reporting.error_table import errors_csv
from utils.reporting.figures import write_val_figures
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings
from utils.tasks.task import Task

NAMES = ("cat", "dog")


def box(slot, shift=0, side=50):
    return [100 * slot + shift, 0, 100 * slot + shift + side, side]


def detections(*rows):
    """Each is a box, a confidence and a class."""
    boxes, conf, cls = zip(*rows, strict=True) if rows else ((), (), ())
    return Instances(np.array(boxes, float).reshape(-1, 4), np.array(cls, np.int64), confidence=np.array(conf, float))


def random_validation(seed, noise=6, images=8):
    rng = np.random.default_rng(seed)
    records, found = [], []
    for number in range(images):
        corners = rng.uniform(0, 150, (rng.integers(1, 6), 2))
        truth, classes = np.hstack([corners, corners + 40]), rng.integers(2, size=len(corners))
        crowd = (rng.random(len(truth)) < 0.15) & (number > 0)
        records.append(record(truth, classes, crowd, image_id=number))
        picks = rng.integers(len(truth), size=rng.integers(9))
        boxes = truth[picks] + np.tile(rng.normal(0, noise, (len(picks), 2)), 2)
        found.append(
            Instances(
                boxes, confidence=rng.random(len(picks)), classes=(classes[picks] + (rng.random(len(picks)) < 0.2)) % 2
            )
        )
    return validation_result(NAMES, records, found)


@pytest.fixture
def every_kind():
    """Cats in slots 0 to 3 and a dog in 4. Shifted by 25, a box has IoU 1/3."""
    truth = record([box(slot) for slot in range(5)], [0, 0, 0, 0, 1])
    found = detections(
        (box(5), 0.95, 0),  # background
        (box(0), 0.9, 0),  # hit
        (box(1), 0.8, 1),  # class
        (box(2, 25), 0.7, 0),  # location
        (box(0, 25), 0.6, 1),  # both
        (box(0, 2), 0.55, 0),  # duplicate
        (box(4), 0.5, 1),  # hit
    )
    return validation_result(NAMES, [truth], [found])


def test_each_kind_its_row_and_its_cell(every_kind):
    kinds = [KINDS[kind] for kind in every_kind.image_errors[0].kind]
    assert kinds == ["background", "hit", "class", "location", "both", "duplicate", "hit"]
    rows = list(csv.DictReader(errors_csv(every_kind).decode().splitlines()))
    assert [(row["kind"], row["predicted"], row["labelled"], row["x1"]) for row in rows] == [
        ("background", "cat", "", "500.0"),
        ("class", "dog", "cat", "100.0"),
        ("location", "cat", "cat", "225.0"),
        ("both", "dog", "cat", "25.0"),
        ("duplicate", "cat", "cat", "2.0"),
        ("missed", "", "cat", "200.0"),
        ("missed", "", "cat", "300.0"),
    ]
    assert every_kind.confusion_matrix(10)[1].tolist() == [[1, 0, 3], [1, 1, 1], [2, 0, 0]]
    assert every_kind.confusion_matrix(1)[0] == ["cat", "(others)", "(none)"]


def test_what_each_kind_costs(every_kind):
    # Of 101 recall points, 26 lie within a quarter, 34 within a third and 51 within a half.
    cat, dog = 26 / 101 / 2, 1 / 3
    fixed = {
        "class": (51 / 101 * 2 / 3, 1 / 2),
        "location": (51 / 101 * 2 / 3, dog),
        "both": (cat, 1 / 2),
        "duplicate": (cat, dog),
        "background": (26 / 101, dog),
        "missed": (34 / 101 / 2, dog),
    }
    assert every_kind.error_costs == pytest.approx({kind: (sum(pair) - cat - dog) / 2 for kind, pair in fixed.items()})


@given(st.integers(0, 10**6))
def test_hits_are_cocos_and_the_table_agrees_with_the_matrix(seed):
    validation = random_validation(seed)
    for image, matches in zip(validation.image_errors, validation.matches, strict=True):
        outcome = matches.outcome[:, 0, 0]
        assert sorted(image.found.confidence[image.kind == HIT]) == sorted(matches.confidence[outcome == 1])
        assert len(image.found) == (outcome != 0).sum()
    kinds = Counter(row["kind"] for row in csv.DictReader(errors_csv(validation).decode().splitlines()))
    matrix = validation.confusion_matrix(10)[1]
    assert kinds["class"] >= matrix[0, 1] + matrix[1, 0] and kinds["missed"] == matrix[2].sum()
    assert matrix[:, :2].sum(axis=0).tolist() == validation.label_counts.tolist()
    assert (
        kinds.total()
        == matrix.sum() - matrix.trace()
        == sum(image.error_count(validation.threshold) for image in validation.image_errors)
    )


@given(st.integers(0, 10**6))
def test_a_bootstrap_draw_scores_as_its_images_repeated_would(seed):
    validation = random_validation(seed)
    counts = np.random.default_rng(seed).multinomial(8, [1 / 8] * 8) + np.eye(8, dtype=int)[0]
    repeated = [image for image, count in zip(validation.matches, counts, strict=True) for _ in range(count)]
    (found,) = weighted_map(validation.matches, counts[None].astype(np.float32))
    assert found == pytest.approx(summarize(repeated, NAMES)["map50_95"], abs=0.004)


def test_a_comparison_is_paired():
    first = random_validation(1, images=20)
    low, high = map_interval(first.matches)
    assert low < first.metrics["map50_95"] < high
    assert compare(first, first)["verdict"] == "no clear difference"
    # Each image gains a little: far less than either model's own interval, but in every draw.
    closer = validation_result(NAMES, first.records, random_validation(1, noise=4.5, images=20).found)
    result = compare(first, closer)
    assert (result["verdict"], compare(closer, first)["verdict"]) == ("better", "worse")
    assert map_interval(closer.matches)[0] < high


def noisy_models(rng, images, noises, powers=(1, 1)):
    """On labels of a common class and three rare ones. A power changes the confidences, but not their order."""
    boxes = np.array([box(slot) for slot in range(4)], float)
    records = [record(boxes, [rng.choice(4, p=[0.7, 0.15, 0.1, 0.05])] * 4) for _ in range(images)]

    def found(truth, noise, power):
        moved = boxes + rng.normal(0, noise * rng.uniform(0.5, 1.5), (4, 4))
        return Instances(moved, truth.labels.classes, confidence=rng.random(4) ** power)

    return [
        validation_result("abcd", records, [found(truth, noise, power) for truth in records])
        for noise, power in zip(noises, powers, strict=True)
    ]


@pytest.mark.parametrize(("images", "powers"), [(8, (1, 1)), (20, (1, 3))])
def test_of_two_equally_good_models_one_is_called_better_in_about_5_of_100_trials(images, powers):
    rng = np.random.default_rng(0)
    verdicts = Counter(difference(*noisy_models(rng, images, (4, 4), powers))["verdict"] for _ in range(200))
    assert verdicts["better"] + verdicts["worse"] <= 14


def test_the_best_of_five_equally_good_models_is_seldom_called_better_than_the_worst():
    rng, verdicts = np.random.default_rng(0), Counter()
    for _ in range(60):
        worst, *_, best = sorted(noisy_models(rng, 20, [4] * 5, [1] * 5), key=lambda one: one.metrics["map50_95"])
        verdicts[difference(worst, best, model_count=5)["verdict"]] += 1
    assert verdicts["better"] <= 4


def test_a_better_model_is_mostly_called_so_whatever_its_confidences():
    rng = np.random.default_rng(0)
    verdicts = Counter(difference(*noisy_models(rng, 20, (4, 2.5), (1, 3)))["verdict"] for _ in range(20))
    assert verdicts["better"] >= 14


def test_planted_faults_lead_the_suspects(tmp_path):
    dataset = load_dataset(str(write_shapes(tmp_path, {"val": 300})[-1]))
    settings = resolve_settings(ValSettings, {"conf_thres": 0.05})
    scored = score(load_predictor((), settings), dataset, dataset.records, settings)
    found, planted = planted_in_top(scored.validation, seed=0)
    assert planted > 50 and found >= 35


def test_a_label_on_nothing_is_suspect_only_for_a_model_that_sees_the_rest():
    truth = record([box(slot) for slot in range(5)])
    found = detections(*((box(slot), 0.9, 0) for slot in range(5)))
    suspects = validation_result(NAMES, [truth] * 9, [found] * 8 + [found[1:]]).suspects
    assert [(suspect.fault, suspect.label) for suspect in suspects] == [("empty", 0)]
    assert validation_result(NAMES, [truth] * 9, [found[:2]] * 9).suspects == []


def test_a_missed_label_is_judged_against_labels_of_its_size():
    truth = record([(0, 0, 40, 40), (50, 50, 54, 54)])
    large, both = (
        detections(((0, 0, 40, 40), 0.9, 0)),
        detections(*((xyxy, 0.9, 0) for xyxy in truth.labels.boxes_xyxy)),
    )
    found = [both[1:]] + [large] * 30 + [both] * 69
    suspects = validation_result(NAMES, [truth] * 100, found).suspects
    assert [(suspect.fault, suspect.label) for suspect in suspects] == [("empty", 0)]


@pytest.mark.parametrize(
    ("other_box", "fault"), [((10, 10, 35, 35), "loose"), ((20, 0, 60, 40), "unlabelled")], ids=["inside", "beside"]
)
def test_a_surer_box_inside_a_label_that_the_model_has_learnt_makes_it_loose(other_box, fault):
    label = (0, 0, 40, 40)
    found = detections((other_box, 0.6, 0), (label, 0.4, 0))
    suspects = validation_result(NAMES, [record([label])], [found]).suspects
    assert [suspect.fault for suspect in suspects] == [fault]


def test_a_model_that_finds_nothing_is_analysed_too(every_kind):
    validation = validation_result(NAMES, every_kind.records, [detections()])
    assert (map_interval(validation.matches), validation.suspects, validation.confusion_pairs.tolist()) == (
        (0, 0),
        [],
        [[2, 0]] * 4 + [[2, 1]],
    )


class TagTask(Task):
    """A task with a column of its own: two objects overlap fully if their tags are equal, wherever their boxes lie."""

    def similarity(self, found, labels):
        return (found.tag[:, None] == labels.tag).astype(float)

    def draw(self, image, instances, captions, thickness):
        return np.full_like(image, instances.tag.sum())


def test_overlaps_and_drawing_are_the_tasks(tmp_path):
    write_image(tmp_path / "a.png", np.zeros((640, 640, 3), np.uint8))
    truth = record([box(0), box(1), box(2)], crowd=[False, False, True], path=tmp_path / "a.png")
    truth = replace(truth, labels=truth.labels.with_columns(tag=np.array([10, 20, 70])))
    # By their boxes: the background three times, and a hit. By their tags: a crowd, two hits, and the background.
    found = detections((box(4), 0.95, 0), (box(5), 0.9, 0), (box(0), 0.8, 0), (box(6), 0.2, 0))
    found = found.with_columns(tag=np.array([70, 20, 10, 99]))
    validation = validation_result(NAMES, [truth], [found], task=TagTask())
    (image,) = validation.image_errors
    assert ([KINDS[kind] for kind in image.kind], image.label_index.tolist()) == (
        ["hit", "hit", "background"],
        [1, 0, -1],
    )
    assert validation.metrics["map50_95"] == 1
    assert validation_result(NAMES, [truth], [found]).metrics["map50_95"] < 0.2

    write_val_figures(tmp_path, validation)
    for name in ("val_batch0_labels.jpg", "val_batch0_pred.jpg"):
        assert np.median(read_image(tmp_path / name)) == pytest.approx(10 + 20, abs=2)
