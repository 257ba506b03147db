"""A NaN is followed to its birth with values or without, and an exception that follows from it ends its story."""

import json

import pytest

START = "import numpy as np\nimport torch\nfrom torch import nn\n\nmodel = nn.Linear(4, 2)\n"
UPDATE = "    optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()\n"
PROGRAMS = {
    "anomaly mode": (
        "non-finite-gradient",
        None,
        """
torch.autograd.set_detect_anomaly(True)
zeros = model(torch.ones(4)) * 0
length = (zeros * zeros).sum().sqrt()  # blame
length.backward()
""",
    ),
    "a loss function that checks its input": (
        "non-finite-loss",
        2,
        """
optimizer = torch.optim.Adam(model.parameters())
for step in range(4):
    rows = torch.from_numpy(np.full((3, 4), np.nan if step == 2 else 1, np.float32))  # blame
    loss = nn.functional.binary_cross_entropy(model(rows).sigmoid(), torch.ones(3, 2))
"""
        + UPDATE,
    ),
    "a distribution that checks the next iteration's parameters": (
        "non-finite-gradient",
        2,
        """
optimizer = torch.optim.Adam(model.parameters())
for step in range(6):
    out = model(torch.randn(5, 4))
    loss = -torch.distributions.Normal(out[:, 0], out[:, 1].exp()).log_prob(torch.zeros(5)).mean()
    if step == 2:
        loss = loss + (out - out).sqrt().sum()  # blame
"""
        + UPDATE,
    ),
}


def blamed_line(script):
    return next(number for number, line in enumerate(script.read_text().splitlines(), 1) if line.endswith("# blame"))


@pytest.mark.parametrize("values", ["512MB", "0"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_exception_is_no_finding_of_its_own(run_retrograde, recording_of, tmp_path, name, values):
    kind, iteration, body = PROGRAMS[name]
    script = tmp_path / "train.py"
    script.write_text(START + body)
    checked = run_retrograde("check", "--json", recording_of(script, options=["--values", values], status=1), status=1)
    (finding,) = json.loads(checked.stdout)["findings"]
    assert (finding["kind"], finding["severity"], finding["iteration"]) == (kind, "error", iteration)
    assert finding["caused_at"]["line"] == blamed_line(script)
    assert finding["story"][-1]["at"] == finding["raised_at"]


BIRTHS = {
    "through views": """
hidden = (model(torch.randn(6, 4)) - 9).log()  # blame
(hidden.view(3, 4).t()[1:] @ torch.ones(3, 2)).exp().sum().backward()
""",
    "in a term of a sum of gradients": """
hidden = model(torch.ones(4)).tanh()
fine = hidden.pow(2).mean()
spoilt = (hidden * 0).sqrt().sum()  # blame
(fine + spoilt + hidden.exp().sum()).backward()
""",
    "behind a mask that is a view": """
mask = torch.full((4, 2), float("-inf"))
scores = model(torch.ones(3, 4)) + mask[:3]
weights = scores.softmax(1)  # blame
(weights * torch.rand(3, 2)).sum().backward()
""",
    "in a write to a part": """
hidden = model(torch.ones(3, 4)) - 9
hidden[1].log_()  # blame
hidden.flatten().pow(2).sum().backward()
""",
    "in a branch that is left out": """
hidden = model(torch.ones(3, 4)) - 9
roots = hidden.sqrt()  # blame
torch.where(hidden > 0, roots, hidden).sum().backward()
""",
}


@pytest.mark.parametrize("name", BIRTHS)
def test_the_flags_alone_find_the_birth(run_retrograde, recording_of, tmp_path, name):
    script = tmp_path / "train.py"
    script.write_text(START + BIRTHS[name])
    checked = run_retrograde("check", "--json", recording_of(script, options=["--values", "0"], status=0), status=1)
    (finding,) = json.loads(checked.stdout)["findings"]
    assert (finding["kind"], finding["caused_at"]["line"]) == ("non-finite-gradient", blamed_line(script))
