"""Writes valid inputs for each fuzz target to start from. Usage: seeds.py FOLDER"""

import io
import struct
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "load/exported")]


def entries_of(archive):
    """See writeArchive in harness.h."""
    with zipfile.ZipFile(archive) as opened:
        names = [name for name in opened.namelist() if "sample_inputs" not in name]
        return b"".join(b"\n=== %s\n%s" % (name.encode(), opened.read(name)) for name in names)


def model_file(_):
    for script in sorted([*TESTS.glob("cases/semantics/**/*.py"), *TESTS.glob("cases/partition/*.py")]):
        yield script.read_bytes()
    for sample in sorted(TESTS.glob("load/script/model_files/*.txt")):
        prologue, probes = sample.read_text(encoding="utf-8").split("\n---\n")
        for probe in probes.splitlines():
            yield f"{prologue}\n{probe[3:] if probe.startswith('do ') else f'print(show(({probe})))'}\n".encode()
    yield b"\xef\xbb\xbf```python\r\n>>> import torch\r\n>>> for i in (1, 2):\r\n...\tx = i; y = \\\r\n... 2\r\n```"


def recording(folder):
    from support.forked_runs import run_forked

    for script in sorted([*TESTS.glob("recorder/scripts/*.py"), *TESTS.glob("cases/semantics/**/*.py")]):
        run_forked(script, folder, record=[])
        yield entries_of(folder / "run.rgz")


def pt2(folder):
    import torch
    from support import exported_models as models
    from test_exported import Mutating, Overwriting

    batch = {"dynamic_shapes": ({0: torch.export.Dim("n", min=3, max=9)},)}
    for model, x, options in [
        (Mutating(), torch.randn(4, 3), batch),
        (Overwriting(), torch.randn(2, 3), {}),
        (*models.image_layers(), {}),
    ]:
        yield entries_of(models.export_pt2(model, x, folder / "model.pt2", **options))


def onnx(folder):
    import numpy as np
    import onnx as library
    from support import exported_models as models
    from support.onnx_files import onnx_file
    from test_onnx import ONNX_NODES

    for op, shape, constants, attributes in ONNX_NODES:
        names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
        arrays = {name: np.asarray(value) for name, value in zip(names, constants) if name}
        # As lists of numbers, which a mutation can change one by one.
        initializers = [
            library.helper.make_tensor(name, library.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape, a.ravel())
            for name, a in arrays.items()
        ]
        node = library.helper.make_node(op, ["x", *names], ["y"], **attributes)
        yield str(library.load(onnx_file(folder / "node.onnx", [node], {"x": shape}, initializers))).encode()
    for make in (models.image_layers, models.encoder):
        path = models.export_onnx(*make(), folder / "model.onnx", dynamic_axes={"x": {0: "batch"}})
        yield str(library.load(path)).encode()


def npy(_):
    import numpy as np

    for dtype in ("<f4", ">f8", "<f2", "<i8", ">i2", "u1", "?", "<c8"):
        for array in (np.ones((2, 3), dtype), np.ones((2, 1, 3), dtype, order="F"), np.ones((), dtype)):
            file = io.BytesIO()
            np.save(file, array)
            yield file.getvalue()


def safetensors(_):
    import torch
    from safetensors.torch import save

    for dtype in (torch.float32, torch.float64, torch.half, torch.bfloat16, torch.int64, torch.int8, torch.bool):
        yield save({"a": torch.ones(2, 3, dtype=dtype), "b": torch.ones((), dtype=dtype)}, {"note": "text"})


def layout_request(_):
    yield struct.pack("<17i", 4, 0, 80, 1, 60, 1, 0, 2, 90, 0, 1, 0, 2, 1, 3, 2, 3)


def op_arguments(_):
    """The last two bytes choose the op, and the one before them whether it has values."""
    for op in range(1024):
        yield bytes(12) + struct.pack("<H", op)


def main(root):
    warnings.simplefilter("ignore")
    for target in (model_file, recording, pt2, onnx, npy, safetensors, layout_request, op_arguments):
        corpus = Path(root) / f"fuzz_{target.__name__}"
        corpus.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            for number, seed in enumerate(target(Path(folder))):
                (corpus / f"seed{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
