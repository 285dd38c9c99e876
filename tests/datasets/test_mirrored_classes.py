"""A flip never gives an object the wrong class."""

import pytest

from utils.datasets.labels.mirrored_names import safe_flips


@pytest.mark.parametrize(
    "pair",
    [
        "left_hand=right_hand",
        "Turn Left=turn right",
        "LEye=REye",
        "lefthand=righthand",
        "clockwise=counter-clockwise",
        "wheel_FL=wheel_FR",
        "mano izquierda=mano derecha",
        "左手=右手",
    ],
)
def test_sides_swap(pair):
    flips = safe_flips(["car", *pair.split("=")], 0.5, 0, ())
    assert flips[:3] == (0.5, 0, (pair,))
    assert pair in flips.note


@pytest.mark.parametrize(
    "names",
    [
        "b,d,p,q,J,L,S,Z",
        "b,d",
        "plate,0,1,2,3,4,5,6,7,8,9",
        "two,five",
        "digit_2,digit_5",
        "speed limit 20,speed limit 30,speed limit 50,speed limit 80,stop",
        "Б,Г,Д,Ж",
        "(,)",
        "L,R",
        "keep right,stop",
        "left_hand,right_hand,left_foot",
    ],
)
def test_classes_with_no_mirror_image_are_not_flipped(names):
    flips = safe_flips(names.split(","), 0.5, 0.5, ())
    assert flips[:3] == (0, 0, ())
    assert "not mirrored" in flips.note


@pytest.mark.parametrize(
    "names",
    ["cat,dog", "0,1", "A,B,C", "upright piano,bright spot,leftovers,usb port", "人,车,猫,狗", "class_2,class_5"],
)
def test_other_classes_are_flipped(names):
    assert safe_flips(names.split(","), 0.5, 0.5, ()) == (0.5, 0.5, (), "")


def test_up_and_down_stop_only_the_vertical_flip():
    assert safe_flips(["thumbs_up", "thumbs_down"], 0.5, 0.5, ())[:3] == (0.5, 0, ())
    assert safe_flips(["upright", "inverted"], 0.5, 0.5, ())[:3] == (0.5, 0, ())
    assert safe_flips(["arrow_left", "arrow_right"], 0.5, 0.5, ())[:3] == (0.5, 0, ("arrow_left=arrow_right",))


def test_the_users_pairs_decide():
    pairs = ("b=d", "right whale=right whale")
    assert safe_flips(["b", "d", "right whale"], 0.5, 0.5, pairs) == (0.5, 0.5, pairs, "")
