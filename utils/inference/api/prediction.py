"""What `lookonce.load`'s detector and the hub model share. They differ in how they show it to users."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from utils.core.images import Pixels, scale_image
from utils.core.instances import Instances
from utils.inference.api.inputs import InputImage, is_batch
from utils.inference.predictor import PredictOptions, Predictor
from utils.tasks.task import Task

BATCH_SIZE = 16


class ImagePrediction(NamedTuple):
    """An image, and what a model has found in it."""

    image: InputImage
    instances: Instances
    task: Task
    # Of a video's frame.
    frame: int | None = None
    seconds: float | None = None

    def draw(self, names: Sequence[str] | Mapping[int, str] | None) -> Pixels:
        """An RGB copy of the image, with the detections on it. With no `names`, they have no captions."""
        return self.task.draw_detections(self.image.pixels(), self.instances, names)


def predict_images(predictor: Predictor, source: Any, options: PredictOptions) -> list[ImagePrediction]:
    """From one image, a list of them or a 4-D batch: a prediction for each, in the same order."""
    framing = options.framing
    images = [InputImage(image, framing.input_spec) for image in (source if is_batch(source) else [source])]
    found: dict[int, Instances] = {}
    for indices in predictor.batches([image.size for image in images], options, BATCH_SIZE):
        batch = [images[index] for index in indices]
        # From all the pixels: a JPEG that is decoded at a fraction of its size gives other boxes than its array.
        scaled = [scale_image(image.pixels(), image.size, framing.long_side(image.size)) for image in batch]
        found.update(zip(indices, predictor.predict(scaled, [image.size for image in batch], options), strict=True))
    return [ImagePrediction(image, found[index], predictor.task) for index, image in enumerate(images)]
