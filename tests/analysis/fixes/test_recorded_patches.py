"""The first patch for a recording is the one that the program needs."""

import json
import os
import shutil

import pytest
from support.paths import CASES

# The lines that it adds or moves, model-labelled.
FIRST_PATCHES = {
    "fixes/accumulating_uncleared": ["        opt.zero_grad()"],
    "fixes/activation_grad": ["hidden.retain_grad()"],
    "fixes/actor_critic": ["    q = critic(actor(s))  # the value", "    actor_loss = -q.mean()"],
    "fixes/additive_mask": [
        "    bias = torch.zeros(2, 1, 3).masked_fill(padding[:, None], torch.finfo(torch.float32).min)"
    ],
    "fixes/appended_layers": ["    self.layers = nn.ModuleList()"],
    "fixes/by_hand": ["            p.grad = None"],
    "fixes/cell_attribute": ["    net.h = net.h.detach()"],
    "fixes/cleared_before_step": ["    opt.zero_grad()"],
    "fixes/clip_early": ["    nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # keep it stable"],
    "fixes/column_loss": ["    F.mse_loss(model(x).squeeze(-1), targets).backward()"],
    "fixes/computed_in_init": ["        self.scale = self.log_scale.exp()"],
    "fixes/ctc_module": ["net, criterion = nn.Linear(3, 5), nn.CTCLoss(blank=0, zero_infinity=True)"],
    "fixes/decorated": [],
    "fixes/encoded_once": ["        features = model[:2](x)", "        scaled = features * 2"],
    "fixes/head_replaced": ["model[2] = nn.Linear(8, 1)"],
    "fixes/hidden_used_after": ["        if self.h is not None:", "            self.h = self.h.detach()"],
    "fixes/inplace_layer": ["model = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.Dropout(0.5), nn.Linear(4, 1))"],
    "fixes/lstm_tuple": ["    state = tuple(part.detach() for part in state)"],
    "fixes/no_backward": ["    loss.backward()"],
    "fixes/no_step": ["    opt.step()"],
    "fixes/parameter_converted": ["        self.bias = nn.Parameter(torch.zeros(4).to(torch.float64))"],
    "fixes/rewrapped": ["    loss = F.mse_loss(model(x), y)"],
    "fixes/scaled_leaf": ["w = (torch.randn(3, requires_grad=True) * 0.1).detach().requires_grad_()"],
    "fixes/to_numpy": ["print(out.detach().numpy().mean())"],
    "field/convnet_skip_connection": ["        y = y + x"],
    "field/expert_router_balance": ["    evenness = torch.stack(penalties).mean()"],
    "field/policy_gradient_episode_terms": ["        self.terms.clear()"],
    "field/position_table_after_validation": ["    with torch.no_grad():"],
    "field/siamese_duplicate_pairs": ["    distance = squared.clamp(min=1e-12).sqrt()"],
    "field/streaming_gru_retained_graph": ["    loss.backward()", "    memory = memory.detach()"],
}


def first_fixes(result):
    return json.loads(result.stdout)["findings"][0]["fixes"]


@pytest.mark.parametrize("name", FIRST_PATCHES)
def test_the_first_patch(name, recording_of, run_retrograde):
    fixes = first_fixes(run_retrograde("check", "--json", recording_of(CASES / f"{name}.py"), status=1))
    assert not any(fix["verified"] for fix in fixes)
    added = [line[1:] for line in fixes[0]["patch"].splitlines()[2:] if line.startswith("+")]
    assert added == FIRST_PATCHES[name]


@pytest.mark.skipif(not os.environ.get("RETROGRADE_FULL"), reason="runs each program twice")
@pytest.mark.parametrize("script", sorted((CASES / "fixes").glob("*.py")), ids=lambda path: path.stem)
def test_pytorch_accepts_it(script, run_fix, tmp_path):
    shutil.copy(script, tmp_path)
    result = run_fix(tmp_path, "--json", "--trials", "1", script.name)
    assert first_fixes(result)[0]["verified"], result.stderr


def test_a_line_that_only_leads_to_the_op_is_not_rewritten(recording_of, run_retrograde):
    fixes = first_fixes(run_retrograde("check", "--json", recording_of(CASES / "fixes/inplace_layer.py")))
    assert [fix["patch"] for fix in fixes[1:]] == [None, None]


def test_without_values_the_replay_says_nothing_of_a_clamp(recording_of, run_retrograde):
    recording = recording_of(CASES / "verdicts/nan_without_values.py", options=["--values", "0"])
    fix = first_fixes(run_retrograde("check", "--json", recording))[0]
    assert fix["tried"] is None and "(h * 0).clamp(min=1e-12).sqrt()" in fix["patch"]
