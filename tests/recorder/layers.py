"""Records a training step of each of many layers and idioms into a file of its own, in the working folder."""

import warnings

import retrograde
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn.utils import parametrizations, rnn


def through(make, *shape):
    return lambda x: make()(x.reshape(shape))


def labels():
    return torch.randint(6, (4,))


def assigned(x):
    y = x * 1
    y[0] = 0
    y[y > 1] = 2.0
    y[:, 1] += y[:, 2].clone()
    y[torch.tensor([1, 2])] = x[:2].sin()
    y.diagonal().mul_(2)
    return y.t_().unsqueeze_(0)


def packed(x):
    sequence = rnn.pack_padded_sequence(x.view(4, 2, 3), torch.tensor([4, 2]))
    return rnn.pad_packed_sequence(nn.GRU(3, 2)(sequence)[0])[0]


def penalised(make, *shape):
    def run(x):
        x = x.reshape(shape)
        (slope,) = torch.autograd.grad(make()(x).square().sum(), x, create_graph=True)
        return (slope.flatten(1).norm(dim=1) - 1) ** 2

    return run


def stepped(kind, **options):
    def run(x):
        layer = nn.Linear(6, 2)
        optimizer = kind(layer.parameters(), lr=0.1, **options)
        for _ in range(2):
            optimizer.zero_grad(set_to_none=False)
            layer(x.detach()).square().sum().backward()
            nn.utils.clip_grad_value_(layer.parameters(), 0.5)
            optimizer.step()
        return layer(x)

    return run


def printed_view(x):
    base = x * 2
    row = base[0]
    base.mul_(3)
    str(row)
    return base.sin() + row


def scripted(x):
    function = torch.jit.CompilationUnit("def f(x):\n    return (x * 2).tanh() * x\n").f
    return sum(function(x) for _ in range(4))


def in_double(x):
    torch.set_default_dtype(torch.float64)
    try:
        return nn.Linear(6, 2)(x.double()) * torch.ones(2) + torch.arange(2.0)
    finally:
        torch.set_default_dtype(torch.float32)


STEPS = {
    "conv1d": through(lambda: nn.Conv1d(2, 4, 3, padding="same", groups=2), 2, 2, 6),
    "conv3d": through(lambda: nn.Conv3d(1, 2, 2), 1, 1, 2, 3, 4),
    "channels_last": lambda x: nn.Conv2d(2, 3, 1)(x.view(1, 2, 3, 4).to(memory_format=torch.channels_last)).flatten(),
    "reflect_pad": through(lambda: nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), 1, 1, 4, 6),
    "group_norm": through(lambda: nn.GroupNorm(2, 4), 2, 4, 3),
    "instance_norm": through(lambda: nn.InstanceNorm1d(2, affine=True, track_running_stats=True), 2, 2, 6),
    "batch_norm_eval": through(lambda: nn.BatchNorm1d(6).eval(), 4, 6),
    "rms_norm": through(lambda: nn.RMSNorm(6), 4, 6),
    "weight_norm": through(lambda: parametrizations.weight_norm(nn.Linear(6, 2)), 4, 6),
    "spectral_norm": through(lambda: parametrizations.spectral_norm(nn.Linear(6, 2)), 4, 6),
    "lazy": through(lambda: nn.LazyLinear(2), 4, 6),
    "pools": through(lambda: nn.Sequential(nn.AvgPool2d(2, 1), nn.AdaptiveMaxPool2d(2), nn.Upsample(4)), 1, 1, 4, 6),
    "max_pool1d": through(lambda: nn.Sequential(nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(2)), 2, 2, 6),
    "activations": through(lambda: nn.Sequential(nn.PReLU(), nn.Mish(), nn.Softplus(), nn.ELU(inplace=True)), 4, 6),
    "more_activations": through(lambda: nn.Sequential(nn.GLU(), nn.LogSigmoid(), nn.Hardtanh(), nn.RReLU()), 4, 6),
    "dropouts": through(lambda: nn.Sequential(nn.Dropout(), nn.Dropout1d(), nn.AlphaDropout()), 2, 2, 6),
    "attention": lambda x: nn.MultiheadAttention(6, 2)(x, x, x)[0],
    "decoder_layer": lambda x: nn.TransformerDecoderLayer(6, 2, 8)(x, x),
    "rnn": lambda x: nn.RNN(6, 3, 2, bidirectional=True)(x)[0],
    "lstm": lambda x: nn.LSTM(6, 3, 2, bidirectional=True)(x)[0],
    "packed": packed,
    "bilinear": lambda x: nn.Bilinear(6, 6, 2)(x, x),
    "embedding": lambda x: nn.Embedding(6, 6, max_norm=1.0, padding_idx=0)(labels()) * x,
    "embedding_bag": lambda x: nn.EmbeddingBag(6, 6)(labels().view(4, 1)) * x,
    "cross_entropy": lambda x: F.cross_entropy(x, labels(), torch.rand(6), label_smoothing=0.1),
    "losses": lambda x: F.smooth_l1_loss(x, x.flip(0)) + F.l1_loss(x, x * 0) + F.huber_loss(x, x.roll(1)),
    "kl_div": lambda x: F.kl_div(x.log_softmax(1), x.flip(0).softmax(1), reduction="batchmean"),
    "distances": lambda x: F.cosine_similarity(x, x.flip(0)) + F.pairwise_distance(x, x.flip(0)) + torch.cdist(x, -x),
    "triplet": lambda x: F.triplet_margin_loss(x, x.flip(0), x.flip(1)) + F.normalize(x).sum(),
    "ctc": lambda x: F.ctc_loss(x.view(4, 1, 6).log_softmax(2), torch.tensor([[1, 2]]), [4], [2]),
    "grid_sample": lambda x: F.grid_sample(x.view(1, 1, 4, 6), x.view(1, 3, 4, 2).tanh(), align_corners=False),
    "distributions": lambda x: Categorical(logits=x).entropy() + Categorical(logits=x).log_prob(labels()),
    "sampling": lambda x: Normal(x, 1).rsample() + kl_divergence(Normal(x, 2), Normal(0, 1)) + F.gumbel_softmax(x),
    "multinomial": lambda x: x.gather(1, Categorical(logits=x).sample().unsqueeze(1)),
    "assigned": assigned,
    "masks": lambda x: x[x > 0].sum() + x.masked_select(x < 0).sum() + x[x.nonzero()[:, 0]].sum(),
    "scatter": lambda x: torch.zeros(6, 6).index_add_(0, labels(), x).scatter_add(0, torch.randint(6, (4, 6)), x),
    "sorting": lambda x: x.sort(1)[0] + x.topk(1)[0] + x.median() + x.max(0)[0] + x.amin() + x.cumsum(1),
    "statistics": lambda x: x.std(0) + x.var() + x.logsumexp(0) + x.prod(0) + x.cumprod(0) + x.norm(p=1),
    "einsum": lambda x: torch.einsum("ab,cb,c->a", x, x, x[:, 0]) + torch.outer(x[0], x[1]).trace(),
    "linear_algebra": lambda x: torch.linalg.solve(x @ x.T + torch.eye(4), x).sum() + torch.linalg.svdvals(x).sum(),
    "cholesky": lambda x: torch.linalg.cholesky(x @ x.T + torch.eye(4)).logdet() + (x @ x.T).inverse().sum(),
    "spectrum": lambda x: torch.stft(x.flatten(), 8, window=torch.hann_window(8), return_complex=True).abs(),
    "views": lambda x: x.unfold(1, 2, 2).movedim(0, 1).repeat(1, 2, 1).repeat_interleave(2, 0).narrow(0, 1, 2),
    "half": lambda x: (x.half() * 2).bfloat16().float(),
    "printed_view": printed_view,
    "scripted": scripted,
    "in_double": in_double,
    "penalty_mlp": penalised(lambda: nn.Sequential(nn.Linear(6, 4), nn.LeakyReLU(), nn.Linear(4, 1), nn.GELU()), 4, 6),
    "penalty_conv": penalised(lambda: nn.Sequential(nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.SiLU()), 2, 2, 6),
    "penalty_norm": penalised(lambda: nn.Sequential(nn.LayerNorm(6), nn.Softplus(), nn.Softmax(1)), 4, 6),
    "hessian": lambda x: torch.autograd.functional.hessian(lambda t: t.sin().prod(), x[0], create_graph=True),
    "rmsprop": stepped(torch.optim.RMSprop, momentum=0.5, centered=True, foreach=True),
    "adagrad": stepped(torch.optim.Adagrad),
    "amsgrad": stepped(torch.optim.Adam, amsgrad=True, weight_decay=0.1),
    "nadam": stepped(torch.optim.NAdam, foreach=True),
    "adamax": stepped(torch.optim.Adamax),
}

warnings.simplefilter("ignore")
for name, step in STEPS.items():
    torch.manual_seed(0)
    with retrograde.record(f"{name}.rgz"):
        result = step(torch.randn(4, 6, requires_grad=True))
        (result * torch.rand_like(result)).sum().backward()
