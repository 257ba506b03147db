"""The time of a training step under the recorder, without values, beside plain PyTorch and detect_anomaly.

Prints medians of CPU time over interleaved rounds. Run it with the Python whose PyTorch is to be measured.
"""

import contextlib
import statistics
import sys
import time
import warnings
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "app/recorder"))
import retrograde  # noqa: E402

ROUNDS = 3
STEPS = 5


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
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return optimizer, lambda: nn.functional.cross_entropy(model(torch.randn(2, 3, 64, 64)), torch.randint(10, (2,)))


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


@contextlib.contextmanager
def recording():
    running = retrograde.record(values=0)
    running.start()
    yield
    running.stop()


def step_times(optimizer, loss):
    times = []
    for _ in range(STEPS + 1):
        start = time.process_time()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        times.append(time.process_time() - start)
    return times[1:]


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    modes = {"plain": contextlib.nullcontext, "anomaly": torch.autograd.detect_anomaly, "recorded": recording}
    print(f"Step time under PyTorch {torch.__version__}, Python {sys.version.split()[0]}, one thread")
    print(f"{'model':<16}{'plain':>10}{'detect_anomaly':>16}{'recorded':>10}{'recorded/anomaly':>18}")
    for name, build in {"ResNet-18": resnet18, "GPT-2, 4 layers": gpt2, "LSTM-cell loop": lstm_cell}.items():
        torch.manual_seed(0)
        optimizer, loss = build()
        times = {mode: [] for mode in modes}
        for _ in range(ROUNDS):
            for mode, context in modes.items():
                with context():
                    times[mode] += step_times(optimizer, loss)
        plain, anomaly, recorded = (statistics.median(times[mode]) for mode in modes)
        print(
            f"{name:<16}{plain * 1e3:>8.1f}ms{anomaly / plain:>15.2f}x{recorded / plain:>9.2f}x{recorded / anomaly:>18.2f}"
        )


if __name__ == "__main__":
    main()
