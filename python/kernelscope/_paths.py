"""Where the C++ side of the package is, for building extensions against it."""

import os

PREFIX = os.path.dirname(os.path.abspath(__file__))


def include_dir() -> str:
    """The folder for `-I`."""
    return os.path.join(PREFIX, "include")


def library_dir() -> str:
    """The folder for `-L` and the run path, with `-lkernelscope`."""
    return os.path.join(PREFIX, "lib")


def cmake_dir() -> str:
    """The value of `kernelscope_DIR` for `find_package(kernelscope)`."""
    return os.path.join(PREFIX, "lib", "cmake", "kernelscope")
