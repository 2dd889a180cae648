"""Calls a model in the ways that vLLM and SGLang do: in a worker, on packed tokens, with the logits apart."""

import multiprocessing
import sys
import types

import torch


class Body(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.up = torch.nn.Embedding(16, 8), torch.nn.Linear(8, 8)

    def __call__(self, *arguments):
        return self.forward(*arguments)

    def forward(self, input_ids):
        return self.up(self.embed(input_ids))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(is_encoder_decoder=False)
        self.model, self.head = Body(), torch.nn.Linear(8, 16)

    def forward(self, input_ids, positions):
        return self.model(input_ids)


@torch.inference_mode()
def serve(how):
    torch.manual_seed(0)
    model = Model()
    if how == "compiled":
        model.model.forward = torch.compile(model.model.forward, backend="eager", fullgraph=True, dynamic=True)
    if how != "by forward":
        engine = sys.modules["vllm"] = types.ModuleType("vllm")
        exec("def compile_or_warm_up_model(model, tokens): model(tokens, tokens)", vars(engine))
        engine.compile_or_warm_up_model(model, torch.zeros(99, dtype=torch.long))
    call = model.forward if how == "by forward" else model
    # The last step has three positions for each token, as with pictures.
    for ids, positions in [([5, 6, 7, 8, 9], [0, 1, 2, 0, 1]), ([3, 4], [3, 2]), ([1, 2], [[4, 3]] * 3)]:
        model.head(call(torch.tensor(ids), torch.tensor(positions))[-2:])


for how in ("called", "by forward", "compiled"):
    worker = multiprocessing.get_context("fork").Process(target=serve, args=[how])
    worker.start()
    worker.join()
    assert worker.exitcode == 0
