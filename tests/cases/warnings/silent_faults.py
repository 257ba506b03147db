"""Faults that PyTorch runs without a word. Each comment names the finding that blames its line."""
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def step(modules, loss):
    optimizer = torch.optim.SGD([p for module in modules for p in module.parameters()], lr=0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def detached_encoder():
    encoder, head = nn.Linear(3, 4), nn.Linear(4, 1)
    code = encoder(torch.randn(5, 3))
    busiest = code.argmax(dim=1, keepdim=True)
    code = code.detach()  # blame disconnected-parameter
    step([encoder, head], (head(code) * busiest).mean())


def hard_gate():
    gate, expert = nn.Linear(3, 1), nn.Linear(3, 1)
    batch = torch.randn(5, 3)
    chosen = gate(batch) > 0  # blame disconnected-parameter
    step([gate, expert], (expert(batch) * chosen).mean())


def round_trip_through_numpy():
    first, second = nn.Linear(3, 3), nn.Linear(3, 1)
    smoothed = first(torch.randn(5, 3)).detach().numpy()  # blame disconnected-parameter
    step([first, second], second(torch.from_numpy(smoothed)).mean())


def penalty_without_create_graph():
    critic, scale = nn.Linear(3, 1, bias=False), nn.Linear(3, 1)
    batch = torch.randn(5, 3, requires_grad=True)
    (slope,) = torch.autograd.grad(critic(batch).sum(), batch)  # blame disconnected-parameter
    step([critic, scale], scale(slope).square().mean())


def logged_number():
    main, extra = nn.Linear(3, 1), nn.Linear(3, 1)
    penalty = extra(torch.randn(5, 3)).square().mean()
    weight = penalty.item()  # blame disconnected-parameter
    print("penalty", penalty.item())
    step([main, extra], main(torch.randn(5, 3)).mean() + weight)


def reused_array():
    layer = nn.Linear(3, 1)
    staging = np.ones((5, 3), dtype=np.float32)
    loss = layer(torch.from_numpy(staging)).sum()
    staging *= 2  # blame silent-mutation
    step([layer], loss)


def clipped_too_early():
    layers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    loss = layers(torch.randn(5, 3)).sum()
    layers[1].weight.data.clamp_(-0.01, 0.01)  # blame silent-mutation
    step([layers], loss)


def distance_to_itself():
    layer = nn.Linear(3, 2)
    points = layer(torch.randn(5, 3))
    gaps = (points[:, None] - points[None]).square().sum(dim=2)
    distances = gaps.sqrt()  # blame non-finite-gradient
    step([layer], distances.mean())


def history_of_losses():
    layer = nn.Linear(3, 1)
    history = []
    for _ in range(12):
        loss = F.mse_loss(layer(torch.randn(5, 3)), torch.zeros(5, 1))
        loss.backward()
        history.append(loss)  # blame graph-leak


class Journal:
    def __init__(self):
        self.steps, self.values = [], []

    def write(self, number, value):
        self.steps.append(number)
        self.values.append(value)  # blame graph-leak


def trained_loss(layer):
    loss = layer(torch.randn(5, 3)).square().mean()
    loss.backward()
    return loss


def kept_elsewhere():
    layer, journal, losses, rows = nn.Linear(3, 1), Journal(), [], []
    for number in range(5):
        error = layer(torch.randn(5, 3)).mean()
        error.backward()
        journal.write(number, error)
    for _ in range(5):
        losses.append(trained_loss(layer))  # blame graph-leak
    for number in range(5):
        gap = layer(torch.randn(5, 3)).mean()
        gap.backward()
        rows.append(  # blame graph-leak
            {"step": number, "gap": gap},
        )


def validation_with_grad_mode_on():
    layer, total = nn.Linear(3, 1), 0
    for _ in range(14):
        total += layer(torch.randn(5, 3)).square().mean()  # blame graph-leak


def replay_buffer():
    actor, memory = nn.Linear(3, 1), []
    for _ in range(14):
        action = actor(torch.randn(3))
        memory.append(action)  # blame graph-leak
        trained_loss(actor)


def computed_weights():
    makers, layers = [nn.Linear(2, 3) for _ in range(3)], [nn.Linear(3, 3) for _ in range(3)]
    layers[0].bias.data = makers[0](torch.randn(2))  # blame disconnected-parameter
    layers[1].bias.data.copy_(makers[1](torch.randn(2)))  # blame disconnected-parameter
    bias = makers[2](torch.randn(2))
    with torch.no_grad():
        layers[2].bias.copy_(bias)  # blame disconnected-parameter
    step(makers, nn.Sequential(*layers)(torch.randn(3)).sum())


def cooled(logits, temperature):
    return logits / temperature


def numbers_passed_on():
    knobs, layer = nn.ParameterList(torch.tensor(0.5) for _ in range(3)), nn.Linear(2, 2)
    point = torch.Tensor([knobs[0].cos(), knobs[0].sin()])  # blame disconnected-parameter
    hidden = F.leaky_relu(layer(point), knobs[1].item())  # blame disconnected-parameter
    warmth = knobs[2].item()  # blame disconnected-parameter
    step([knobs, layer], cooled(hidden, warmth).sum())


def line_search():
    angle, shift = nn.Parameter(torch.tensor(0.3)), nn.Parameter(torch.zeros(()))

    def closure():
        loss = (torch.tensor([angle.cos()]) + shift).square().sum()  # blame disconnected-parameter
        loss.backward()
        return loss

    torch.optim.LBFGS([angle, shift], max_iter=2).step(closure)


def missing_targets():
    layer = nn.Linear(3, 1)
    for _ in range(2):
        targets = torch.tensor([[1.0], [-1.0]]).log()  # blame non-finite-gradient
        step([layer], (layer(torch.randn(2, 3)) - targets).square().nanmean())


def silent_spectrum():
    layer = nn.Linear(3, 8, bias=False)
    spectrum = torch.stft(layer(torch.zeros(3)), 4, window=torch.ones(4), return_complex=True)
    magnitude = (spectrum.real**2 + spectrum.imag**2).sqrt()  # blame non-finite-gradient
    step([layer], magnitude.sum())


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * x**2  # blame wrong-gradient


detached_encoder()
hard_gate()
round_trip_through_numpy()
penalty_without_create_graph()
logged_number()
reused_array()
clipped_too_early()
distance_to_itself()
history_of_losses()
kept_elsewhere()
validation_with_grad_mode_on()
replay_buffer()
computed_weights()
numbers_passed_on()
line_search()
missing_targets()
silent_spectrum()
Cube.apply(torch.randn(4, requires_grad=True)).sum().backward()
