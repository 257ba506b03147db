"""Differentiates ops whose arguments no sample can spell. A line that calls `differentiate` is to be added."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.randn(2, 4, 6, dtype=torch.float64, requires_grad=True)
a = torch.randn(2, 4, 4, dtype=torch.float64, requires_grad=True)


def weighed(tensor):
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return (real * torch.randn(real.shape, dtype=real.dtype)).sum()


def complex_numbers():
    z = torch.view_as_complex(x.view(2, 4, 3, 2))
    turns = torch.polar(torch.ones(4, 3, dtype=x.dtype), a[0, :, :3])
    w = torch.complex(a, a.flip(0))
    return [
        torch.view_as_real(z * turns).flatten(2),
        z.conj() * z.exp() / turns,
        (w.mH @ z).abs(),
        z.angle() + z.real * z.imag,
        z.sum(1).sqrt().log() + z.mean(1) ** 2,
        torch.cat([z, z.conj()], 1).tanh(),
        torch.where(z.real > 0, z.sigmoid(), turns),
    ]


def fourier():
    spectrum = torch.fft.rfft(x, norm="ortho")
    return [
        torch.fft.irfft(spectrum * spectrum, n=7),
        torch.fft.fft(x, n=5, dim=1),
        torch.fft.ifft(x, n=4),
        torch.fft.ifft(spectrum, norm="forward"),
        torch.fft.fftshift(torch.fft.fft2(x)),
        torch.fft.irfft2(torch.fft.rfft2(x)),
        torch.fft.ifftn(x, s=(3, 8)),
        torch.fft.rfftn(x, dim=(0, 1)).abs(),
    ]


def linear_algebra():
    positive = a @ a.mT + torch.eye(4, dtype=a.dtype)
    factor = torch.linalg.cholesky(positive)
    values, vectors = torch.linalg.eigh(positive)
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    return [
        factor,
        torch.cholesky_solve(x, factor),
        torch.cholesky_inverse(factor),
        vectors @ torch.diag_embed(values.sqrt()) @ vectors.mT,
        torch.linalg.eigvalsh(positive),
        u @ vh * s.sum(),
        torch.linalg.qr(x).R,
        torch.linalg.solve(a, x),
        torch.linalg.inv(a),
        torch.logdet(positive) + torch.linalg.slogdet(a).logabsdet + a.det(),
        torch.linalg.matrix_exp(a),
        torch.linalg.pinv(x),
    ]


def layers():
    tokens, starts = torch.tensor([1, 3, 0, 3, 2]), torch.tensor([0, 2, 2])
    targets = torch.tensor([[1, 2], [3, 3]])
    scores = x.transpose(0, 1).log_softmax(2)
    grid = F.affine_grid(a[:, :2, :3] / 3, [2, 1, 3, 5], align_corners=False)
    return [
        *[F.embedding_bag(tokens, x[0], starts, mode=mode) for mode in ("sum", "mean", "max")],
        F.embedding_bag(targets, x[1], mode="sum", per_sample_weights=a[0, :2, :2].contiguous(), padding_idx=2),
        F.ctc_loss(scores, targets, (4, 4), (2, 2)),
        F.ctc_loss(scores, targets, torch.tensor([4, 2]), torch.tensor([1, 2]), reduction="none", zero_infinity=True),
        F.grid_sample(x[:, None], grid, padding_mode="reflection", align_corners=False),
        F.interpolate(x[None], size=(2, 3), mode="bilinear", antialias=True),
        F.bilinear(a[0], x[1], x),
        x.flatten()[torch.unique(tokens, return_inverse=True)[1]],
    ]


def differentiate(results):
    sum(weighed(result) for result in results).backward()
