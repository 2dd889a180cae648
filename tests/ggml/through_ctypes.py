"""Usage: LIBRARY MODEL ID,ID,... Loads llama.cpp as its Python bindings do, and prints the last logits as raw f32."""

import ctypes as c
import sys


class Parameters(c.Structure):
    """Longer than either of llama.cpp's, which are passed in memory."""

    _fields_ = [("bytes", c.c_uint64 * 64)]


class Batch(c.Structure):
    _fields_ = [("count", c.c_int32), ("arrays", c.c_void_p * 6)]


library = c.CDLL(sys.argv[1], mode=c.RTLD_LOCAL)


def call(name, result, *arguments):
    function = getattr(library, f"llama_{name}")
    function.restype = result
    value = function(*arguments)
    return c.c_void_p(value) if result is c.c_void_p else value


call("backend_init", None)
model = call("model_load_from_file", c.c_void_p, sys.argv[2].encode(), call("model_default_params", Parameters))
context = call("init_from_model", c.c_void_p, model, call("context_default_params", Parameters))
call("set_n_threads", None, context, 1, 1)
ids = [int(word) for word in sys.argv[3].split(",")]
tokens = (c.c_int32 * len(ids))(*ids)
assert call("decode", c.c_int32, context, call("batch_get_one", Batch, tokens, len(ids))) == 0
size = call("vocab_n_tokens", c.c_int32, call("model_get_vocab", c.c_void_p, model))
sys.stdout.buffer.write(c.string_at(call("get_logits_ith", c.c_void_p, context, -1), size * c.sizeof(c.c_float)))
