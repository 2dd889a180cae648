"""The shared library exports what the public headers declare, and nothing else. The list is in cmake/exports.cmake."""

import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).resolve().parents[2] / "include"
# A function, variable, type or namespace directly in kernelscope or kernelscope::detail.
NAME = re.compile(r"\bkernelscope::(?:detail::)?(?:operator[^\w\s(]+|\w+)")
# nm's letters for code and data with one definition. The others are inline, so a program has its own copy.
COMPILED_ONCE = "TDBR"


def symbols_of(library):
    """Each dynamic symbol, demangled, with nm's letter for its kind."""
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--demangle", library], text=True)
    return {symbol: kind for _, kind, symbol in (line.split(" ", 2) for line in listing.splitlines())}


def declared_among(names):
    """Asks the compiler, with one using-declaration a line. A nested namespace is refused too, as it is internal."""
    names = sorted(names)
    headers = sorted([*INCLUDE.glob("kernelscope/*.hpp"), *INCLUDE.glob("kernelscope/detail/*.hpp")])
    lines = [f'#include "{header}"' for header in headers] + ["#line 1"]
    lines += [f"namespace probe_{number} {{ using {name}; }}" for number, name in enumerate(names)]
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{INCLUDE}", "-x", "c++", "-"]
    errors = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr
    refused = {names[int(line) - 1] for line in re.findall(r"^<stdin>:(\d+):\d+: error", errors, re.M)}
    return set(names) - refused


@pytest.fixture(scope="module")
def exported(build):
    return symbols_of(build / "lib" / "libkernelscope.so")


@pytest.fixture(scope="module")
def public(build):
    """The library's symbols whose own name and argument types are all in the public headers."""
    everything = symbols_of(build / "lib" / "libkernelscope_with_internals.so")
    declared = declared_among({name for symbol in everything for name in NAME.findall(symbol)})
    assert "kernelscope::summarize" in declared and "kernelscope::collapse" not in declared
    return {symbol: kind for symbol, kind in everything.items() if declared.issuperset(NAME.findall(symbol))}


def test_nothing_internal_is_exported(exported, public):
    assert sorted(exported.keys() - public.keys()) == []


def test_everything_that_the_headers_declare_is_exported(exported, public):
    assert sorted(symbol for symbol, kind in public.items() if kind in COMPILED_ONCE and symbol not in exported) == []


def test_the_exception_type_is_shared_with_the_program(exported):
    assert "typeinfo for kernelscope::error" in exported
