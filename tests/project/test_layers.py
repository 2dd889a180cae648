import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A folder may use itself and those of a lower level. The recorder and diff meet only in the trace format.
LEVELS = [
    "core",
    "kernel trace/format",
    "backend",
    "tensor machine",
    "print kernel_log timing io",
    "trace diff",
    "replay report",
    "check",
    "cli",
]
LEVEL_OF = {layer: level for level, layers in enumerate(LEVELS) for layer in layers.split()}
PUBLIC_HEADERS = {
    "core": "codec dims dtype dtype_of error narrow_float scalar stream view",
    "kernel": "check kernel kernel_log",
    # The backend fills in the first's structs and reads the second's.
    "backend": "devices dequantize",
    "tensor": "buffer compare convert fill summarize",
    "machine": "machine topology work",
    "print": "print",
    "timing": "benchmark profile",
    "io": "load save",
    "trace": "trace",
    "diff": "diff",
    "replay": "replay replay_weights",
    "check": "check_kernel check_subject",
    "cli": "kernelscope testing",
}


def layer_of(path):
    """For a path as an #include writes it."""
    parts = Path(path).parts
    if parts[0] != "kernelscope":
        return next((layer for layer in ("/".join(parts[:2]), parts[0]) if layer in LEVEL_OF), None)
    if parts[1] == "detail":
        return "core"
    if len(parts) > 2:
        return "kernel"
    layers = [layer for layer, names in PUBLIC_HEADERS.items() if Path(path).stem in names.split()]
    assert layers, f"{path} belongs to no layer: add it to PUBLIC_HEADERS"
    return layers[0]


def includes():
    for folder in ("include", "src"):
        for path in sorted((ROOT / folder).rglob("*.[ch]*")):
            for included in re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.M):
                yield str(path.relative_to(ROOT / folder)), included


def test_each_layer_uses_only_those_below_it():
    checked = [(user, used) for user, used in includes() if layer_of(used) not in (None, layer_of(user))]
    assert len(checked) > 100
    assert [(user, used) for user, used in checked if LEVEL_OF[layer_of(used)] >= LEVEL_OF[layer_of(user)]] == []


def test_vendor_headers_stay_in_the_gpu_backend_and_the_kernel_layer():
    users = {user for user, used in includes() if re.match(r"cuda|hip/|nvtx|backend/gpu/", used)}
    assert users
    assert [user for user in users if not user.startswith(("backend/gpu/", "kernelscope/kernel"))] == []


def test_public_headers_need_only_the_standard_library():
    used = {used for user, used in includes() if re.fullmatch(r"kernelscope/(detail/)?\w+\.hpp", user)}
    assert [name for name in used if "/" in name and not name.startswith("kernelscope/")] == []


def test_no_two_types_share_a_name():
    """The linker would silently give both the same destructor."""
    files_of = defaultdict(set)
    for path in (path for folder in ("include", "src", "cli") for path in (ROOT / folder).rglob("*.[ch]*")):
        scope = []
        for line in path.read_text().splitlines():
            if opened := re.match(r"namespace ([\w:]*) ?\{", line):
                scope.append(opened[1] or str(path))
            elif line.startswith("}  // namespace"):
                scope.pop()
            elif defined := re.match(r"(?:struct|class|enum class) (?:\[\[\w+\]\] )?(\w+) (?:: .*)?\{", line):
                files_of["::".join([*scope, defined[1]])].add(path)
    assert len(files_of) > 100
    assert {name: files for name, files in files_of.items() if len(files) > 1} == {}
