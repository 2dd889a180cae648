"""Runs one model in each kind of process, and prints the results."""

import json
import multiprocessing
import signal

import torch


def run(value):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.LayerNorm(8))
    result = model(torch.full((2, 8), float(value)))
    torch.nn.MSELoss()(result, torch.zeros(2, 8))
    return result.tolist()


def work(value, pipe, stays):
    pipe.send(run(value))
    if stays:
        signal.pause()


def in_process(method, value, is_killed=False):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    worker = context.Process(target=work, args=(value, theirs, is_killed))
    worker.start()
    result = ours.recv()
    if is_killed:
        worker.kill()
    worker.join()
    return result


if __name__ == "__main__":
    torch.set_num_threads(1)
    results = {"main": run(0), "fork": in_process("fork", 1), "spawn": in_process("spawn", 2)}
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results["pool"] = pool.apply(run, [3])
    results["killed"] = in_process("fork", 4, is_killed=True)
    print(json.dumps(results))
