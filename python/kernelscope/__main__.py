"""Hands over to the command line that the package ships."""

import os
import signal
import sys

from ._paths import PREFIX


def main() -> None:
    # Python ignores SIGPIPE, and the program would inherit that: `kernelscope show ... | head` must end quietly.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Commands that need PyTorch or ONNX Runtime come back to the interpreter that has this package.
    os.environ.setdefault("KERNELSCOPE_PYTHON", sys.executable)
    os.execv(os.path.join(PREFIX, "bin", "kernelscope"), ["kernelscope", *sys.argv[1:]])


if __name__ == "__main__":
    main()
