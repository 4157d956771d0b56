"""Seeded inputs with the statistics of real ones. White noise would leave most units idle."""

import numpy as np

from models.zoo.entry import Inputs, Sampler


def images(rng: np.random.Generator, batch: int, size: int = 224) -> np.ndarray:
    """Normalised colour images whose amplitude falls with frequency, as a photograph's does."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    brightness = rng.normal(size=(batch, 1, size, size))
    colour = rng.normal(size=(batch, 3, size, size))
    pixels = np.fft.irfft2(np.fft.rfft2(brightness + colour / 2) / (frequency + 1 / size))
    return (pixels / pixels.std(axis=(1, 2, 3), keepdims=True)).astype(np.float32)


def images_named(name: str, size: int = 224) -> Sampler:
    return lambda rng, batch, length: {name: images(rng, batch, size)}


def wordpieces(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    """Sentences in BERT's vocabulary. The first fills the length and the others are padded."""
    start, end, common_words = 101, 102, (1996, 12000)
    lengths = np.array([length, *rng.integers((length + 1) // 2, length + 1, batch - 1)])
    ids = rng.integers(*common_words, (batch, length))
    ids[np.arange(batch), lengths - 1] = end
    ids[:, 0] = start
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def voice(rng: np.random.Generator, batch: int, samples: int, rate: int = 16_000) -> np.ndarray:
    """Vowel-like sound: harmonics of a gliding pitch under three formants, in syllables."""
    time = np.arange(samples) / rate
    pitch = rng.uniform(100, 200, (batch, 1)) * (1 + 0.1 * np.sin(2 * np.pi * 1.5 * time))
    phase = 2 * np.pi * pitch.cumsum(axis=1) / rate
    sound = np.zeros((batch, samples))
    for harmonic in range(1, 18):
        gain = sum(1 / (1 + ((harmonic * pitch - peak) / 100) ** 2) for peak in (600, 1200, 2500))
        sound += gain / harmonic * np.sin(harmonic * phase)
    syllables = np.cos(2 * np.pi * 2 * time).clip(0)
    return (0.5 * sound * syllables + rng.normal(0, 0.002, sound.shape)).astype(np.float32)
