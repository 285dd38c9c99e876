"""Score a model in training as val.py would."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from models.detector import DetectionModel
from utils.core.logs import progress_bar, quiet
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Record
from utils.devices.ranks import Ranks
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.predictor import PredictOptions, Predictor
from utils.inference.second_look import SecondLook
from utils.metrics.evaluate import as_in_detect, predict_each, validation_nms
from utils.metrics.matching import match
from utils.metrics.validation_result import ValidationResult
from utils.settings.schema import Scoring
from utils.training.loader.feature_cache import FeatureCache


@dataclass(frozen=True)
class Validator:
    model: DetectionModel
    device: torch.device
    cache: ImageCache
    scoring: Scoring
    batch_size: int  # of one rank
    ranks: Ranks  # they share the images, so all must call `score` together
    classes: tuple[int, ...] = ()  # those that are scored; empty for all
    features: FeatureCache | None = None

    def alone(self) -> "Validator":
        """One that needs no other rank."""
        return replace(self, ranks=Ranks())

    def count_inputs(self, records: Sequence[Record]) -> int:
        """How many the network gets: one for each image, or several with tiles."""
        return sum(self.cache.framing.passes(record.size) for record in records)

    def looked_at(
        self, result: ValidationResult, looks: Sequence[SecondLook], images: ImageCache
    ) -> list[ValidationResult]:
        """The same images after each of these second looks, which share a network. `images` has them in more detail."""
        nms = replace(validation_nms(self.scoring), classes=self.classes)
        each_nms, records = [nms, as_in_detect(nms)], result.records
        rows = zip(images.get_many(records), records, result.found, result.detected or (), strict=False)
        by_image = []
        for image, record, *each in rows:
            fields = looks[0].fields(image, record.size, each)
            by_image.append([look.applied(fields, record.size, each, each_nms) for look in looks])
        results = []
        for of_look in zip(*by_image, strict=True):
            found, detected = zip(*of_look, strict=True)
            matches = [match(*pair, result.max_scored, result.task) for pair in zip(found, records, strict=True)]
            results.append(replace(result, found=found, detected=detected, matches=matches))
        return results

    def score(self, records: Sequence[Record], seconds: float = math.inf) -> ValidationResult:
        """As many of the first records as fit in that time, and one batch at least."""
        began, ranks, scoring = time.monotonic(), self.ranks, self.scoring
        backend = TorchBackend.of(self.model, self.cache.framing.imgsz, self.device)
        if self.features is not None:
            backend.cached_tokens = self.features.of_input
        predictor = Predictor(backend, backend.card, Path())
        nms = replace(validation_nms(scoring), classes=self.classes)
        options = PredictOptions(self.cache.framing, nms, augment=scoring.augment)

        chunk = len(records)  # images between two looks at the clock
        if seconds < math.inf:
            chunk = ranks.count * max(self.batch_size * len(records) // self.count_inputs(records), 1)
        scored = []
        for first in progress_bar(range(0, len(records), chunk), desc="Scoring", delay=1):
            part = records[first : first + chunk]
            own = part[ranks.rank :: ranks.count]
            with quiet(chunk < len(records)):  # it has a progress bar of its own
                kept = predict_each(predictor, own, options, [nms, as_in_detect(nms)], self.cache, self.batch_size)
            by_rank = ranks.gather(
                [
                    (found, detected, match(found, record, scoring.max_scored, predictor.task))
                    for (found, detected), record in zip(kept, own, strict=True)
                ]
            )
            scored += [by_rank[index % ranks.count][index // ranks.count] for index in range(len(part))]
            (spent,) = ranks.highest(time.monotonic() - began)
            if spent * (len(scored) + chunk) / len(scored) > seconds:
                break
        all_found, all_detected, matches = zip(*scored, strict=True)
        return ValidationResult(
            self.model.names,
            records[: len(scored)],
            all_found,
            matches,
            predictor.task,
            scoring.max_scored,
            nms.max_det,
            all_detected,
        )
