"""Hands over to the command line that the package ships."""

import os
import signal
import sys

from ._paths import PREFIX


def main() -> None:
    # Python ignores SIGPIPE, and the program would inherit that: `kernelscope show ... | head` must end quietly.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(os.path.join(PREFIX, "bin", "kernelscope"), ["kernelscope", *sys.argv[1:]])


if __name__ == "__main__":
    main()
