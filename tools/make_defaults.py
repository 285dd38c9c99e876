"""Write configs/default.yaml from the settings' declarations: python -m tools.make_defaults"""

import yaml

from utils.settings.declaring import declared
from utils.settings.schema import RuntimeSettings
from utils.settings.settings_files import DEFAULTS, SECTIONS
from utils.settings.training import Request

INTRODUCTION = """\
# Every setting and its default. Edit it as you like: a --hyp file overrides this one, and flags override both.
# Each key is also a flag: batch_size is --batch-size. Keys at the top level belong to train.py.
"""
HEADINGS = {
    "runtime": "How a trained model is run, by every command and by lookonce.load. Their sections may override these.",
    "val": "Training's validation follows conf_thres, iou_thres, max_det, max_scored and augment too.",
    "serve": "The server takes the `detect` section's values too.",
}


def defaults_yaml() -> str:
    """A setting that several commands share is listed under the first."""
    text = INTRODUCTION
    listed = set()
    for kind, section in [(Request, ""), *SECTIONS.items()]:
        indent = "  " if section else ""
        shared = [key for key, field in declared(kind).items() if field in listed]
        if section:
            text += f"\n# {HEADINGS[section]}" if section in HEADINGS else ""
            text += f"\n{section}:\n"
        if also := [key for key in shared if key not in declared(RuntimeSettings)]:
            text += f"  # These may be added here, and are as above: {', '.join(also)}\n"
        for key, field in declared(kind).items():
            if key in shared:
                continue
            if field.metadata["heading"]:
                text += f"\n# {field.metadata['heading']}\n"
            default = yaml.safe_dump([field.metadata["default"]], default_flow_style=True)[1:-2]
            text += f"{indent}{key}: {default}  # {field.metadata['meaning']}\n"
            listed.add(field)
    return text


if __name__ == "__main__":
    DEFAULTS.write_text(defaults_yaml(), "utf-8")
