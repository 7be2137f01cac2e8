"""Where and how a model runs. Nothing here is meant to change a score."""

import re

import msgspec

from shadowserve.errors import DeviceError

BATCH_ROWS = 32
CHALLENGER_GPU_MEGABYTES = 4096


class Placement(msgspec.Struct, frozen=True, omit_defaults=True):
    device: str = "auto"
    batch_rows: int = BATCH_ROWS  # the most that a heavy network is given at once
    gpu_megabytes: int | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise DeviceError(f'A device is auto, cpu, cuda or cuda:N, not "{self.device}".')

    @property
    def needs_gpu(self) -> bool:
        return self.device.startswith("cuda")


ANYWHERE, ON_CPU = Placement(), Placement("cpu")
