"""Small training loops, with model-labelled verdicts. Each body follows PRELUDE, and `# blame` marks the line at fault."""

PRELUDE = """\
import copy
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import SGD, Adam

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)


def net(inputs=4, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def fit(model, optimizer, steps=5):
    for _ in range(steps):
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()
        optimizer.step()


"""

# Established practice, which gets no warning.
CORRECT = {
    "gan": """
generator, critic = net(4, 4), net()
g, d = Adam(generator.parameters()), Adam(critic.parameters())
for step in range(6):
    critic.zero_grad()
    F.softplus(-critic(x)).mean().backward()
    fake = generator(torch.randn(16, 4))
    F.softplus(critic(fake.detach())).mean().backward()
    d.step()
    generator.zero_grad()
    F.softplus(-critic(fake)).mean().backward()
    g.step()
""",
    "gan_without_detach_and_with_a_rare_generator_step": """
generator, critic = net(4, 4), net()
g, d = Adam(generator.parameters()), Adam(critic.parameters())
for step in range(9):
    d.zero_grad()
    (critic(generator(torch.randn(16, 4))).tanh().mean() - critic(x).mean()).backward()
    d.step()
    if step % 3 == 0:
        g.zero_grad()
        (-critic(generator(torch.randn(16, 4))).mean()).backward()
        g.step()
""",
    "target_network_that_is_not_detached": """
class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.online = net()
        self.optimizer = Adam(self.online.parameters())
        self.target = copy.deepcopy(self.online)
agent = Agent()
for step in range(6):
    agent.optimizer.zero_grad()
    F.mse_loss(agent.online(x), y + 0.9 * agent.target(x)).backward()
    agent.optimizer.step()
""",
    "moving_average_teacher": """
student = net()
optimizer = SGD(student.parameters(), 0.1)
teacher = copy.deepcopy(student)
for step in range(6):
    optimizer.zero_grad()
    (F.mse_loss(student(x), y) + F.mse_loss(student(x), teacher(x))).backward()
    optimizer.step()
    for t, s in zip(teacher.parameters(), student.parameters()):
        t.data.mul_(0.9).add_(s.data, alpha=0.1)
""",
    "perceptual_loss_made_after_the_optimizer": """
model = net(4, 4)
optimizer = Adam(model.parameters())
features = net(4, 4)
for step in range(5):
    optimizer.zero_grad()
    F.mse_loss(features(model(x)), features(x)).backward()
    optimizer.step()
""",
    "teacher_hidden_in_a_list": """
class Student(nn.Module):
    def __init__(self, teacher):
        super().__init__()
        self.body, self.teacher = net(), [teacher]
    def forward(self, x):
        return self.body(x) + 0.1 * self.teacher[0](x)
model = Student(net())
fit(model, Adam(model.parameters()))
""",
    "frozen_layers_also_listed": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.stages = [self.a, self.b]
    def forward(self, x):
        return self.head(self.b(self.a(x)))
model = Model()
fit(model, Adam(model.head.parameters()))
""",
    "head_first_and_then_everything": """
model = net()
fit(model, Adam(model[2].parameters()))
fit(model, Adam(model.parameters()))
""",
    "an_optimizer_that_is_replaced_before_use": """
model = net()
optimizer = Adam(model.parameters())
optimizer = Adam(model[2].parameters())
fit(model, optimizer)
""",
    "stages_that_clear_at_different_ends": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
fit(model, optimizer)
for step in range(5):
    F.l1_loss(model(x), y).backward()
    optimizer.step()
    optimizer.zero_grad()
""",
    "folds": """
for fold in range(4):
    model = net()
    fit(model, Adam(model.parameters()), 3)
""",
    "sharpness_aware": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    F.mse_loss(model(x), y).backward()
    with torch.no_grad():
        shifts = [0.05 * p.grad / p.grad.norm() for p in model.parameters()]
        torch._foreach_add_(list(model.parameters()), shifts)
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    with torch.no_grad():
        torch._foreach_sub_(list(model.parameters()), shifts)
    optimizer.step()
    optimizer.zero_grad()
""",
    "attack_on_the_weights_between_accumulations": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(4):
    saved = model[0].weight.data.clone()
    for k in range(3):
        F.mse_loss(model(x), y).backward()
        model[0].weight.data.add_(0.01 * model[0].weight.grad.sign())
    model[0].weight.data.copy_(saved)
    optimizer.step()
    optimizer.zero_grad()
""",
    "maml": """
model = net()
optimizer = Adam(model.parameters())
for step in range(4):
    optimizer.zero_grad()
    for task in range(2):
        weights = dict(model.named_parameters())
        inner = F.mse_loss(torch.func.functional_call(model, weights, x), y)
        grads = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
        weights = {name: w - 0.1 * g for (name, w), g in zip(weights.items(), grads)}
        F.mse_loss(torch.func.functional_call(model, weights, x), y).backward()
    optimizer.step()
""",
    "reptile": """
model = net()
outer = SGD(model.parameters(), 0.5)
for step in range(4):
    learner = copy.deepcopy(model)
    fit(learner, SGD(learner.parameters(), 0.1), 3)
    for p, q in zip(model.parameters(), learner.parameters()):
        p.grad = p.data - q.data
    outer.step()
    outer.zero_grad()
""",
    "first_order_maml_on_copies": """
model = net()
outer = SGD(model.parameters(), 0.1)
for step in range(5):
    learner = copy.deepcopy(model)
    F.mse_loss(learner(x), y).backward()
    for p, q in zip(model.parameters(), learner.parameters()):
        p.grad = q.grad
    outer.step()
""",
    "gradients_from_grad": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    for p, g in zip(model.parameters(), torch.autograd.grad(F.mse_loss(model(x), y), list(model.parameters()))):
        p.grad = g
    clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
""",
    "gradient_surgery": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(4):
    parts = []
    for loss in (F.mse_loss, F.l1_loss):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        parts.append([p.grad.clone() for p in model.parameters()])
    for p, a, b in zip(model.parameters(), *parts):
        p.grad.copy_(a + b)
    optimizer.step()
""",
    "master_weights": """
model = net().bfloat16()
masters = [p.detach().float().requires_grad_() for p in model.parameters()]
optimizer = Adam(masters, 1e-4)
for step in range(6):
    model.zero_grad()
    F.mse_loss(model(x.bfloat16()).float(), y).backward()
    for p, master in zip(model.parameters(), masters):
        master.grad = p.grad.float()
    optimizer.step()
    for p, master in zip(model.parameters(), masters):
        p.data.copy_(master)
""",
    "cleared_in_unusual_ways": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
first, second, third, fourth = model.parameters()
for step in range(5):
    F.mse_loss(model(x), y).backward()
    optimizer.step()
    torch._foreach_zero_([first.grad])
    second.grad.data.mul_(0)
    third.grad = torch.zeros_like(third)
    del fourth.grad
""",
    "one_flat_buffer_of_gradients": """
model = net()
flat = torch.zeros(sum(p.numel() for p in model.parameters()))
for p, part in zip(model.parameters(), flat.split([p.numel() for p in model.parameters()])):
    p.grad = part.view_as(p)
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    flat.zero_()
    F.mse_loss(model(x), y).backward()
    optimizer.step()
""",
    "momentum_kept_in_the_gradient": """
model = net()
optimizer = SGD(model.parameters(), 0.02)
for step in range(5):
    F.mse_loss(model(x), y).backward()
    optimizer.step()
    for p in model.parameters():
        p.grad *= 0.9
""",
    "an_optimizer_that_clears": """
class Clearing(torch.optim.Optimizer):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= 0.1 * p.grad
            p.grad.zero_()
model = net()
optimizer = Clearing(model.parameters(), {})
for step in range(5):
    F.mse_loss(model(x), y).backward()
    optimizer.step()
""",
    "two_optimizers_share_an_encoder": """
encoder, a, b = net(4, 4), net(), net()
first = Adam([*encoder.parameters(), *a.parameters()])
second = Adam([*encoder.parameters(), *b.parameters()])
for step in range(4):
    for head, optimizer in ((a, first), (b, second)):
        optimizer.zero_grad(set_to_none=False)
        F.mse_loss(head(encoder(x)), y).backward()
        optimizer.step()
""",
    "a_schedule_is_wound_forward": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
for _ in range(5):
    optimizer.step()
    scheduler.step()
fit(model, optimizer)
""",
    "no_gradient_needed": """
class Search(torch.optim.Optimizer):
    def step(self, loss):
        for p in self.param_groups[0]["params"]:
            p.data -= 0.01 * loss.item() * torch.randn_like(p)
model = net()
optimizer = Search(model.parameters(), {})
for step in range(5):
    optimizer.step(F.mse_loss(model(x), y))
""",
    "warm_up_without_steps": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for _ in range(4):
    F.mse_loss(model(x), y).backward()
    optimizer.zero_grad()
fit(model, optimizer)
""",
    "saliency_by_a_hook": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
maps = []
for step in range(4):
    fit(model, optimizer, 1)
    hidden = model[0](x)
    hidden.register_hook(lambda gradient: maps.append(gradient.clone()))
    model[1:](hidden).sum().backward()
    model.zero_grad()
""",
    "batches_with_a_spike_are_dropped": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(20):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    if step not in (3, 9, 10, 16):
        optimizer.step()
""",
    "attack_with_an_idle_optimizer": """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    image = x.clone().requires_grad_()
    model.zero_grad()
    F.mse_loss(model(image), y).backward()
    x = x + 0.01 * image.grad.sign()
""",
    "points_of_an_equation_on_the_module": """
class Solver(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.points = net(1), torch.rand(16, 1, requires_grad=True)
    def forward(self, _):
        u = self.body(self.points)
        return u + torch.autograd.grad(u.sum(), self.points, create_graph=True)[0]
model = Solver()
fit(model, Adam(model.parameters()))
""",
    "a_clip_that_only_measures_and_a_fused_step": """
model = net()
optimizer = Adam(model.parameters(), fused=True)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
for step in range(5):
    optimizer.zero_grad()
    scaler.scale(F.mse_loss(model(x), y)).backward()
    clip_grad_norm_(model.parameters(), float("inf"))
    clip_grad_norm_(model.parameters(), 0.01 * scaler.get_scale())
    scaler.step(optimizer)
    scaler.update()
""",
    "a_group_at_rate_zero_in_bfloat16": """
model, x, y = net().bfloat16(), x.bfloat16(), y.bfloat16()
fit(model, Adam([{"params": model[0].parameters(), "lr": 0.0}, {"params": model[2].parameters()}], 0.02))
""",
    "a_warm_up_that_has_not_ended": """
model, x, y = net().bfloat16(), x.bfloat16(), y.bfloat16()
optimizer = Adam(model.parameters(), 0.02)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10_000)
for step in range(6):
    fit(model, optimizer, 1)
    scheduler.step()
""",
    "reentrant_checkpoints": """
from torch.utils.checkpoint import checkpoint
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    optimizer.zero_grad()
    F.mse_loss(checkpoint(model[1:], model[0](x), use_reentrant=True), y).backward()
    optimizer.step()
""",
    "one_spike_and_a_recovery": """
model = net()
optimizer = Adam(model.parameters(), 0.01)
for step in range(8):
    optimizer.zero_grad()
    F.mse_loss(model(x), y * (1e8 if step == 7 else 1)).backward()
    optimizer.step()
""",
}

# By name: the kind, words that the finding must have, and the body.
FAULTY = {
    "a_converted_parameter": ("unstepped-parameter", "`model.gain`", """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = net()
        self.gain = nn.Parameter(torch.ones(1, dtype=torch.float64)).to(torch.float32)  # blame
    def forward(self, x):
        return self.gain * self.body(x)
model = Model()
fit(model, Adam(model.parameters()))
"""),
    "a_plain_tensor": ("unstepped-parameter", "`model.gain`", """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = net()
        self.gain = torch.ones(1, requires_grad=True)  # blame
    def forward(self, x):
        return self.gain * self.body(x)
model = Model()
fit(model, Adam(model.parameters()))
"""),
    "heads_in_a_dict": ("unstepped-parameter", "`model.heads['a'].weight`", """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = net(4, 4)
        self.heads = {name: nn.Linear(4, 1) for name in "ab"}  # blame
    def forward(self, x):
        return sum(head(self.body(x)) for head in self.heads.values())
model = Model()
fit(model, Adam(model.parameters()))
"""),
    "a_plain_list_in_each_fold": ("unstepped-parameter", "plain list", """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = net(4, 4)
        self.heads = [nn.Linear(4, 1), nn.Linear(4, 1)]  # blame
    def forward(self, x):
        return sum(head(self.body(x)) for head in self.heads)
for fold in range(4):
    model = Model()
    fit(model, Adam(model.parameters()), 3)
"""),
    "a_layer_made_in_forward": ("unstepped-parameter", "anew", """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = net(4, 4)
    def forward(self, x):
        return nn.Linear(4, 1)(self.body(x))  # blame
model = Model()
fit(model, Adam(model.parameters()))
"""),
    "a_head_replaced_between_stages": ("unstepped-parameter", "`model.2.weight`", """
model = net()
optimizer = Adam(model.parameters())
fit(model, optimizer)
model[2] = nn.Linear(8, 1)  # blame
fit(model, optimizer)
"""),
    "a_model_built_again": ("unstepped-parameter", "after `Adam` is built", """
def build():
    first = nn.Linear(4, 8)
    return nn.Sequential(first, nn.Linear(8, 1))
model = build()
optimizer = Adam(model.parameters())
model = build()  # blame
fit(model, optimizer)
"""),
    "the_optimizer_of_another_model": ("unstepped-parameter", "another model", """
baseline, model = net(), net()
optimizer = Adam(baseline.parameters())  # blame
fit(model, optimizer)
"""),
    "one_of_two_optimizers_never_steps": ("unstepped-parameter", "`SGD` never steps", """
model = net()
body = Adam(model[0].parameters())
head = SGD(model[2].parameters(), 0.1)  # blame
for step in range(5):
    model.zero_grad()
    F.mse_loss(model(x), y).backward()
    body.step()
"""),
    "cleared_between_backward_and_step": ("discarded-gradient", "no gradient", """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    F.mse_loss(model(x), y).backward()
    optimizer.zero_grad()  # blame
    optimizer.step()
"""),
    "cleared_between_two_losses": ("discarded-gradient", "nothing of that loss", """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    model.zero_grad()  # blame
    model(x).abs().mean().backward()
    optimizer.step()
"""),
    "cleared_by_hand_in_each_micro_batch": ("discarded-gradient", "last of 2", """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(4):
    for part in range(2):
        for p in model.parameters():
            if p.grad is not None:
                p.grad.data.zero_()  # blame
        F.mse_loss(model(x), y).backward()
    optimizer.step()
"""),
    "the_wrong_optimizer_is_cleared": ("stale-gradient", "other parameters", """
generator, critic = net(4, 4), net()
g, d = Adam(generator.parameters()), Adam(critic.parameters())
for step in range(5):
    d.zero_grad()
    (critic(generator(x).detach()) - critic(x)).sigmoid().mean().backward()
    d.step()
    d.zero_grad()
    (-critic(generator(x))).mean().backward()  # blame
    g.step()
"""),
    "cleared_once_an_epoch_and_logged": ("stale-gradient", "as many as 3", """
model = net()
optimizer = SGD(model.parameters(), 0.01)
for epoch in range(2):
    optimizer.zero_grad()
    for batch in range(3):
        F.mse_loss(model(x), y).backward()  # blame
        optimizer.step()
        norms = [p.grad.norm().item() for p in model.parameters()]
"""),
    "never_cleared_by_hand": ("stale-gradient", "`w`", """
w = torch.zeros(4, 1, requires_grad=True)
for step in range(5):
    F.mse_loss(x @ w, y).backward()  # blame
    w.data -= 0.01 * w.grad
"""),
    "a_closure_that_does_not_clear": ("stale-gradient", "`LBFGS`", """
model = net()
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=2)
def closure():
    loss = F.mse_loss(model(x), y)
    loss.backward()  # blame
    return loss
for step in range(4):
    optimizer.step(closure)
"""),
    "no_backward_for_the_generator": ("missing-backward", "`g_loss`", """
generator, critic = net(4, 4), net()
g, d = Adam(generator.parameters()), Adam(critic.parameters())
for step in range(5):
    d.zero_grad()
    (critic(torch.randn(16, 4)) - critic(x)).sigmoid().mean().backward()
    d.step()
    g.zero_grad()
    g_loss = -critic(generator(x)).mean()
    g.step()  # blame
"""),
    "clipped_before_backward": ("misplaced-clip", "before backward", """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), y)
    clip_grad_norm_(model.parameters(), 0.1)  # blame
    loss.backward()
    optimizer.step()
"""),
    "clipped_after_the_step": ("misplaced-clip", "after the update", """
model = net()
optimizer = SGD(model.parameters(), 0.1)
for step in range(5):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()
    clip_grad_value_(model.parameters(), 0.1)  # blame
"""),
    "clipped_while_scaled_for_a_fused_step": ("misplaced-clip", "threshold of 5", """
model = net()
optimizer = Adam(model.parameters(), fused=True)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
for step in range(5):
    optimizer.zero_grad()
    scaler.scale(F.mse_loss(model(x), y)).backward()
    clip_grad_norm_(model.parameters(), max_norm=5)  # blame
    scaler.step(optimizer)
    scaler.update()
"""),
    "a_rate_too_small_for_float32": ("lost-update", "float32", """
model = net()
optimizer = SGD(model.parameters(), 1e-12)
for step in range(5):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()  # blame
"""),
    "slow_divergence_by_hand": ("divergence", "overflows", """
w = torch.zeros(4, 1, requires_grad=True)
for step in range(120):
    F.mse_loss(x @ w, y).backward()
    with torch.no_grad():
        w -= 1.1 * w.grad  # blame
    w.grad = None
"""),
    "divergence_that_a_guard_stops": ("divergence", "RuntimeError", """
model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 16), nn.Linear(16, 1))
optimizer = SGD(model.parameters(), 0.9)
for step in range(60):
    loss = F.mse_loss(model(x), 3 * y)
    if not loss.isfinite():
        raise RuntimeError("not finite")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # blame
"""),
    "no_epsilon": ("non-finite-update", "0/0", """
model = nn.Linear(4, 1)
x[:, 0] = 0
optimizer = Adam(model.parameters(), eps=0.0)
for step in range(3):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()  # blame
"""),
}  # fmt: skip
