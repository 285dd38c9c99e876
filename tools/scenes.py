"""Generated scenes to pretrain on: made-up species of shaded, patterned objects, in clutter, through a poor camera.

A species has its own outline and pattern, but its colours vary, so that colour alone cannot tell them apart.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels

Plane = NDArray[np.float32]
SPRITE = 128  # pixels a side
SMALLEST, LARGEST = 0.03, 0.8  # an object's length, as a share of the scene's


@dataclass(frozen=True)
class Species:
    sprite: Plane  # (SPRITE, SPRITE, 4): cover, pattern, marks, height
    palette: Plane  # (3, 3): RGB of the body, the pattern and the marks
    max_rotation: float  # radians

    @classmethod
    def draw(cls, rng: Generator) -> "Species":
        cover = _outline(rng)
        depth = cv2.distanceTransform(cover, cv2.DIST_L2, 3)
        depth = depth / depth.max()
        marks = np.zeros_like(cover)
        for y, x in rng.permutation(np.argwhere(cover))[: rng.integers(4)].tolist():
            cv2.ellipse(marks, (x, y), rng.integers(3, 18, 2).tolist(), rng.uniform(0, 180), 0, 360, 255, -1)
        planes = [cover / 255, _pattern(rng, depth), marks / 255, np.sqrt(depth * (2 - depth))]
        sprite = cv2.GaussianBlur(np.stack(planes, 2).astype(np.float32), (0, 0), 0.8)
        return cls(np.asarray(sprite, np.float32), _colors(rng, 3), rng.choice([0.3, 0.7, math.pi]))


def draw_scene(
    rng: Generator, size: tuple[int, int], species: list[Species], debris: list[Species]
) -> tuple[Pixels, Floats, list[int]]:
    """Returns the image, (n, 4) xyxy boxes, and n indices into `species`. `debris` is painted, but has no boxes."""
    image = _backdrop(rng, size, debris)
    owners = np.full(image.shape[:2], -1, np.int16)  # the object that each pixel shows
    light = rng.normal(0, 1, 2)
    typical_length = math.exp(rng.uniform(math.log(0.06), math.log(0.4)))
    class_ids = rng.integers(len(species), size=rng.integers(1, 7))
    palettes = {
        class_id: _blend(species[class_id].palette, _colors(rng, 3), rng.uniform(0, 0.8))
        for class_id in class_ids.tolist()
    }
    count = 1 + round(rng.uniform(0.5, 2.4) / typical_length)
    lengths = np.sort(np.clip(typical_length * np.exp(rng.normal(0, 0.45, count)), SMALLEST, LARGEST))
    lengths = lengths[::-1] if rng.random() < 0.6 else rng.permutation(lengths)  # mostly, small ones lie on top
    painted: list[tuple[int, tuple[slice, slice], int]] = []  # each object's class, patch and area
    for length in lengths:
        class_id = int(rng.choice(class_ids))
        palette = _blend(palettes[class_id], _colors(rng, 3), 0.15)
        patch, cover = _paint(rng, image, species[class_id], palette, length * max(size), light, rng.uniform(0.55, 1.3))
        solid = cover > 0.5
        if solid.any():
            owners[patch][solid] = len(painted)
            painted.append((class_id, patch, solid.sum()))

    boxes, classes = [], []
    for number, (class_id, patch, area) in enumerate(painted):
        seen = owners[patch] == number
        if seen.sum() > max(0.3 * area, 8):
            x, y, width, height = cv2.boundingRect(seen.astype(np.uint8))
            left, top = patch[1].start + x, patch[0].start + y
            boxes.append([left, top, left + width, top + height])
            classes.append(class_id)
    return _photograph(rng, image), np.array(boxes, float).reshape(-1, 4), classes


def _outline(rng: Generator) -> NDArray[np.uint8]:
    """A round or angular body, with fins or limbs."""
    corners = rng.choice([64, 64, 64, 4, 6])
    angles = (np.arange(corners) + 0.5) * math.tau / corners
    waves = np.arange(2, 7)[:, None]
    ripples = rng.normal(0, rng.choice([0.05, 0.25, 0.4]), waves.shape) / waves
    radii = np.exp((ripples * np.cos(waves * angles + rng.uniform(0, math.tau, waves.shape))).sum(0))
    body = np.stack([np.cos(angles), np.sin(angles) * rng.uniform(0.25, 1)], 1) * radii[:, None]
    parts = [body]
    length, width, tip = rng.uniform(0.3, 1.1), rng.uniform(0.05, 0.3), rng.choice([0, 1, 2])
    for root in rng.permutation(body)[: rng.choice([0, 0, 1, 2, 3, 5])]:
        along = root / np.linalg.norm(root) + rng.normal(0, 0.3, 2)
        across = along[::-1] * (width, -width)
        end = root + along * length * rng.uniform(0.6, 1.2)
        parts.append(np.array([0.6 * root - across, 0.6 * root + across, end + tip * across, end - tip * across]))
    points = np.concatenate(parts)
    middle, span = (points.max(0) + points.min(0)) / 2, np.ptp(points, axis=0).max()
    cover = np.zeros((SPRITE, SPRITE), np.uint8)
    for part in parts:
        cv2.fillPoly(cover, [(((part - middle) / span * 0.92 + 0.5) * SPRITE).astype(np.int32)], 255)
    return np.ascontiguousarray(np.rot90(cover, int(rng.integers(4))))


def _pattern(rng: Generator, depth: NDArray) -> NDArray:
    """Stripes, spots, blotches, rings, two tones or a grain, in 0..1."""
    y, x = np.mgrid[-1 : 1 : SPRITE * 1j, -1 : 1 : SPRITE * 1j]
    angle, frequency = rng.uniform(0, math.pi), rng.uniform(7, 28)
    along, across = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
    noise = _noise(rng, (SPRITE, SPRITE), rng.uniform(-0.3, 0.8))[..., 0]
    fields = [
        np.sin(frequency * along + noise),
        np.sin(frequency * along) * np.sin(frequency * across) - 0.3,
        noise,
        np.sin(frequency / 3 * depth + angle),
        2 * along + 0.2 * noise,
        0.1 * noise,
    ]
    return np.clip(0.5 + fields[rng.integers(len(fields))] * rng.uniform(0.7, 3), 0, 1)


def _backdrop(rng: Generator, size: tuple[int, int], debris: list[Species]) -> Plane:
    """Regions of cloudy texture, faint debris and strokes."""
    tone = _colors(rng, 1)[0]

    def texture() -> Plane:
        tints = rng.normal(0, 0.25, (3, 3)).astype(np.float32) + np.array([1, 0, 0], np.float32)
        cloud = cv2.transform(_noise(rng, size, rng.uniform(0.1, 1.2)), tints * rng.uniform(0.01, 0.13))
        return np.asarray(cloud + _blend(tone, _colors(rng, 1)[0], rng.uniform(0, 0.7)), np.float32)

    image = texture()
    for _ in range(rng.integers(3)):
        edge = _noise(rng, size, rng.uniform(0.9, 2))[..., :1]
        image = _blend(image, texture(), np.clip((edge - rng.normal()) * rng.uniform(2, 40), 0, 1))
    light, length = rng.normal(0, 1, 2), max(size) * rng.uniform(0.05, 0.3)
    for _ in range(rng.choice([0, 5, 15, 30])):
        palette = _blend(tone, _colors(rng, 3), 0.3)
        _paint(rng, image, debris[rng.integers(len(debris))], palette, length * rng.uniform(0.4, 2), light, 0.6)
    for _ in range(rng.choice([0, 3, 12])):
        points = rng.uniform(0, size) + rng.normal(0, max(size) * rng.choice([0.01, 0.1, 0.5]), (3, 2))
        color = _blend(tone, _colors(rng, 1)[0], 0.6).tolist()
        cv2.polylines(image, [points.astype(np.int32)], False, color, int(rng.integers(1, 5)))
    return np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.4)), np.float32)


def _paint(
    rng: Generator, image: Plane, species: Species, palette: Plane, length: float, light: Floats, opacity: float
) -> tuple[tuple[slice, slice], Plane]:
    """Paint one object at random. Returns that patch of the image, and how much of each pixel it covers."""
    center = rng.uniform(0, image.shape[1::-1])
    low = np.maximum(center - 0.8 * length, 0).astype(int)
    high = np.minimum(center + 0.8 * length + 2, image.shape[1::-1]).astype(int)
    patch = slice(low[1], high[1]), slice(low[0], high[0])
    y, x = (np.mgrid[patch] - center[::-1, None, None]).astype(np.float32) / np.float32(length)
    angle = rng.uniform(-1, 1) * species.max_rotation
    stretch = rng.uniform(0.95, 1.45, 2).tolist()
    bend_u, bend_v = rng.normal(0, 0.3, 2).tolist()
    mirror = 1 if rng.random() < 0.5 else -1
    # Each pixel's place in the sprite, from -0.5 to 0.5.
    u = (x * math.cos(angle) + y * math.sin(angle)) * stretch[0] * mirror
    v = (y * math.cos(angle) - x * math.sin(angle)) * stretch[1]
    side = min(max(round(length), 4), SPRITE)  # shrunk first, or fine patterns would alias
    sprite = cv2.resize(species.sprite, (side, side), interpolation=cv2.INTER_AREA)
    places = [(position + 0.5) * side - 0.5 for position in (u + bend_u * v * v, v + bend_v * u * u)]
    cover, pattern, marks, height = cv2.split(cv2.remap(sprite, places[0], places[1], cv2.INTER_LINEAR))

    slope = sum(cv2.Sobel(height, -1, 1 - axis, axis) * float(light[axis]) for axis in (0, 1)) * (length / 200)
    shade = 1 + np.clip(slope, -0.5, 0.5) + (height - 0.7) * rng.uniform(-0.1, 0.5)
    color = _blend(_blend(palette[0], palette[1], pattern[..., None]), palette[2], marks[..., None])
    image[patch] = _blend(image[patch], color * shade[..., None], cover[..., None] * min(opacity, 1))
    return patch, np.asarray(cover, np.float32)


def _photograph(rng: Generator, image: Plane) -> Pixels:
    """Uneven light, haze, a colour cast, blur and grain."""
    lit = image * np.exp(_noise(rng, (image.shape[1], image.shape[0]), 1.5)[..., :1] * rng.uniform(0, 0.25))
    hazy = _blend(lit, _colors(rng, 1)[0], rng.uniform(0, 0.75) ** 2)
    tinted = hazy * np.exp(rng.normal(0, 0.15, 3), dtype=np.float32)
    blurred = cv2.GaussianBlur(tinted, (0, 0), rng.uniform(0.3, 0.9))
    grainy = blurred + rng.standard_normal(blurred.shape, np.float32) * rng.uniform(0, 0.015)
    return (255 * grainy.clip(0, 1)).astype(np.uint8)


def _noise(rng: Generator, size: tuple[int, int], smoothness: float) -> Plane:
    """(H, W, 3) with a standard deviation of 1. Each octave is 2^smoothness times weaker than the one before."""
    field = np.zeros((2, 2, 3), np.float32)
    octaves = max(size).bit_length() - 2
    for octave in range(octaves):
        width, height = (max(side >> (octaves - octave), 2) for side in size)
        field = np.asarray(cv2.resize(field, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)
        field += rng.standard_normal(field.shape, np.float32) * 2 ** (-smoothness * octave)
    return np.asarray(cv2.resize((field - field.mean()) / field.std(), size), np.float32)


def _colors(rng: Generator, count: int) -> Plane:
    """(count, 3) RGB in 0..1, mostly dull."""
    tints = rng.normal(0, 1, (count, 3)) * rng.choice([0.04, 0.12, 0.25], (count, 1))
    return (rng.uniform(0.08, 0.9, (count, 1)) + tints).clip(0, 1).astype(np.float32)


def _blend(first: NDArray, second: NDArray, share: float | NDArray) -> Plane:
    return first + (second - first) * share
