"""A still frame skips the model, and nothing that the model could see is lost by that."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from moving import box_at, found

from utils.core.tiling import Framing
from utils.video.frames import Frame, FrameQueue
from utils.video.pipeline.stillness import Stillness
from utils.video.sources import Source

CAMERA = Source("stream", "rtsp://127.0.0.1/a", "a", "a")
GROUND = cv2.resize(np.random.default_rng(0).integers(60, 160, (6, 8, 3), dtype=np.uint8), (320, 240))
NOISES = np.random.default_rng(1).normal(0, 4, (3, *GROUND.shape)).round().astype(np.int16)


def frame_of(image, number=0, source=CAMERA, framing=Framing(320)):  # noqa: B008 - it is a tuple
    noisy = (image + NOISES[number % 3][: len(image)]).clip(0, 255).astype(np.uint8)
    return Frame(source, framing, noisy.shape[1::-1], lambda: noisy, number + 1, number / 10, live=True)


def with_square(x, side, change):
    image = GROUND.astype(np.int16)
    image[101 : 101 + side, x : x + side] += change
    return image


def looked_at(images, model=lambda _number: found([])):
    """The frames, of 10 a second, that go to the model."""
    stillness, numbers = Stillness(np.array([0.25])), []
    for number, image in enumerate(images):
        frame = frame_of(image, number)
        if stillness.kept_for(frame) is None:
            stillness.remember(frame, model(number))
            numbers.append(number)
    return numbers


def test_noise_is_skipped_but_for_a_look_each_second_and_what_stands_still_is_kept():
    assert looked_at([GROUND] * 25) == [0, 1, 11, 21]
    stillness, parked = Stillness(np.array([0.25])), found([box_at(50, 60)])
    for number in range(2):
        stillness.remember(frame_of(GROUND, number), parked)
    assert stillness.kept_for(frame_of(GROUND, 2)) is parked
    assert stillness.kept_for(frame_of(GROUND[:120], 2)) is None


@pytest.mark.parametrize("change", [(45, 45, 45), (45, -23, 0)], ids=["brighter", "as bright, in another colour"])
@pytest.mark.parametrize("x", range(100, 104))
def test_an_object_of_four_pixels_is_seen_at_once(x, change):
    assert 5 in looked_at([GROUND] * 5 + [with_square(x, 4, change)])


def test_a_slow_mover_is_never_three_pixels_from_where_the_model_saw_it():
    places = [100 + number // 2 for number in range(30)]
    numbers = looked_at([with_square(x, 30, 20) for x in places])
    assert np.diff([places[number] for number in numbers]).max() < 3 and len(numbers) < 20


def test_light_that_changes_a_little_in_each_frame_adds_up():
    assert np.diff(looked_at([GROUND + np.int16(2 * number) for number in range(30)])).max() <= 5


def test_a_false_box_is_not_repeated_and_a_faint_mover_gets_every_frame():
    def once(number):
        return found([box_at(50, 60)] * (number == 11))

    def moving(number):
        return found([box_at(50 + 8 * max(number - 5, 0), 60)])

    assert looked_at([GROUND] * 20, once) == [0, 1, 11, 12, 13]
    assert looked_at([GROUND] * 20, moving) == [0, 1, *range(11, 20)]


@pytest.mark.parametrize(("keeps_backlog", "batches"), [(False, [[1, 3]]), (True, [[1, 1], [2], [3]])])
def test_a_batch_has_one_frame_of_each_source_and_only_counting_keeps_a_burst(keeps_backlog, batches):
    other = Source("stream", "rtsp://127.0.0.1/b", "b", "b")
    with closing(FrameQueue(keeps_backlog)) as queue:
        for source, number in ((CAMERA, 0), (other, 0), (CAMERA, 1), (CAMERA, 2)):
            queue.put(frame_of(GROUND, number, source))
        assert [[frame.number for frame in batch] for batch in iter(lambda: queue.get(0), None)] == batches
