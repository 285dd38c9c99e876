"""What the report calls each task's things."""

from typing import NamedTuple


class Words(NamedTuple):
    one: str  # a detection
    many: str
    shapes: str  # what must fit the label
    fits: str  # what a detection does to be correct
    bad_fit: str  # the kind of error
    missed: str  # an object that nothing fits, though it may have a good box
    loose: str  # the question about a label whose shape is suspect
    fit_better: str  # the advice


WORDS = {
    "boxes": Words(
        one="box",
        many="boxes",
        shapes="boxes",
        fits="overlaps its object by half or more",
        bad_fit="Bad fit",
        missed="Missed",
        loose="Loose box?",
        fit_better="Tighten the boxes",
    ),
    "masks": Words(
        one="mask",
        many="masks",
        shapes="masks",
        fits="shares half or more of the pixels that it and its label cover",
        bad_fit="Bad outline",
        missed="Not matched",
        loose="Wrong outline?",
        fit_better="Sharpen the masks",
    ),
    "oriented": Words(
        one="turned box",
        many="turned boxes",
        shapes="turned boxes",
        fits="overlaps its label's turned box by half or more",
        bad_fit="Bad angle or fit",
        missed="Not matched",
        loose="Wrong angle or size?",
        fit_better="Fit the turned boxes better",
    ),
    "keypoints": Words(
        one="detection",
        many="detections",
        shapes="points",
        fits="has its points near the label's (OKS 0.5 or more)",
        bad_fit="Points off",
        missed="Not matched",
        loose="Misplaced points?",
        fit_better="Place the points better",
    ),
}
