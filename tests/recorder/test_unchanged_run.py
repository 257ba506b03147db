"""Tools that look at a run from inside see what they would see unrecorded, and a changed PyTorch kills no script."""

import ast

import pytest
from support.archives import events_of, manifest_of
from support.forked_runs import run_forked
from support.paths import PACKAGE, ROOT

SCRIPTS = sorted((ROOT / "tests/recorder/unchanged").glob("*.py"))
GAPS = {"tracing": {"jit_trace"}, "python_state": {"function_transform"}}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_run_is_the_same(script, tmp_path):
    plain, recorded = run_forked(script, tmp_path), run_forked(script, tmp_path, record=[])
    assert plain.stdout and plain.error is None
    assert (recorded.status, recorded.stdout, recorded.error) == (plain.status, plain.stdout, None)
    manifest = manifest_of(tmp_path / "run.rgz")
    assert manifest["problems"] == []
    assert {gap["kind"] for gap in manifest["unseen"]} == GAPS.get(script.stem, set())
    assert any(event["e"] == "backward" for event in events_of(tmp_path / "run.rgz"))


@pytest.mark.parametrize(
    "name",
    [
        "torch._C._current_autograd_node",
        "torch.utils.checkpoint._checkpoint_hook",
        "torch._dynamo.eval_frame.skip_code",
    ],
)
def test_a_missing_private_name_is_reported_and_the_script_goes_on(name, run_text, tmp_path):
    outcome = run_text(
        f"""
        import retrograde
        del {name}
        before = dict(vars(torch.Tensor))
        with retrograde.record("run.rgz"):
            torch.ones(2, requires_grad=True).sum().backward()
        print(before == dict(vars(torch.Tensor)))
        """,
        options=None,
    )
    assert (outcome.status, outcome.stdout) == (0, "True\n")
    assert "is not supported" in outcome.stderr and name in outcome.stderr
    assert not (tmp_path / "run.rgz").exists()


def test_every_native_name_in_use_is_checked_at_the_start():
    checked = (PACKAGE / "retrograde/pytorch/private_names.py").read_text().replace(".", " ").split()
    used = {
        node.attr
        for path in PACKAGE.glob("retrograde/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "native"
    }
    assert sorted(used.difference(checked)) == []
