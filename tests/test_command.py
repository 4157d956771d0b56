import json
import os
import subprocess
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

import onnx_jax
from onnx_jax.cli import app
from tests.helpers import assert_same, normal, onnx_runtime, parse

DIGITS, SAMPLE = (os.path.abspath(f"models/digits/{n}") for n in ("digits.onnx", "sample.npy"))
MAIN = "from onnx_jax.cli import main; main()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("sub", "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] y) { y = Sub(a, b) }")
    np.save("a.npy", np.float32([[5, 7]]))
    np.save("b.npy", np.float32([[1, 2]]))


def save(name, graph, **options):
    onnx.save(parse(graph, **options), f"{name}.onnx")


def command(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(command(*arguments, "--json", status=status).stdout, parse_constant=refuse)


def test_the_first_command_reads_a_seven():
    assert command("run", DIGITS, SAMPLE).output.startswith("digit: int64 (1,)\n  [7]\n")


@pytest.mark.parametrize(
    "inputs", ["a.npy b.npy", "b=b.npy a.npy", "both.npz", "b.pb a.npy", "a=both.npz b=[[1,2]]"]
)
def test_forms_of_input(inputs):
    np.savez("both.npz", b=np.load("b.npy"), a=np.load("a.npy"))
    onnx.save_tensor(numpy_helper.from_array(np.load("b.npy"), "b"), "b.pb")
    expected = {"y": {"dtype": "float32", "shape": [1, 2], "values": [[4, 5]]}}
    assert as_json("run", "sub.onnx", *inputs.split()) == expected


def test_random_inputs_follow_sizes_and_seed():
    first, again, other = (as_json("run", "sub.onnx", "--dim", "N=8", "--seed", s) for s in "112")
    assert first == again != other and first["y"]["shape"] == [8, 2]
    result = command("run", "sub.onnx", "--shape", "b=300,2")
    assert "'a' is random: float32 (300, 2)" in result.stderr and "max " in result.stdout


def test_outputs_keep_their_declared_types_and_values():
    save("wide", "g (int64 n, double x) => (y, z, h) { y=Mul(n, n) z=Log(x) h=Cast<to=16>(x) }")
    arguments = "run", "wide.onnx", "n=1000000", "x=-1"
    assert [x["values"] for x in as_json(*arguments).values()] == [10**12, "nan", -1]
    command(*arguments, "-o", "out.npz")
    assert_same(list(np.load("out.npz").values()), [10**12, np.nan, np.float32(-1)])


def test_strings_sequences_and_maps_are_written_without_pickle():
    graph = """g (float[1, 2] x, string[1] s) => (y, z, t) {
        y = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes"]>(x)
        z = SequenceConstruct(x, x)
        t = StringConcat(s, s)
    }"""
    save("mixed", graph, domains={"ai.onnx.ml": 1})
    arguments = "run", "mixed.onnx", "a.npy", 's=["ab"]'
    assert "{'no': 5.0, 'yes': 7.0}" in command(*arguments).output
    command(*arguments, "-o", "out")
    assert sorted(os.listdir("out")) == ["t.npy", "y.npy", "z.0.npy", "z.1.npy"]
    assert np.load("out/y.npy")["yes"] == 7 and np.load("out/t.npy") == "abab"


def test_names_stay_text_on_the_terminal_and_in_file_names(tmp_path):
    names = ["../up", "[/bold][red]x :smile:", "\x1b[2J\r\n", "a/b", "a%2Fb", "file"]
    model = parse("g (float[1, 2] x) => () {}")
    for name in names:
        model.graph.node.add(op_type="Neg", input=["x"], output=[name])
        model.graph.output.add(name=name)
    onnx.save(model, "odd.onnx")
    for arguments in ("run",), ("inspect", "--nodes"), ("bench", "--profile", "--seconds", "0"):
        output = command(*arguments, "odd.onnx").output
        assert "\x1b" not in output and "\r" not in output
        assert arguments[0] == "bench" or (names[1] in output and r"\x1b[2J\r\n" in output)
    before = set(tmp_path.rglob("*"))
    command("run", "odd.onnx", "-o", "out")
    written = set(tmp_path.rglob("*")) - before - {tmp_path / "out"}
    assert len(written) == len(names) and {path.parent for path in written} == {tmp_path / "out"}
    command("run", "odd.onnx", "-o", "out.npz")
    assert {"a/b", "file"} < set(np.load("out.npz"))


def test_inspect_describes_a_model_that_cant_run():
    graph = "g (float[N] x) => (y) { a = my.One(x, w) b = my.Two(a) c = my.Two(b) y = NonZero(c) }"
    save("odd", graph, domains={"my": 1}, w=normal(7))
    found = as_json("inspect", "odd.onnx", status=1)
    assert found["missing"] == {"my::One, version 1": 1, "my::Two, version 1": 2}
    assert [node["op_type"] for node in found["data_dependent"]] == ["NonZero"]
    assert (found["parameters"], found["inputs"][0]["shape"]) == (7, ["N"])
    assert "my::Two, version 1  2 nodes" in command("inspect", "odd.onnx", status=1).output
    command("inspect", "sub.onnx", "--html", "page.html")
    with open("page.html", encoding="utf-8") as page:
        assert "<svg" in page.read()


def test_compare_fails_only_on_a_difference():
    save("product", "g (float[4, 64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))
    assert as_json("compare", "product.onnx")["ok"]
    found = as_json("compare", "product.onnx", "--precision", "bfloat16", status=1)
    assert found["first_difference"]["op_type"] == "MatMul"


def test_bench():
    found = as_json("bench", "sub.onnx", "--seconds", "0", "--onnxruntime", "--profile")
    times = found["seconds"]
    assert 0 < times["call"] < times["first_call"] and times["onnxruntime_call"] > 0
    assert [cost["flops"] for cost in found["profile"] if cost["op_type"] == "Sub"] == [2]


def load_export(path):
    with open(path, "rb") as file:
        return jax.export.deserialize(bytearray(file.read()))


def test_an_exported_file_keeps_its_gradient_and_its_batch_axis():
    assert as_json("export", DIGITS)["inputs"] == {"image": "float32[batch,1,8,8]"}
    exported, x = load_export("digits.jax"), normal(3, 1, 8, 8)
    assert_same(exported.call(x)[1], onnx_runtime(DIGITS, {"image": x})[1], 1e-4)
    ours, theirs = (
        jax.grad(lambda x, f=f: f(x)[1][:, 7].sum())(x)
        for f in (exported.call, onnx_jax.load(DIGITS))
    )
    assert_same(ours, theirs, 1e-3, 1e-5)


def test_export_with_a_size_and_a_bound_input():
    command("export", "sub.onnx", "--dim", "N=1", "--bind", "b=b.npy", "-o", "fixed.jax")
    exported = load_export("fixed.jax")
    assert exported.in_avals[0].shape == (1, 2)
    assert exported.call(np.load("a.npy")).tolist() == [[4, 5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere.onnx", "No such file"),
        ("inspect a.npy", "not an ONNX model"),
        ("run sub.onnx a.npy", "missing input 'b'"),
        ("run sub.onnx a.npy nowhere.npy", "can't read 'nowhere.npy'"),
        ("run sub.onnx a.npy broken.npz", "can't read 'broken.npz'"),
        ("run sub.onnx a.npy a.npy a.npy", "more files than inputs"),
        ("run sub.onnx a=a.npy a=b.npy", "given twice"),
        ("run sub.onnx aa=a.npy", "Did you mean 'a'"),
        ("run sub.onnx a=cat.png", "neither"),
        ("run sub.onnx cat.png", "must be a .npy"),
        ("run sub.onnx --dim M=3", "the model has 'N'"),
        ("run sub.onnx --dim N=-3", "whole numbers"),
        ("run sub.onnx --dim N=1,2", "one size"),
        (f"run sub.onnx --dim N={10**30}", "can't make input"),
        ("export sub.onnx --shape a=1,3", "the model takes (N, 2)"),
        ("export sub.onnx --platform abacus", "no platform 'abacus'"),
        ("export tile.onnx", "bind is --bind"),
        ("run sub.onnx --value yy", "Did you mean 'y'"),
        ("run sub.onnx --value a --value y -o one.npy", "holds one array"),
        ("run sub.onnx -o nowhere/out.npy", "No such file"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message):
    save("tile", "g (float[2] x, int64[1] n) => (y) { y = Tile(x, n) }")
    with open("broken.npz", "wb") as file:
        file.write(b"PK\x03\x04 and no more")
    result = command(*arguments.split(), status=1)
    assert message in result.stderr and "traceback" not in result.stderr and not result.stdout


@pytest.mark.parametrize("name", ["run", "inspect", "compare", "bench", "export"])
def test_help_has_an_example(name):
    assert f"Example: onnx-jax {name} " in command(name, "--help").output


def test_help_answers_without_jax():
    script = f"import sys; sys.modules.update(jax=None, onnx=None); {MAIN}"
    assert b"--dim" in subprocess.check_output([sys.executable, "-c", script, "run", "--help"])


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_only():
    assert not command("run", "sub.onnx", "a.npy", "b.npy").stderr
    screen, terminal = os.openpty()
    arguments = [sys.executable, "-c", MAIN, "run", "sub.onnx", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    output = subprocess.check_output(arguments, stderr=terminal, env=environment)
    assert json.loads(output)["y"]["shape"] == [1, 2]
    assert b"Loading" in os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)
