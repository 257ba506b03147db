"""A recording replaces nothing but a recording, and holds no more than the run has used."""

import os
import stat
import struct
import zipfile

import pytest
from support.archives import manifest_of
from support.forked_runs import run_forked
from support.paths import CASES
from support.report_parts import verdict
from support.slices import every

TRAIN = "torch.ones(2, requires_grad=True).sum().backward()\n"


def contents_of(recording):
    with zipfile.ZipFile(recording) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("output", ["script.py", "helper.py", "notes.txt", "weights.rgz", "link.rgz", "pipe.rgz"])
def test_nothing_but_a_recording_is_replaced(output, run_text, tmp_path):
    files = {"helper.py": b"", "notes.txt": b"notes", "weights.rgz": b"PK\x03\x04 weights"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link.rgz").symlink_to("notes.txt")
    os.mkfifo(tmp_path / "pipe.rgz")
    outcome = run_text("print('ran')", options=["-o", output])
    assert (outcome.status, outcome.stdout) == (2, "") and "cannot write" in outcome.stderr
    assert {name: (tmp_path / name).read_bytes() for name in files} == files
    assert "ran" in (tmp_path / "script.py").read_text() and (tmp_path / "pipe.rgz").is_fifo()


def test_a_file_that_the_script_writes_there_is_kept(run_text, tmp_path):
    outcome = run_text("torch.save(torch.ones(1), 'model.pt')", options=["-o", "model.pt"])
    assert outcome.status == 0 and "is not a recording" in outcome.stderr
    assert b"data.pkl" in (tmp_path / "model.pt").read_bytes()


def test_a_link_is_followed_and_the_mode_is_kept(record_text, tmp_path):
    record_text("torch.ones(1)").rename(tmp_path / "target")
    (tmp_path / "target").chmod(0o640)
    (tmp_path / "run.rgz").symlink_to("target")
    assert b"backward" in contents_of(record_text(TRAIN))
    assert (tmp_path / "run.rgz").is_symlink() and stat.S_IMODE((tmp_path / "target").stat().st_mode) == 0o640


@pytest.mark.parametrize("text", ["1 +", "import absent_module"])
def test_a_script_that_never_gets_going_leaves_the_old_recording(text, record_text):
    old = record_text(TRAIN).read_bytes()
    assert record_text(text).read_bytes() == old


SOURCES = {
    "numpy": "torch.from_numpy(numpy.arange(20_000, dtype='float32').reshape(-1, 4) + 0.5)",
    "loaded": "torch.load(io.BytesIO(saved))",
}


@pytest.mark.parametrize("source", every(2, SOURCES))
@pytest.mark.parametrize(
    "batch", every(2, ["data[:2]", "data.view(-1, 2, 4)[0]", "data[torch.tensor([0, 1])]", "data.split(2)[0]"])
)
def test_only_the_rows_that_were_read_are_stored(source, batch, run_text, check, tmp_path):
    run_text(
        f"""
        import io, numpy, retrograde
        file = io.BytesIO()
        torch.save({SOURCES["numpy"]}, file)
        saved = file.getvalue()
        with retrograde.record("run.rgz"):
            data = {SOURCES[source]}
            layer = torch.nn.Linear(4, 1)
            for _ in range(3):
                layer.zero_grad()
                layer({batch}).sum().backward()
        """,
        options=None,
    )
    stored = contents_of(tmp_path / "run.rgz")
    assert struct.pack("<2f", 6.5, 7.5) in stored and struct.pack("<2f", 8.5, 9.5) not in stored
    replay = check(tmp_path / "run.rgz")["replay"]
    assert replay["agrees"] and replay["gradient_error"] < 1e-6


def test_a_write_through_numpy_to_a_part_that_was_read_is_found(record_text, check):
    recording = record_text(
        """
        import numpy
        array = numpy.ones((5000, 4), "float32")
        weight = torch.ones(4, requires_grad=True)
        loss = (torch.from_numpy(array)[:2] * weight).sum()
        array[:] = 3
        loss.backward()
        """
    )
    assert verdict(check(recording)) == ("silent-mutation", 6)
    assert recording.stat().st_size < 10_000


def test_credentials_on_the_command_line_are_masked(run_text, tmp_path):
    secret = [
        *("--hf-token", "SECRET-1x", "--api_key=SECRET-2x", "wandb.apiKey=SECRET-3x", "--password", "-SECRET-4x"),
        *("--db", "postgres://me:SECRET-5x@host/db", "https://host/data?token=SECRET-6x&part=1"),
    ]
    plain = ["--max-tokens", "512", "--lr=0.1", "--monkey", "see", "--use-auth-token", "--epochs", "3"]
    run_text(TRAIN + "import sys\nraise ValueError(sys.argv[2])", *secret, *plain)
    assert b"SECRET" not in contents_of(tmp_path / "run.rgz")
    assert manifest_of(tmp_path / "run.rgz")["command"][-len(plain) :] == plain


def test_a_file_is_quoted_as_python_loaded_it(run_text, tmp_path):
    (tmp_path / "helper.py").write_text("def loss(x):\n    return x.exp().sum()  # as loaded\n")
    run_text(
        """
        import helper, pathlib
        for path in (helper.__file__, __file__):
            pathlib.Path(path).write_text("# ed" + "ited\\n" * 9)
        helper.loss(torch.ones(2, requires_grad=True)).backward()
        """
    )
    stored = contents_of(tmp_path / "run.rgz")
    assert b"# as loaded" in stored and b"import helper" in stored and b"# edited" not in stored


def test_a_file_that_changed_before_the_recording_began_is_not_misquoted(run_text, tmp_path):
    (tmp_path / "helper.py").write_text("def loss(x):\n    return x.exp().sum()\n")
    run_text(
        """
        import helper, pathlib, retrograde
        pathlib.Path(helper.__file__).write_text("# ed" + "ited\\n" * 9)
        with retrograde.record("run.rgz"):
            helper.loss(torch.ones(2, requires_grad=True)).backward()
        """,
        options=None,
    )
    assert b"# edited" not in contents_of(tmp_path / "run.rgz")


@pytest.mark.parametrize(("options", "blamed"), [([], "library_inplace.py"), (["--own", "minitrain"], "models.py")])
def test_an_installed_package_is_quoted_and_can_be_made_ones_own(options, blamed, check, tmp_path):
    libraries = [CASES / "verdicts/site-packages"]
    run_forked(CASES / "verdicts/library_inplace.py", tmp_path, record=options, libraries=libraries)
    quoted = {os.path.basename(file["path"]) for file in manifest_of(tmp_path / "run.rgz")["files"] if "source" in file}
    assert "models.py" in quoted and "module.py" not in quoted
    assert check(tmp_path / "run.rgz")["findings"][0]["caused_at"]["file"].endswith(blamed)


def test_an_unknown_own_package_is_refused(run_text):
    outcome = run_text("", options=["--own", "absent_package"])
    assert outcome.status == 2 and "no package 'absent_package'" in outcome.stderr
