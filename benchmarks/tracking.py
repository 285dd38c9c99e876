"""detect.py's tracks on MOTChallenge sequences, beside Roboflow's C-BIoU, all scored by trackers.eval.

  pip install --no-deps trackers==2.6.1      with its dependencies, it would replace our OpenCV
  python -m benchmarks.tracking path/to/mot/*

Each sequence needs seqinfo.ini, its frames, det/det.txt and gt/gt.txt.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import detect
from utils.core.geometry.boxes import Floats
from utils.core.logs import quiet
from utils.video.frame_folders import list_videos

STRIDES = (1, 3, 6)


def true_rows(sequence: Path) -> Floats:
    rows = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    return rows[rows[:, 6] != 0]


def our_rows(sequence: Path, stride: int, look_ahead: bool) -> Floats:
    with tempfile.TemporaryDirectory() as scratch, quiet(True):
        flags: dict[str, Any] = {"project": scratch, "nosave": True, "vid_stride": stride, "look_ahead": look_ahead}
        result = detect.run(source=sequence, detections=sequence / "det" / "det.txt", save_mot=True, **flags)
        return np.loadtxt(Path(result["save_dir"], "tracks", f"{sequence.name}.txt"), delimiter=",")


def peer_rows(sequence: Path, stride: int) -> Floats:
    import supervision
    from trackers import CBIoUTracker

    (source,) = list_videos([str(sequence)], None)
    detections = np.loadtxt(sequence / "det" / "det.txt", delimiter=",")
    tracker, rows = CBIoUTracker(frame_rate=source.frame_rate / stride), []
    for number in range(1, len(source.frame_files) + 1, stride):
        own = detections[detections[:, 0] == number]
        boxes = np.concatenate([own[:, 2:4], own[:, 2:4] + own[:, 4:6]], axis=1)
        found = tracker.update(supervision.Detections(boxes, confidence=own[:, 6]))
        assert found.tracker_id is not None
        for box, track_id in zip(found.xyxy, found.tracker_id, strict=True):
            if track_id >= 0:
                rows.append([number, track_id + 1, *box[:2], *(box[2:] - box[:2]), 1, -1, -1, -1])
    return np.array(rows)


def hota(truth: Floats, tracked: Floats, stride: int = 1) -> float:
    """In percent, on the frames that the stride keeps."""
    from trackers.eval import evaluate_mot_sequence

    with tempfile.TemporaryDirectory() as scratch:
        for name, rows in (("truth", truth), ("tracked", tracked)):
            kept = rows[(rows[:, 0] - 1) % stride == 0]
            table = np.column_stack([(kept[:, 0] - 1) // stride + 1, kept[:, 1:6], np.ones((len(kept), 3))])
            np.savetxt(Path(scratch, name), table, delimiter=",", fmt=["%d", "%d", *["%.2f"] * 4, "%d", "%d", "%d"])
        metrics = evaluate_mot_sequence(Path(scratch, "truth"), Path(scratch, "tracked"), ["HOTA"]).HOTA
    assert metrics
    return float(100 * metrics.HOTA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sequences", nargs="+", type=Path)
    options = parser.parse_args()
    sequences = [folder for folder in options.sequences if folder.is_dir()]

    print(f"{'HOTA':30}" + "".join(f"{folder.name:>16}" for folder in sequences) + f"{'mean':>8}")
    for stride in STRIDES:
        tracked = {
            "C-BIoU": [peer_rows(folder, stride) for folder in sequences],
            "frame by frame": [our_rows(folder, stride, look_ahead=False) for folder in sequences],
            "looking ahead": [our_rows(folder, stride, look_ahead=True) for folder in sequences],
        }
        for title, tables in tracked.items():
            scores = [hota(true_rows(folder), rows, stride) for folder, rows in zip(sequences, tables, strict=True)]
            cells = "".join(f"{score:16.1f}" for score in scores)
            print(f"{f'{title}, stride {stride}':30}{cells}{statistics.mean(scores):8.1f}")


if __name__ == "__main__":
    main()
