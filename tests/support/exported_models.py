"""Small models of the common families, and their export."""

import torch
import torch.nn.functional as F
from torch import nn


class Wrapped(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.function(self, x)


def resnet18():
    from torchvision.models import resnet18

    return resnet18(num_classes=10).train(), torch.randn(4, 3, 64, 64)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    stack = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return Wrapped(lambda m, x: m.stack(x), stack=stack), torch.randn(2, 5, 16)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=2, n_head=2, use_cache=False)
    return Wrapped(lambda m, x: m.gpt(x).logits, gpt=GPT2LMHeadModel(config)).eval(), torch.randint(50, (2, 7))


def image_layers():
    def forward(m, x):
        y = F.avg_pool2d(F.hardswish(m.group(m.depthwise(F.pad(x, (1, 1, 1, 1), "reflect")))), 3, 1, 1)
        y = y * F.hardsigmoid(F.adaptive_avg_pool2d(y, 1))
        up = F.interpolate(y, scale_factor=2, mode="bilinear") + F.interpolate(y, size=(12, 12))
        return F.relu6(m.prelu(m.up(y)) + up).flatten(1), F.pixel_shuffle(F.silu(y), 2).flip(2)[:, :, 1::2].amax(3)

    layers = {"depthwise": nn.Conv2d(4, 4, 3, groups=4), "group": nn.GroupNorm(2, 4), "prelu": nn.PReLU(4)}
    return Wrapped(forward, up=nn.ConvTranspose2d(4, 4, 4, 2, 1), **layers), torch.randn(2, 4, 6, 6)


def recurrent():
    def forward(m, x):
        y = m.rnn(m.gru(m.lstm(x)[0])[0])[0]
        return y, F.cross_entropy(y[0], torch.tensor([1, 0])), F.nll_loss(y[1], torch.tensor([2, 2]), reduction="sum")

    layers = {
        "lstm": nn.LSTM(4, 3, 2, bidirectional=True),
        "gru": nn.GRU(6, 5),
        "rnn": nn.RNN(5, 3, nonlinearity="relu"),
    }
    return Wrapped(forward, **layers), torch.randn(5, 2, 4)


def spectral():
    def forward(m, x):
        y = m.linear(x)
        return torch.fft.irfft(torch.fft.rfft(y).square()), torch.linalg.inv(y), torch.linalg.svdvals(y)

    return Wrapped(forward, linear=nn.Linear(4, 4)), torch.randn(4, 4)


def rotary():
    def forward(m, x):
        pairs = torch.view_as_complex(m.linear(x).reshape(5, 3, 2))
        return torch.view_as_real(pairs * m.angles * m.gain * (0.5 + 2j)).square()

    model = Wrapped(forward, linear=nn.Linear(4, 6), gain=nn.Parameter(torch.randn(3, dtype=torch.cfloat)))
    model.register_buffer("angles", torch.polar(torch.ones(5, 3), torch.rand(5, 3)))
    return model, torch.randn(5, 4)


def built(make):
    torch.manual_seed(0)
    model, x = make()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    return model, x


def export_pt2(model, x, path, **options):
    torch.export.save(torch.export.export(model, (x,), **options), path)
    return path


def export_onnx(model, x, path, **options):
    mode = torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(
        model, (x,), path, dynamo=False, do_constant_folding=False, training=mode, input_names=["x"], **options
    )
    return path
