"""Tiny data that any guide learns in a few steps."""

import numpy as np

QUICK_OPTIONS = ["--option", "guide.min_steps=60", "--option", "encoder.epochs=8", "--draws", "20"]
MARKUP = "<img src=x onerror=alert(1)>"
MISLABELLED = range(0, 300, 43)


def bars(count, seed=0, size=12, classes=("across", "down", "slant")):
    """uint8 [count, size, size] and a label each: a noisy bar that runs across, down or on a slant."""
    random = np.random.default_rng(seed)
    images = random.integers(0, 40, (count, size, size), dtype=np.uint8)
    kinds = np.arange(count) % len(classes)
    for image, kind in zip(images, kinds, strict=True):
        at = random.integers(size // 3, 2 * size // 3)
        bar = (np.s_[at - 1 : at + 1], np.s_[:, at - 1 : at + 1], np.eye(size, k=at - size // 2, dtype=bool))[kind % 3]
        image[bar] = random.integers(180, 256)
    return images, np.array(classes)[kinds]


def speckles(count, seed=0, size=12):
    """Images of no class."""
    random = np.random.default_rng(seed + 1000)
    return ((random.random((count, size, size)) < 0.3) * random.integers(150, 256, (count, 1, 1))).astype(np.uint8)


def frames(count, seed=0, size=12):
    """Images of a new class: a bright border."""
    images = np.random.default_rng(seed).integers(200, 256, (count, size, size), dtype=np.uint8)
    images[:, 2:-2, 2:-2] -= 200
    return images


def blobs(count, seed=0, width=6, classes=3):
    """Ready-made features [count, width] and integer labels."""
    labels = np.arange(count) % classes
    return (np.random.default_rng(seed).normal(size=(count, width)) + 5 * np.eye(width)[labels]).astype("f4"), labels


def cloths(count, seed=0, *, flawed=False):
    """uint8 [count, 24, 32] of dark and light threads, and their masks. A flaw is a patch woven the other way."""
    random = np.random.default_rng(seed + 2000 * flawed)
    down, across = np.indices((24, 32))
    images, masks = np.zeros((count, 24, 32)), np.zeros((count, 24, 32), bool)
    for image, mask in zip(images, masks, strict=True):
        top, left = random.integers(0, 19), random.integers(0, 27)
        mask[top : top + 6, left : left + 6] = flawed
        threads = random.choice([-50, 50], 32)[across]
        image += 128 + np.where(mask, 90 * (-1) ** (down // 2), threads) + random.normal(0, 4, image.shape)
    return images.astype(np.uint8), masks
