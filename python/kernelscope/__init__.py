"""Names the first tensor where a run goes wrong, and says how.

Importing this package imports no array library, starts no thread and does not touch the GPU.
"""

from . import _core, testing
from ._benchmark import Timing, benchmark
from ._core import Error
from ._devices import Device, Devices, devices
from ._diff import Fault, Note, Pair, Report, Sensitivity, diff
from ._load import Tensors, load
from ._measure import Comparison, Element, Explanation, Summary, compare, explain, show, summarize
from ._onnx import trace_onnx
from ._paths import cmake_dir, include_dir, library_dir
from ._replay import replay
from ._trace import record, trace, trace_step

__version__: str = _core.version

__all__ = [
    "Comparison",
    "Device",
    "Devices",
    "Element",
    "Error",
    "Explanation",
    "Fault",
    "Note",
    "Pair",
    "Report",
    "Sensitivity",
    "Summary",
    "Tensors",
    "Timing",
    "benchmark",
    "cmake_dir",
    "compare",
    "devices",
    "diff",
    "explain",
    "include_dir",
    "library_dir",
    "load",
    "record",
    "replay",
    "show",
    "summarize",
    "testing",
    "trace",
    "trace_onnx",
    "trace_step",
]
