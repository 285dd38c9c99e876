import re
from contextlib import suppress
from dataclasses import FrozenInstanceError, fields

import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

import train
from tools.make_defaults import defaults_yaml
from utils.errors import InputError
from utils.settings.declaring import declared, flag_name
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import (
    CheckSettings,
    DetectSettings,
    ExportSettings,
    ServeSettings,
    ValSettings,
)
from utils.settings.settings_files import DEFAULTS, settings_yaml
from utils.settings.training import Request


def resolve(**flags):
    return resolve_settings(Request, {"data": "some/data", **flags})


def test_flags_beat_files_which_beat_defaults(tmp_path):
    first = write(tmp_path / "a.yaml", "mosaic: 0.1\nmixup: 0.1\nflipud: 0.1\n")
    second = write(tmp_path / "b.yaml", "mixup: 0.2\nflipud: 0.2\n")
    settings = resolve(hyp=[first, second], flipud=0.3)
    assert (settings.hsv_s, settings.mosaic, settings.mixup, settings.flipud) == (0.2, 0.1, 0.2, 0.3)
    with pytest.raises(FrozenInstanceError):
        settings.mosaic = 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_type_them(tmp_path, encoding):
    text = "adam_lr: 1e-3\r\n\r\nname: 007  # é\r\ndevice: [0, 1]\r\nepochs: 3.0\r\nprecision: FP32\r\nnoplots: Yes\r\n"
    settings = resolve(hyp=write(tmp_path / "hyp.yaml", text.encode(encoding)))
    assert settings == resolve(adam_lr=0.001, name="007", device="0,1", epochs=3, precision="fp32", noplots=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mixup: 0\nmosiac: 0.5", "hyp.yaml:2: unknown key 'mosiac'. Did you mean 'mosaic'?"),
        ("detect:\n  conf_tres: 0.5", "hyp.yaml:2: unknown key 'conf_tres'. Did you mean 'conf_thres'?"),
        ("\nmosaic: 2", "hyp.yaml:2: mosaic: expected 0 to 1, but found '2'"),
        ("mosaic: 0,5", "hyp.yaml:1: mosaic: expected a number"),
        ("mixup:", "hyp.yaml:1: mixup: expected a number such as 0.5, but found nothing"),
        ("adam_lr: nan", "expected a finite number"),
        ("epochs: 2.5", "hyp.yaml:1: epochs: expected a whole number"),
        ("time: 5", "with its unit"),
        ("mosaic: 0\nmosaic: 1", "hyp.yaml:2: 'mosaic' is already set at"),
        ("mosaic:0.5", "with a space after the colon"),
        ("a:\n\tb: 1", "hyp.yaml:2: invalid YAML"),
        ("name: !!python/object/apply:os.getcwd []", "hyp.yaml:1: the tag"),
        ("a: &a [*a]", "an alias contains itself"),
        ("format: 99", "newer Lookonce"),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)), "expands to over"),
    ],
)
def test_a_bad_file_names_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve(hyp=write(tmp_path / "hyp.yaml", text))


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("5m", 300), ("2H", 7200), ("1h30m", 5400), ("1.5 min", 90)]
)
def test_durations(text, seconds):
    assert resolve(time=text).time.seconds == seconds


def test_a_copy_of_the_defaults_and_a_saved_run_both_load(tmp_path):
    assert resolve(hyp=DEFAULTS) == resolve()
    settings = resolve(imgsz="auto", tile=True, name="no", time="5m", device="0", adam_lr=1e-5, project="null")
    assert resolve_settings(Request, {"hyp": write(tmp_path / "opt.yaml", settings_yaml(settings))}) == settings


@pytest.mark.parametrize("kind", [Request, ValSettings, DetectSettings, ServeSettings, CheckSettings, ExportSettings])
def test_every_setting_is_in_the_help_with_its_meaning(kind):
    assert set(declared(kind)) == {field.name for field in fields(kind)} - {"val"}  # which is a section
    help_text = "".join(Parser(kind, "").format_help().split())
    for key, field in declared(kind).items():
        assert flag_name(key) in help_text
        assert "".join(field.metadata["meaning"].split()) in help_text


def test_the_file_of_defaults_is_what_the_settings_declare():
    assert DEFAULTS.read_text("utf-8") == defaults_yaml(), "run: python -m tools.make_defaults"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epohcs", "3"], "unknown flag --epohcs. Did you mean '--epochs'?"),
        (["--batch", "0"], "--batch-size: expected"),
        (["--img", "big"], "--imgsz: expected a whole number, but found 'big'"),
        (["--hyp", "~slip.yaml"], "~slip.yaml: cannot be read"),
        (["--resume", "x" * 5000], "opt.yaml"),
        (["--hyp", "absent.yaml"], "absent.yaml: cannot be read"),
    ],
)
def test_a_bad_flag_gets_one_line(flags, message, capsys):
    assert train.main(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@given(st.text("mosaic:[]{}&*!-,.e01 \n\t'\"#?|", max_size=30) | st.binary(max_size=20))
def test_any_file_gives_settings_or_our_error(tmp_path_factory, content):
    with suppress(InputError):
        mosaic = resolve(hyp=write(tmp_path_factory.getbasetemp() / "fuzz.yaml", content)).mosaic
        assert mosaic is None or 0 <= mosaic <= 1
