"""A classifier from the timm library as a backbone. Building one never touches the network; only its weights may."""

from collections.abc import Collection
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from utils.core.extras import require
from utils.core.files import typed_path
from utils.errors import InputError, suggest
from utils.storage.hub import WEIGHTS_FILE, hub_weights

PROBE_SIZE = 128, 192  # height and width of the input that a backbone is tried on


@cache
def timm_stages(name: str, place: str) -> dict[int, int]:
    """The channels of each of the backbone's feature maps, by stride."""
    require(f"{place}: a Timm layer", "timm")
    import timm

    if not timm.is_model(name):
        nearest = suggest(name, timm.list_models())
        hint = nearest if len(nearest) < 200 else "timm.list_models() has the names."
        raise InputError(f"{place}: timm has no model '{name}'. {hint} A folder of weights is the second argument.")
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            network: Any = timm.create_model(name, features_only=True).eval()
            shapes = [tuple(features.shape[1:]) for features in network(torch.zeros(1, 3, *PROBE_SIZE))]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(f"{place}: {name} cannot be a backbone ({error}). Use a convolutional one.") from None
    stages = list(zip(network.feature_info.reduction(), network.feature_info.channels(), strict=True))
    if shapes != [(channels, PROBE_SIZE[0] // stride, PROBE_SIZE[1] // stride) for stride, channels in stages]:
        raise InputError(f"{place}: {name}'s maps are not the image's size over their strides. Use another backbone.")
    return dict(stages)


class Timm(nn.Module):
    """Gives the backbone's feature maps at these strides, by stride."""

    def __init__(self, name: str, strides: Collection[int]) -> None:
        super().__init__()
        self.name = name
        all_strides = self._create().feature_info.reduction()
        indices = {stride: index for index, stride in enumerate(all_strides) if stride in strides}
        self._strides, self._out_indices = tuple(indices), tuple(indices.values())
        self.network = self._create(out_indices=self._out_indices)  # without what follows the last stage in use
        self.mean: Tensor
        self.std: Tensor
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1))

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        return dict(zip(self._strides, self.network((images - self.mean) / self.std), strict=True))

    def load_pretrained(self, weights: str) -> dict[str, str]:
        """From 'hub' or from a folder. Returns their origin."""
        config = self.network.pretrained_cfg
        repository = config.get("hf_hub_id") or f"timm/{self.name}"
        origin = {"name": repository, "licence": config.get("license") or "see its model card"}
        if weights == "hub":
            fix = f"name its folder: [{self.name}, path/to/folder]"
            weights = str(hub_weights(repository, "ImageNet weights", origin["licence"], fix))
        file = self._from_disk(weights)
        try:
            source = self._create(pretrained=True, pretrained_cfg_overlay={"file": file}, out_indices=self._out_indices)
        except Exception as error:  # timm and safetensors raise many kinds
            reason = str(error).splitlines()[0].rstrip(":")
            raise InputError(f"{file}: does not hold the weights of {self.name} ({reason}). Check the name.") from None
        self.network.load_state_dict(source.state_dict())
        return origin

    def _create(self, **options: Any) -> Any:
        import timm

        return timm.create_model(self.name, features_only=True, **options)

    def _from_disk(self, weights: str) -> str:
        path = typed_path(weights)
        file = path if path.is_file() else path / WEIGHTS_FILE
        # timm chooses its loader by the suffix, and would unpickle a file with any other.
        if not (file.name.endswith(".safetensors") and file.is_file()):
            raise InputError(
                f"{path.absolute()}: is no folder with {self.name}'s {WEIGHTS_FILE}. Name one, or hub or none."
            )
        return str(file)
