"""Outline the object in each box with Segment Anything (arXiv 2304.02643), so that boxes can train masks."""

import hashlib
import sys
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from utils.core.extras import require
from utils.core.files import file_digest, typed_path
from utils.core.geometry.affine import IDENTITY, scale_and_shift
from utils.core.geometry.boxes import Floats, clip_boxes
from utils.core.geometry.masks import Bitmap, Heatmap, Patch, mask_column, packed, unpacked
from utils.core.images import Pixels, read_image
from utils.core.logs import log, progress_bar
from utils.datasets.labels.records import Dataset, Record
from utils.errors import InputError, LookonceError
from utils.storage.disk_cache import load_arrays, stored_path, trim, try_to_store
from utils.storage.hub import REVISIONS
from utils.torch_utils import select_device

SAM = "facebook/sam-vit-base"
NOTE = f"Model-labelled: masks were drawn from the boxes by {SAM}. No person has checked them."
KIND = "masks"
INPUT_SIDE, LOGIT_SIDE = 1024, 256  # of SAM's padded square, and of its masks
BOXES_AT_ONCE = 16


class Outliner:
    """Each image's masks are kept in the cache folder as soon as they are made, so a stopped run goes on from there."""

    def __init__(self, dataset: Dataset, model: str, device: object) -> None:
        if model != "sam" and not typed_path(model).is_dir():
            raise InputError(f"--masks-from {model}: give sam, or a folder with the files of {SAM}.")
        if "masks" in dataset.shape_kinds:
            log("The data has masks. Those stay as they are, and only boxes with none are outlined.")
        self._dataset = dataset
        self._name = SAM if model == "sam" else str(typed_path(model))
        self._device = select_device(device)
        require("--masks-from sam", "transformers")

    def outlined(self) -> Dataset:
        """Masks that the data has stay as they are, and crowds stay boxes."""
        done = {record: self._outlined(record) for record in progress_bar(self._dataset.records, desc="Outlining")}
        trim(KIND)
        return self._dataset.with_records(done)

    def _outlined(self, record: Record) -> Record:
        labels = record.labels
        masks = labels.mask.tolist() if "mask" in labels else [None] * len(labels)
        matrices = labels.mask_matrix.copy() if "mask" in labels else np.zeros((len(labels), 2, 3))
        object_areas = labels.area.copy()
        rows = [row for row, mask in enumerate(masks) if not mask and not labels.crowd[row]]
        made = self._stored_masks(record, clip_boxes(labels.boxes_xyxy[rows], record.size)) if rows else []
        for row, mask in zip(rows, made, strict=True):
            masks[row], matrices[row], object_areas[row] = mask, IDENTITY, mask.area()
        labels = labels.with_columns(mask=mask_column(masks), mask_matrix=matrices, area=object_areas)
        return replace(record, labels=labels)

    def _stored_masks(self, record: Record, boxes_xyxy: Floats) -> list[Any]:
        path = stored_path(KIND, self._name, file_digest(record.path), hashlib.sha256(boxes_xyxy.tobytes()).hexdigest())
        if stored := load_arrays(path):
            return [unpacked(stored[str(row)]) for row in range(len(boxes_xyxy))]
        masks = self._masks(read_image(record.path), boxes_xyxy)
        try_to_store(path, {str(row): packed(mask) for row, mask in enumerate(masks)})
        return masks

    @torch.inference_mode()
    def _masks(self, image: Pixels, boxes_xyxy: Floats) -> list[Bitmap]:
        model, processor = self._sam
        inputs = processor(images=image, input_data_format="channels_last", return_tensors="pt")
        embedding = model.get_image_embeddings(inputs["pixel_values"].to(self._device))
        scales = inputs["reshaped_input_sizes"][0].numpy()[::-1] / (image.shape[1], image.shape[0])
        prompts = torch.tensor(boxes_xyxy * np.tile(scales, 2), dtype=torch.float32, device=self._device)
        logits = [
            model(image_embeddings=embedding, input_boxes=some[None], multimask_output=False).pred_masks[0, :, 0].cpu()
            for some in prompts.split(BOXES_AT_ONCE)
        ]
        to_image = scale_and_shift(INPUT_SIDE / LOGIT_SIDE / scales)
        heatmaps = (Heatmap.of_logits(own.numpy(), (0, 0)) for some in logits for own in some)
        return [_bitmap(heatmap.patch(to_image, box)) for heatmap, box in zip(heatmaps, boxes_xyxy, strict=True)]

    @cached_property
    def _sam(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, SamModel
        from transformers.utils.logging import disable_progress_bar

        if not sys.stderr.isatty():  # as for our own bars
            disable_progress_bar()
        log(f"Loading {self._name} (licence: Apache-2.0), from https://huggingface.co if it is not on this machine.")
        try:
            revision = REVISIONS.get(self._name, "main")
            model = SamModel.from_pretrained(self._name, revision=revision)
            processor = AutoImageProcessor.from_pretrained(self._name, revision=revision)
        except Exception as error:  # the hub's client raises many kinds
            raise LookonceError(
                f"{self._name} could not be loaded ({type(error).__name__}). On a machine with no network, fetch its "
                "files from https://huggingface.co, and give their folder to --masks-from."
            ) from None
        return model.to(self._device).eval(), processor


def _bitmap(patch: Patch) -> Bitmap:
    """Where SAM sees nothing, the mask is the whole box."""
    pixels = patch.pixels if patch.pixels.any() else np.ones(np.maximum(patch.pixels.shape, 1), np.bool_)
    return Bitmap.of(pixels, (patch.left, patch.top))
