"""Loads the reference that the command names."""

import os
import runpy
import sys
from typing import Any

import torch

from ._core import Error


def from_function(file: str, name: str) -> torch.nn.Module:
    if not os.path.isfile(file):
        raise Error(f"replay: there is no file {file}")
    # As for a script, the modules beside it can be imported.
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    function = runpy.run_path(file, run_name="kernelscope_reference").get(name)
    if not callable(function):
        raise Error(f'replay: {file} defines no function "{name}"')
    model = function()
    if not isinstance(model, torch.nn.Module):
        raise Error(f"replay: {name}() returned a {type(model).__name__}; expected a torch.nn.Module")
    return model


def model_class(transformers: Any, config: Any) -> Any:
    """The class that saved the checkpoint, so that the reference has its head."""
    own_code = [name for name in getattr(config, "auto_map", {}) if name.startswith("AutoModelFor")]
    for name in (*(config.architectures or ()), *own_code):
        found = getattr(transformers, name, None)
        if isinstance(found, type) and (name in own_code or getattr(found, "config_class", None) is type(config)):
            return found
    return transformers.AutoModel


def from_hugging_face(name: str, trust_remote_code: bool) -> torch.nn.Module:
    import transformers

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    name = os.path.abspath(name) if os.path.exists(name) else name
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": trust_remote_code}
        model: torch.nn.Module = model_class(transformers, config).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise Error(f"replay: {name} comes with code of its own. To run that, add --trust-remote-code") from error
        raise Error(f"replay: cannot load {name} as a Hugging Face model: {' '.join(str(error).split())}") from error
    return model


def load_reference(name: str, trust_remote_code: bool) -> torch.nn.Module:
    file, _, function = name.rpartition(":")
    if name.endswith(".py"):
        raise Error(f"replay: name the function that returns the model, as in {name}:build")
    model = from_function(file, function) if file.endswith(".py") else from_hugging_face(name, trust_remote_code)
    return model.eval()
