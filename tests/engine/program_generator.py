"""Seeded random programs that stress autograd's bookkeeping.

Each statement runs under PyTorch as it is written, so the next can use the shapes that exist. A
program ends at its first error.
"""

import random
import warnings

import torch

PRELUDE = """import torch
from torch.utils.checkpoint import checkpoint

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x * grad

class TanhInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x.tanh_()
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        return grad * (1 - y * y)

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad
"""

SHAPES = [(3,), (4,), (2, 3), (3, 3), (2, 2), (2, 2, 3)]
UNARY = [
    "{}.sin()",
    "{}.cos()",
    "{}.tanh()",
    "{}.sigmoid()",
    "{}.tanh().exp()",
    "{}.relu()",
    "{}.clone()",
    "{}.clone()",
    "{} + 1",
    "{} + 1",
    "{} * 0.5",
    "-{}",
    "1 - {}",
    "{} ** 2",
    "{} / 3",
    "{}.softmax(-1)",
    "{}.sum(0)",
    "{}.mean(-1, keepdim=True)",
    "{}.contiguous()",
    "{}.cumsum(0)",
    "Square.apply({})",
    "checkpoint(lambda t: t.sin().tanh(), {}, use_reentrant=False)",
    "checkpoint(lambda t: t.cos() * t, {}, use_reentrant=True)",
]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} * {}", "{} / ({} * 0.1).cos()", "torch.stack([{}.sum(), {}.mean()])"]
WRITES = [
    "{}.add_(1)",
    "{}.mul_(0.5)",
    "{}.zero_()",
    "{}.fill_(0.25)",
    "{}.sigmoid_()",
    "{}.tanh_()",
    "{}.sin_()",
    "{}.relu_()",
    "{}.neg_()",
    "{}.clamp_(max=0.7)",
    "{} -= 0.3",
    "TanhInPlace.apply({})",
]
BINARY_WRITES = ["{}.add_({})", "{}.mul_({})", "{}.copy_({})", "{} -= {}", "{}[...] = {}"]


def broadcasts_to(shape, target):
    return len(shape) <= len(target) and all(s in (1, t) for s, t in zip(shape[::-1], target[::-1], strict=False))


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = [PRELUDE]
        self.scope = {}
        self.names = []
        self.failed = False
        exec(PRELUDE, self.scope)

    def emit(self, statement, *made):
        if not self.failed:
            self.lines.append(statement)
            try:
                exec(statement, self.scope)
                self.names += made
            except (RuntimeError, IndexError):
                self.failed = True

    def assign(self, expression, prefix=""):
        name = f"t{len(self.names)}"
        self.emit(f"{prefix}{name} = {expression}", name)

    def pick(self, suits=lambda tensor: True):
        """A tensor's name, most likely a recent one. Now and then it is one that does not suit."""
        fitting = [name for name in self.names if suits(self.scope[name])]
        names = fitting if fitting and self.random.random() > 0.02 else self.names
        return self.random.choices(names, weights=range(1, len(names) + 1))[0]

    def partner(self, name):
        shape = self.scope[name].shape
        return self.random.choice([other for other in self.names if broadcasts_to(self.scope[other].shape, shape)])

    def leaf(self, requires_grad=None):
        requires_grad = self.random.random() < 0.6 if requires_grad is None else requires_grad
        self.assign(f"torch.rand({self.random.choice(SHAPES)}, dtype=torch.float64, requires_grad={requires_grad})")

    def unary(self):
        self.assign(self.random.choice(UNARY).format(self.pick()))

    def binary(self):
        name = self.pick()
        if self.scope[name].dim() == 2 and self.random.random() < 0.2:
            self.assign(f"{name} @ {name}.t()")
        else:
            self.assign(self.random.choice(BINARY).format(*self.random.sample([name, self.partner(name)], 2)))

    def view_of(self, name):
        tensor, choose = self.scope[name], self.random.choice
        forms = [".reshape(-1)", ".unsqueeze(0)", ".squeeze()", f".view_as({name})"]
        if tensor.dim() > 0:
            size = tensor.shape[0]
            forms += [f"[{self.random.randrange(size)}]", "[..., -1]", "[::2]", ".transpose(0, -1)"] * 2
            forms += ["[1:]", "[:-1]", ".narrow(0, 1, 1)"] if size > 1 else []
        if tensor.dim() == 2:
            forms += [".t()", ".diagonal()", "[:, 0]"]
        if tensor.numel() < 10 and self.random.random() < 0.3:
            forms.append(f".expand({(2, *tensor.shape)})")
        return name + choose(forms)

    def view(self):
        self.assign(self.view_of(self.pick()), "with torch.no_grad(): " if self.random.random() < 0.06 else "")

    def special_view(self):
        name = self.pick()
        forms = ["Reverse.apply({})"]
        if self.scope[name].dim() > 0:
            forms += ["{}.unbind(0)[0]", "{}.chunk(2, -1)[-1]", "{}.split(1)[0]"]
        self.assign(self.random.choice(forms).format(name))

    def write(self):
        name = self.pick(lambda tensor: not tensor.requires_grad or not base_of(tensor).is_leaf)
        if self.random.random() < 0.35 and self.scope[name].dim() > 0:
            self.emit(f"{name}[{self.random.choice(['0', '-1', ':1', '..., 0'])}] = {self.pick()}.sum()")
        elif self.random.random() < 0.3:
            partner = self.partner(name)
            if has_defined_result(self.scope[name], self.scope[partner]):
                self.emit(self.random.choice(BINARY_WRITES).format(name, partner))
        elif self.random.random() < 0.1:
            self.emit(f"{name}[{name} > 0.61] = 0.125")
        else:
            self.emit(self.random.choice(WRITES).format(name))

    def hidden_write(self):
        form = self.random.choice(["with torch.no_grad(): {}.mul_(0.5)", "{}.detach().add_(1)", "{}.data.mul_(0.5)"])
        self.emit(form.format(self.pick()))

    def detach(self):
        if self.random.random() < 0.5:
            name = self.pick(lambda tensor: not tensor._is_view() and not tensor.is_leaf)
            if self.random.random() < 0.5:
                self.assign(self.random.choice(UNARY).format(name))  # Which may save it.
            self.emit(f"{name}.detach_()")
        else:
            self.assign(
                self.random.choice(["{}.detach()", "{}.data", "{}.detach().requires_grad_()"]).format(self.pick())
            )

    def watch(self):
        # PyTorch crashes in register_hook on a stale view, so read grad_fn first, which rebuilds it.
        form = self.random.choice(["{0}.retain_grad()", "{0}.grad_fn; {0}.register_hook(lambda grad: grad * 2)"])
        self.emit(form.format(self.pick(lambda tensor: tensor.requires_grad)))

    def backward(self):
        root = f"{self.pick(lambda tensor: tensor.requires_grad)}.sum()"
        if self.random.random() < 0.5:
            root = f"({root} + {self.pick()}.mean())"
        options = self.random.choice(["", "", "retain_graph=True", "retain_graph=True", "create_graph=True"])
        wanted = self.pick(lambda tensor: tensor.requires_grad)
        form = self.random.random()
        if form < 0.75:
            self.emit(f"{root}.backward({options})")
        elif form < 0.85:
            self.emit(f"{root}.backward(inputs=[{wanted}], {options})")
        else:
            self.assign(f"torch.autograd.grad({root}, {wanted}, materialize_grads=True, {options})[0]")

    def program(self):
        weights = {
            self.leaf: 1,
            self.unary: 8,
            self.binary: 4,
            self.view: 7,
            self.special_view: 1,
            self.write: 6,
            self.hidden_write: 0.7,
            self.detach: 1.5,
            self.watch: 1,
            self.backward: 2,
        }
        self.leaf(requires_grad=True)
        self.unary()
        for statement in self.random.choices(list(weights), list(weights.values()), k=self.random.randint(6, 20)):
            statement()
        self.backward()
        return "\n".join(self.lines) + "\n"


def has_defined_result(target, operand):
    """PyTorch detects an operand that overlaps the target only if both are dense; else the result is arbitrary."""
    shared = target.untyped_storage().data_ptr() == operand.untyped_storage().data_ptr()
    return not shared or target is operand or (target.is_contiguous() and operand.is_contiguous())


def base_of(tensor):
    return tensor._base if tensor._is_view() else tensor


def generate(seed):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Generator(seed).program()
