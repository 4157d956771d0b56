"""Weights, gradients and training steps beside PyTorch's, for the same networks."""

import jax
import numpy as np
import onnx
import optax
import pytest

import onnx_jax
from models.zoo import ZOO
from tests.gradients.checks import widen
from tests.helpers import normal

pytestmark = pytest.mark.large


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_close(actual, expected, largest=None):
    """To 1e-3 of the largest value, and to 1e-9 in float64."""
    expected = np.asarray(expected)
    share = 1e-9 if expected.dtype == float else 1e-3
    np.testing.assert_allclose(actual, expected, 0, share * (largest or np.abs(expected).max()))


def counterpart(name, weight, parameters):
    """Torch's gradient in the file's layout. The exporter renames what it transposes."""
    for theirs, parameter in parameters.items():
        if name.removeprefix("model.") == theirs.removeprefix("model."):
            return parameter.grad.numpy()
    [match] = (p for p in parameters.values() if np.array_equal(p.detach().numpy().T, weight))
    return match.grad.numpy().T


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("name", "dtype"), [("resnet50_bn", "float64"), ("minilm", "float32")])
def test_weight_gradients(torch, name, dtype, optimize):
    """In float32, rounding flips a few of ResNet's Relus, and PyTorch's own are off by 1e-3."""
    entry = ZOO[name]
    proto, network = onnx.load(entry.fetch()), entry.network().to(getattr(torch, dtype))
    for layer in network.modules():
        layer.padding_idx = None  # Torch hides the gradient of this row of an embedding.
    inputs = entry.inputs(2, 20)
    if dtype == "float64":
        widen(proto)
        inputs = {name: x.astype(dtype) for name, x in inputs.items()}
    [output] = network(*map(torch.tensor, inputs.values()))
    cotangent = normal(*output.shape, dtype=dtype)
    output.backward(torch.tensor(cotangent))

    model = onnx_jax.load(proto, optimize=optimize)
    loss = jax.jit(jax.grad(lambda params, inputs: (model.apply(params, inputs) * cotangent).sum()))
    with jax.enable_x64(dtype == "float64"):
        gradients = loss(model.params, inputs)
    parameters = {n: p for n, p in network.named_parameters() if p.grad is not None}
    assert len(gradients) == len(parameters)
    expected = {n: counterpart(n, weight, parameters) for n, weight in model.params.items()}
    largest = max(np.abs(x).max() for x in expected.values())
    for n, gradient in gradients.items():
        assert_close(gradient, expected[n], largest)


@pytest.mark.parametrize("optimize", [True, False])
def test_input_gradient(torch, optimize):
    """In float64. In float32, rounding flips a few of the millions of Relus, and PyTorch's own
    gradient is then off by up to 1e-2 of the largest value in the patch of pixels below each."""
    entry, cotangent = ZOO["resnet50_bn"], normal(1, 1000, dtype=float)
    widen(proto := onnx.load(entry.fetch()))
    model = onnx_jax.load(proto, optimize=optimize)
    image = entry.inputs()["pixel_values"].astype(float)
    tensor = torch.tensor(image, requires_grad=True)
    entry.network().double()(tensor)[0].backward(torch.tensor(cotangent))
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda x, model: (model(x) * cotangent).sum()))(image, model)
    assert_close(gradient, tensor.grad)


def small_network(torch):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            nn = torch.nn
            blocks = [(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.GELU()) for _ in range(2)]
            self.body = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(12, 5))
            self.temperature = nn.Parameter(torch.tensor(1.5))

        def forward(self, x):
            return self.body(x * torch.tensor([0.5, 1, 2]).reshape(3, 1, 1)) * self.temperature

    torch.manual_seed(0)
    return Network().eval()


@pytest.mark.parametrize(
    "options",
    [{"dynamo": False, "do_constant_folding": False}, {"dynamo": True, "optimize": False}],
    ids=["torchscript", "dynamo"],
)
def test_training_tracks_torch(torch, options, tmp_path):
    """The network is fresh, so that its two normalisations start with equal weights."""
    network, batches = small_network(torch), normal(5, 8, 3, 6, 6)
    torch.onnx.export(network, (torch.tensor(batches[0]),), tmp_path / "model.onnx", **options)
    model = onnx_jax.load(tmp_path / "model.onnx")
    params, state = model.params, model.state
    assert params.keys() == dict(network.named_parameters()).keys()
    assert state.keys() == {name for name in network.state_dict() if "running" in name}

    def loss(params, state, x):
        y, state = model.train(params, state, x)
        return ((y - 1) ** 2).mean(), state

    ours, theirs = optax.sgd(0.05, 0.9), torch.optim.SGD(network.parameters(), 0.05, 0.9)
    moments, step = ours.init(params), jax.jit(jax.grad(loss, has_aux=True))
    for x in batches:
        gradients, state = step(params, state, x)
        updates, moments = ours.update(gradients, moments)
        params = optax.apply_updates(params, updates)
        theirs.zero_grad()
        ((network.train()(torch.tensor(x)) - 1) ** 2).mean().backward()
        theirs.step()

    expected, remainder = network.state_dict(), 0.9 ** len(batches)
    for name, count in {"body.1.running_var": 8 * 4 * 4, "body.4.running_var": 8 * 2 * 2}.items():
        # Torch's running variance is unbiased. What remains of the initial 1 is the same for both.
        expected[name] = remainder + (expected[name] - remainder) * (count - 1) / count
    for name, weight in (params | state).items():
        assert_close(weight, expected[name])
