"""Greedy decoding after a short prompt. `--length` is the number of new tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.case import Case, Row
from benchmarks.runtimes import OnnxJax, OnnxRuntime
from benchmarks.timing import interleaved, seconds_of
from models.zoo.language import CACHES, HEAD_SIZE, KEY_HEADS, PROMPT

DEFAULT_MODELS = ["smollm2_gqa", "smollm2_int4"]
PAST = [f"past_key_values.{name}" for name in CACHES]
PRESENT = [f"present.{name}" for name in CACHES]

Generate = Callable[[], np.ndarray]


def in_jax(model: Any, count: int, in_place: bool) -> Generate:
    """The whole loop as one program, over a cache of fixed size."""
    import jax
    import jax.numpy as jnp

    size = len(PROMPT) + count

    def step(ids: Any, start: Any, caches: list[Any]) -> tuple[Any, list[Any]]:
        new = ids.shape[1]
        inputs = {"input_ids": ids, **dict(zip(PAST, caches))}
        if in_place:
            mask = jnp.arange(size) < start + new
        else:
            mask = jnp.append(jnp.arange(size) < start, jnp.ones(new, bool))
            inputs["position_ids"] = start + jnp.arange(new)[None]
        outputs = model(inputs | {"attention_mask": mask[None].astype(jnp.int32)})
        updated = [outputs[name] for name in PRESENT]
        if not in_place:  # Plain operators append, so move the new entries into their slots.
            updated = [
                jax.lax.dynamic_update_slice_in_dim(cache, longer[:, :, size:], start, axis=2)
                for cache, longer in zip(caches, updated)
            ]
        return outputs["logits"][:, -1:].argmax(-1), updated

    def advance(carry: tuple[Any, list[Any]], start: Any) -> tuple[Any, Any]:
        token, caches = carry
        return step(token, start, caches), token[0, 0]

    @jax.jit
    def generate(prompt: Any) -> Any:
        carry = step(prompt, 0, [jnp.zeros((1, KEY_HEADS, size, HEAD_SIZE))] * len(CACHES))
        (last, _), tokens = jax.lax.scan(advance, carry, jnp.arange(len(PROMPT), size - 1))
        return jnp.append(tokens, last)

    return lambda: np.asarray(generate(np.array([PROMPT], np.int32)))


def in_onnxruntime(session: Any, count: int, in_place: bool) -> Generate:
    """Where the operators allow it, each cache is one buffer that is both input and output."""
    from onnxruntime import OrtValue

    def generate() -> np.ndarray:
        shape = (1, KEY_HEADS, len(PROMPT) + count if in_place else 0, HEAD_SIZE)
        caches = [OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)) for _ in CACHES]
        binding = session.io_binding()
        tokens, start = list(PROMPT), 0
        for _ in range(count):
            inputs = {"input_ids": [tokens[start:]], "attention_mask": [[1] * len(tokens)]}
            if not in_place:
                inputs["position_ids"] = [list(range(start, len(tokens)))]
            arrays = {name: np.array(value) for name, value in inputs.items()}
            for name, array in arrays.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("logits")
            if start == 0 or not in_place:
                for past, present, cache in zip(PAST, PRESENT, caches):
                    binding.bind_ortvalue_input(past, cache)
                    if in_place:
                        binding.bind_ortvalue_output(present, cache)
                    else:
                        binding.bind_output(present)
            session.run_with_iobinding(binding)
            logits, *updated = binding.get_outputs()
            caches = caches if in_place else updated
            start = len(tokens)
            tokens.append(int(logits.numpy()[0, -1].argmax()))
        return np.array(tokens[len(PROMPT) :])

    return generate


def measure(case: Case) -> list[Row]:
    if case.batch != 1:
        raise ValueError(f"decoding is timed on one prompt, not on a batch of {case.batch}")
    ours, peer = OnnxJax(case), OnnxRuntime(case)
    first = {runtime.name: seconds_of(runtime.load) for runtime in (ours, peer)}
    in_place = "position_ids" not in case.inputs()  # As GroupQueryAttention updates its cache.
    calls = {
        ours.name: in_jax(ours.model, case.length, in_place),
        peer.name: in_onnxruntime(peer.session, case.length, in_place),
    }
    for name, call in calls.items():
        first[name] += seconds_of(call)
    times = interleaved(calls, case.seconds)
    expected = calls[peer.name]()
    return [
        {
            "runtime": name,
            "tokens/s": case.length / times[name],
            "ratio": times[name] / times[ours.name],
            "equal tokens": f"{np.cumprod(call() == expected).sum()} of {case.length}",
            "first result, s": first[name],
        }
        for name, call in calls.items()
    ]
