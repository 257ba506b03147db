import json

import pytest
from safetensors.torch import load_file
from support import oracle
from support.paths import CASES

COS_COS = CASES / "partition/cos_cos.py"


def test_json_has_the_promised_fields(run_retrograde):
    result = json.loads(run_retrograde("partition", "--json", COS_COS, status=0).stdout)
    figures = ["schema", "eager_activation_bytes", "activation_bytes", "input_bytes", "gradients_match"]
    assert [result[key] for key in figures] == [1, 524288, 262144, 0, True]
    assert [(node["name"], node["op"], node["bytes"]) for node in result["saved"]] == [("add_2", "add", 262144)]
    assert [(node["name"], node["op"]) for node in result["recomputed"]] == [("cos", "cos")]


def test_text_says_what_is_saved_and_why(run_retrograde):
    text = run_retrograde("partition", COS_COS, status=0).stdout
    assert "add_2" in text and "cheapest thing to keep" in text
    assert text.endswith("The gradients match the eager run.\n")


def test_a_dropped_result_is_an_invalid_partition(run_retrograde):
    script = CASES / "partition/returned_as_is.py"
    (finding,) = json.loads(run_retrograde("partition", "--json", "--drop", "exp", script, status=1).stdout)["findings"]
    assert finding["kind"] == "invalid-partition"
    assert "torch.exp(x)" in script.read_text().splitlines()[finding["caused_at"]["line"] - 1]


def test_backward_picks_a_call(run_retrograde, tmp_path):
    script = tmp_path / "two.py"
    script.write_text(
        "import torch\nx = torch.ones(8, requires_grad=True)\nx.exp().sum().backward()\nx.sum().backward()\n"
    )

    def eager_bytes(*flags):
        return json.loads(run_retrograde("partition", "--json", *flags, script, status=0).stdout)[
            "eager_activation_bytes"
        ]

    assert (eager_bytes("--backward", "1"), eager_bytes()) == (32, 0)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--budget", "1.5"], "from 0 to 1"),
        (["--backward", "2"], "1 backward call"),
        (["--save", "nothing"], "no node `nothing`"),
        (["--save", "cos", "--drop", "cos"], "two ways"),
        (["--method", "greedy"], "min-cut, default or compiled"),
    ],
)
def test_bad_flags_are_refused(run_retrograde, flags, words):
    assert words in run_retrograde("partition", *flags, COS_COS, status=2).stderr


@pytest.mark.parametrize("model", ["resnet18", "gpt2"])
def test_recordings_partition(run_retrograde, recording_of, model):
    recording = recording_of(CASES / f"models/{model}.py", status=0)
    full, half = (
        json.loads(run_retrograde("partition", "--json", "--budget", budget, recording, status=0).stdout)
        for budget in (1, 0.5)
    )
    assert full["gradients_match"] and half["gradients_match"]
    assert 0 < full["activation_bytes"] <= full["eager_activation_bytes"]
    assert half["activation_bytes"] <= full["activation_bytes"]
    assert not {"mm", "addmm", "bmm", "convolution", "bernoulli"} & {node["op"] for node in full["recomputed"]}


@pytest.mark.parametrize("script", sorted(CASES.glob("partition/*.py")), ids=lambda path: path.stem)
def test_eager_gradients_equal_pytorchs(run_retrograde, tmp_path, script):
    expected = oracle.run(script.read_text())
    run_retrograde("dump", "--tensors", tmp_path / "tensors.safetensors", script, status=0)
    ours = load_file(tmp_path / "tensors.safetensors")
    gradients = {name: t.grad for name, t in expected.tensors.items() if t.is_leaf and t.requires_grad}
    assert gradients
    for name, gradient in gradients.items():
        assert (ours[f"{name}.grad"] - gradient).norm() <= 1e-3 * gradient.norm(), name
