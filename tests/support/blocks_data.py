"""A data set with no val split, whose files have the same bytes on every machine. tests/stored/format4 learnt it."""

import numpy as np
from helpers import write
from PIL import Image

SIDE = 64


def write_blocks(folder, numbers=range(20)):
    """Each picture has one red or blue block on a texture of its own."""
    for number in numbers:
        y, x, channel = np.indices((SIDE, SIDE, 3))
        image = ((x // 6 + 3) * (y // 6 + 5) * (number * 37 + 11) + channel) % 127
        left, top, side, class_id = number * 7 % 36, number * 13 % 36, 18 + number % 9, number % 2
        image[top : top + side, left : left + side] = [(255, 0, 0), (0, 0, 255)][class_id]
        path = write(folder / "images" / f"{number}.bmp", b"")
        Image.fromarray(image.astype(np.uint8)).save(path)
        box = np.array([left + side / 2, top + side / 2, side, side]) / SIDE
        write(folder / "labels" / f"{number}.txt", f"{class_id} {' '.join(map(str, box.tolist()))}\n")
    write(folder / "data.yaml", "train: images\nnames: [red, blue]\n")
    return folder
