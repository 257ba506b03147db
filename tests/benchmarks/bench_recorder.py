"""What recording costs at its default settings: time beside plain PyTorch and detect_anomaly, memory, and the file.

Usage: bench_recorder.py [--cpu-time] [--iterations N] [--binary RETROGRADE] [MODEL...]

Each run is a process of its own, forked from this one. Times are by the clock unless --cpu-time is given, which suits a
busy machine and counts the thread that writes the file too. Run it with the Python whose PyTorch is to be measured.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "app/recorder"))
import retrograde  # noqa: E402

ROUNDS = 3
MB = 1 << 20


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)),
            *(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)),
        )
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.shortcut = nn.Sequential(*projection) if stride == 2 else nn.Identity()

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


class GptBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, dim=2))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


# The models are written out so that the benchmark needs PyTorch alone.
def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    model = nn.Sequential(
        *(nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)),
        *map(Residual, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    return optimizer, lambda: nn.functional.cross_entropy(model(torch.randn(4, 3, 128, 128)), torch.randint(10, (4,)))


def gpt2():
    tokens, positions = nn.Embedding(1000, 256), nn.Embedding(128, 256)
    blocks = nn.Sequential(*(GptBlock(256, 4) for _ in range(4)), nn.LayerNorm(256))

    def loss():
        text = torch.randint(1000, (2, 128))
        logits = blocks(tokens(text) + positions(torch.arange(128))) @ tokens.weight.T
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), text[:, 1:].flatten())

    return torch.optim.AdamW(nn.ModuleList([tokens, positions, blocks]).parameters()), loss


def lstm_cell():
    cell, head = nn.LSTMCell(16, 32), nn.Linear(32, 1)

    def loss():
        state = None
        for frame in torch.randn(50, 4, 16):
            state = cell(frame, state)
        return head(state[0]).square().mean()

    return torch.optim.Adam([*cell.parameters(), *head.parameters()]), loss


MODELS = {"resnet18": resnet18, "gpt2": gpt2, "lstm_cell": lstm_cell}
MODES = {
    "plain": lambda _: contextlib.nullcontext(),
    "anomaly": lambda _: torch.autograd.detect_anomaly(),
    "recorded": retrograde.record,
    "ledger": lambda path: retrograde.record(path, iterations="none"),
}


class Cost(NamedTuple):
    iteration: float  # The mean, in seconds, with the first and dearest included.
    saving: float
    memory: int
    file: int


def train(model, mode, iterations, path, clock):
    torch.manual_seed(0)
    with MODES[mode](path):
        optimizer, loss = MODELS[model]()
        start = clock()
        for _ in range(iterations):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        end = clock()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Cost((end - start) / iterations, clock() - end, peak, path.stat().st_size if path.exists() else 0)


def measure(*arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(train, arguments)


def time_of_verdict(binary, path):
    start = time.perf_counter()
    subprocess.run([binary, "check", path], capture_output=True)
    return time.perf_counter() - start


def show(label, figure, unit, target=None):
    verdict = "" if target is None else f"  target {target:.2f}{unit}{'' if figure <= target else '  MISSED'}"
    print(f"  {label:<44}{figure:>8.2f}{unit}{verdict}", flush=True)


def report(model, options, folder):
    clock = time.process_time if options.cpu_time else time.perf_counter
    modes = ["plain", "recorded", "anomaly" if model == "lstm_cell" else "ledger"]
    paths = {mode: folder / f"{model}-{mode}.rgz" for mode in [*modes, "long"]}
    rounds = [[measure(model, mode, options.iterations, paths[mode], clock) for mode in modes] for _ in range(ROUNDS)]
    plain, recorded, other = (min(costs) for costs in zip(*rounds))
    is_resnet = model == "resnet18"
    print(f"{model}: {plain.iteration * 1e3:.1f} ms a plain iteration")
    if model == "lstm_cell":
        show("recorded / plain", recorded.iteration / plain.iteration, "x")
        show("recorded / detect_anomaly", recorded.iteration / other.iteration, "x", 0.8)
    else:
        show("recorded / plain", recorded.iteration / plain.iteration, "x", 1.15)
        show("--iterations none / plain", other.iteration / plain.iteration, "x", 1.05)
    show("saving", recorded.saving, " s")
    show("file", recorded.file / MB, " MB", 150 if is_resnet else None)
    show("extra memory", (recorded.memory - plain.memory) / MB, " MB", 250 if is_resnet else None)
    if options.binary.exists():
        seconds = time_of_verdict(options.binary, paths["recorded"])
        show("verdict", seconds, " s", 3 * plain.iteration + 1 if is_resnet else None)
    if is_resnet and not options.cpu_time:
        long = measure(model, "recorded", 10 * options.iterations, paths["long"], clock)
        show("more memory at ten times the iterations", (long.memory - recorded.memory) / MB, " MB")
        show("more file at ten times the iterations", (long.file - recorded.file) / MB, " MB")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument(
        "--binary", type=Path, default=os.environ.get("RETROGRADE_BINARY", ROOT / "build/bin/retrograde")
    )
    parser.add_argument("models", nargs="*", default=list(MODELS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    torch.optim.SGD([torch.ones(1)])  # Imports what optimizers need, once.
    print(f"Recording under PyTorch {torch.__version__}, Python {sys.version.split()[0]}, one thread")
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            report(model, options, Path(folder))


if __name__ == "__main__":
    main()
