"""The engine follows the ops that a GPU chooses, and a repro of a fault at one runs on a CPU."""

import json
from pathlib import Path

import pytest
from support.forked_runs import run_forked
from support.run_store import Program

SCRIPT = Path(__file__).with_name("device_layers.py")
NODES = {
    "batch_norm": "CudnnBatchNormBackward0",
    "batch_norm_in_eval": "CudnnBatchNormBackward0",
    "rms_norm": "FusedRmsNormBackward0",
    "lstm": "CudnnRnnBackward0",
    "gru": "CudnnRnnBackward0",
    "rnn": "CudnnRnnBackward0",
    "lstm_cell": "ThnnFusedLstmCellBackward0",
    "gru_cell": "ThnnFusedGruCellBackward0",
    "efficient_attention": "ScaledDotProductEfficientAttentionBackward0",
    "trained_bias": "ScaledDotProductEfficientAttentionBackward0",
    "flash_attention": "ScaledDotProductFlashAttentionBackward0",
    "cudnn_attention": "ScaledDotProductCudnnAttentionBackward0",
    "attention_dropout": "ScaledDotProductEfficientAttentionBackward0",
    "linear": "LinearBackward0",
    "max_pool": "MaxPool2DBackward0",
}


def program(layer, *arguments):
    return Program(SCRIPT, (layer, *arguments), device="mps" if layer in ("linear", "max_pool") else "cuda")


@pytest.mark.parametrize("layer", NODES)
def test_a_layer_replays_with_pytorchs_nodes_and_gradients(layer, runs, run_retrograde):
    assert runs.recorded(program(layer)) == runs.plain(program(layer))
    recording = runs.recording(program(layer))
    report = json.loads(run_retrograde("check", "--json", recording, status=0).stdout)
    replay = report["replay"]
    assert replay["agrees"], replay
    assert report["coverage"]["complete"], report["coverage"]
    # Only the device knows which weights its dropout drops.
    assert bool(replay["opaque_ops"]) == (layer == "attention_dropout")
    assert replay["gradient_error"] < (1e-2 if layer == "flash_attention" else 1e-5)
    assert NODES[layer] in str(json.loads(run_retrograde("dump", recording).stdout)["backward_order"])


@pytest.mark.parametrize(
    "layer", ["batch_norm", "rms_norm", "lstm", "efficient_attention", "attention_dropout", "linear", "max_pool"]
)
def test_the_repro_of_an_overwritten_input_fails_alike_on_a_cpu(layer, runs, run_retrograde, tmp_path):
    recording = runs.recording(program(layer, "overwrite"))
    finding = json.loads(run_retrograde("check", "--json", recording, status=1).stdout)["findings"][0]
    assert (finding["kind"], finding["node"]) == ("saved-tensor-modified", NODES[layer])
    assert SCRIPT.read_text().splitlines()[finding["caused_at"]["line"] - 1].strip() == "x.add_(1)"

    run_retrograde("shrink", recording, "-o", tmp_path / "repro.py", status=0)
    error = run_forked(tmp_path / "repro.py", tmp_path).error
    assert "modified by an inplace operation" in str(error), (tmp_path / "repro.py").read_text()
