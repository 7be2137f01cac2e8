"""Opens a graph on the device that was asked for, and says where it runs.

Asked for CUDA where there is none, ONNX Runtime runs on the CPU with only a warning. So everything is checked here.
"""

import contextlib
import ctypes
import io
import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime

from shadowserve.errors import DeviceError, ModelError
from shadowserve.extras import install_command
from shadowserve.models.front_end import Site
from shadowserve.models.media import Precision
from shadowserve.placement import Placement

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_FATAL_ONLY = 4
_GPU_TROUBLE = re.compile(r"alloc|out of memory|CUDA|CUBLAS|CUDNN|CUFFT", re.IGNORECASE)


@dataclass(frozen=True)
class Opened:
    session: Any
    site: Site


@cache
def _check_installation() -> None:
    def is_installed(name: str) -> bool:
        return any(metadata.distributions(name=name))

    if is_installed("onnxruntime") and is_installed("onnxruntime-gpu"):
        raise DeviceError(
            "onnxruntime and onnxruntime-gpu are both installed. They share one folder and break each other: "
            "uninstall both, then install onnxruntime-gpu again."
        )


@cache
def _lack(index: int) -> str | None:
    """What is missing for a GPU to be used, as far as that shows before a graph is loaded."""
    if _CUDA not in onnxruntime.get_available_providers():
        return "this ONNX Runtime has no CUDA support, which onnxruntime-gpu has on Linux x86-64"
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver (libcuda.so.1 was not found)"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"the NVIDIA driver finds no GPU that it can use (CUDA error {status})"
    if index >= count.value:
        return f"there is no GPU number {index}: {count.value} can be seen, counting from 0"
    with contextlib.redirect_stdout(io.StringIO()):  # it prints what it cannot find
        onnxruntime.preload_dlls()
    for library in (f"libcublasLt.so.{onnxruntime.cuda_version.partition('.')[0]}", "libcudnn.so.9"):
        try:
            ctypes.CDLL(library)
        except OSError:
            return f"the CUDA library {library} was not found; in a clone of Shadowserve, run: {install_command('gpu')}"
    return None


def _threads() -> int:
    """The cores that this process may use, within a container's quota, shared among the gateway's workers."""
    import joblib

    return max(int(joblib.cpu_count()) // int(os.environ.get("SHADOWSERVE_WORKERS") or 1), 1)


def _session(content: bytes, provider: Any, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Threads that went on spinning between runs would slow the gateway.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=[provider], enable_fallback=0)


def save_as_run_on_cpu(content: bytes, path: Path) -> None:
    """Write a graph as ONNX Runtime rewrites it for the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _nodes(session: Any) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        place = "GPU" if part.ep_name == _CUDA else "CPU"
        counts.setdefault(place, Counter()).update(node.op_type for node in part.get_nodes())
    return {place: dict(operators.most_common()) for place, operators in counts.items()}


def _on_gpu(content: bytes, placement: Placement, precision: Precision) -> Opened | str:
    """Or else why not."""
    index = int(placement.device.partition(":")[2] or 0)
    if lack := _lack(index):
        return lack
    # An exhaustive search for convolutions would be repeated for each new size of batch.
    settings: dict[str, object] = {"device_id": index, "cudnn_conv_algo_search": "HEURISTIC"}
    settings["use_tf32"] = int(precision != "fp32")
    if placement.gpu_megabytes is not None:
        settings |= {"gpu_mem_limit": placement.gpu_megabytes << 20, "arena_extend_strategy": "kSameAsRequested"}
        settings["cudnn_conv_use_max_workspace"] = 0
    try:
        session = _session(content, (_CUDA, settings), 1)
    except Exception as error:  # its exceptions share no narrower base
        return f"ONNX Runtime cannot load it there{_limit(placement)}: {' '.join(str(error).split())[-300:]}"
    if _CUDA not in session.get_providers():
        return f"ONNX Runtime could not start CUDA {onnxruntime.cuda_version}; the driver may be too old for it"
    if "GPU" not in (nodes := _nodes(session)):
        return "none of its operators runs on a GPU; only neural networks do"
    reason = "as asked" if placement.needs_gpu else "chosen because it is a heavy network and there is a GPU"
    return Opened(session, Site(f"cuda:{index}", reason, nodes))


def open_graph(content: bytes, placement: Placement, precision: Precision, is_heavy: bool) -> Opened:
    _check_installation()
    reason = "as asked" if placement.device == "cpu" else "chosen because a model this small gains little from a GPU"
    if placement.needs_gpu or (placement.device == "auto" and is_heavy):
        if isinstance(outcome := _on_gpu(content, placement, precision), Opened):
            return outcome
        if placement.needs_gpu:
            raise DeviceError(f"it cannot run on {placement.device}, because {outcome}. Or set the device to auto.")
        reason = f"chosen because {outcome}"
    try:
        # A light model's rows are spread over threads outside.
        session = _session(content, _CPU, _threads() if is_heavy else 1)
    except Exception as error:
        raise ModelError(f"ONNX Runtime cannot load it: {error}") from None
    return Opened(session, Site("cpu", reason, _nodes(session)))


def _limit(placement: Placement) -> str:
    return "" if placement.gpu_megabytes is None else f" (gpu_megabytes is {placement.gpu_megabytes})"


def blame_device(error: Exception, site: Site, placement: Placement) -> None:
    """Raises DeviceError if a run failed because of the GPU, since the row may well be sound."""
    if site.on_gpu and _GPU_TROUBLE.search(str(error)):
        raise DeviceError(f"{site.device} failed or ran out of memory{_limit(placement)}.") from None
