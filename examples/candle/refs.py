"""NumPy references for the manifests in this folder. warpfuzz fills each parameter by its name."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

EPSILON = 1e-5


def gather(x: Array, index: Array) -> Array:
    return np.take_along_axis(x[: index.shape[0], :, : index.shape[2]], index, axis=1)


def index_add(base: Array, index: Array, x: Array) -> Array:
    np.add.at(base.swapaxes(0, 1), index, x.swapaxes(0, 1))
    return base


def scatter_add(base: Array, index: Array, x: Array) -> Array:
    position = np.indices(index.shape)
    position[1] = index
    np.add.at(base, tuple(position), x)
    return base


def total(x: Array) -> Array:
    return np.asarray(x.sum(axis=1))


def maximum(x: Array) -> Array:
    return np.asarray(x.max(axis=1))


def argmax(x: Array, seen_y: Array) -> Array:
    """candle does not say which of equal maxima wins, so any of them is right."""
    chosen = seen_y.clip(0, x.shape[1] - 1)
    is_maximum = np.take_along_axis(x, chosen[:, None], axis=1)[:, 0] == x.max(axis=1)
    return np.where(is_maximum, chosen, x.argmax(axis=1))


def argsort(x: Array, seen_y: Array) -> Array:
    """candle's sort is unstable, so any permutation that sorts a row is right."""
    chosen = seen_y.clip(0, x.shape[1] - 1)
    permutes = np.sort(chosen) == np.arange(x.shape[1])
    sorts = np.take_along_axis(x, chosen, axis=1) == np.sort(x)
    return np.where((permutes & sorts).all(axis=1, keepdims=True), chosen, x.argsort())


def rms_norm(x: Array, alpha: Array) -> Array:
    return np.asarray(x / np.sqrt((x * x).mean(axis=1, keepdims=True) + EPSILON) * alpha)


def layer_norm(x: Array, alpha: Array, beta: Array) -> Array:
    return rms_norm(x - x.mean(axis=1, keepdims=True), alpha) + beta


def rope(x: Array, cos: Array, sin: Array, length: int) -> Array:
    cos, sin = cos[:, None, :length], sin[:, None, :length]
    first, second = np.split(x, 2, axis=3)
    return np.concatenate([first * cos - second * sin, first * sin + second * cos], axis=3)


def windows(x: Array, extent: tuple[int, int], stride_h: int, stride_w: int) -> Array:
    """The windows of an image, as [batch, channel, row, column, tap row, tap column]."""
    return sliding_window_view(x, extent, axis=(2, 3))[:, :, ::stride_h, ::stride_w]


def avg_pool2d(x: Array, kernel_h: int, kernel_w: int, stride_h: int, stride_w: int) -> Array:
    return np.asarray(windows(x, (kernel_h, kernel_w), stride_h, stride_w).mean(axis=(4, 5)))


def max_pool2d(x: Array, kernel_h: int, kernel_w: int, stride_h: int, stride_w: int) -> Array:
    return np.asarray(windows(x, (kernel_h, kernel_w), stride_h, stride_w).max(axis=(4, 5)))


def im2col(x: Array, kernel_h: int, kernel_w: int, stride: int, dilation: int, padding: int) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    reach = (dilation * (kernel_h - 1) + 1, dilation * (kernel_w - 1) + 1)
    return windows(padded, reach, stride, stride)[..., ::dilation, ::dilation].transpose(0, 2, 3, 1, 4, 5)


def im2col1d(x: Array, kernel: int, stride: int, dilation: int, padding: int) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding)])
    taps = sliding_window_view(padded, dilation * (kernel - 1) + 1, axis=2)[:, :, ::stride, ::dilation]
    return taps.transpose(0, 2, 1, 3)


def col2im1d(x: Array, stride: int) -> Array:
    batch, length, channels, kernel = x.shape
    y = np.zeros((batch, channels, (length - 1) * stride + kernel), x.dtype)
    for tap in range(kernel):
        y[:, :, tap::stride][:, :, :length] += x[..., tap].transpose(0, 2, 1)
    return y


def conv_transpose2d(
    x: Array, weight: Array, stride: int, dilation: int, padding: int, out_height: int, out_width: int
) -> Array:
    batch, _, height, width = x.shape
    y = np.zeros((batch, weight.shape[1], out_height, out_width), x.dtype)
    for tap_h, tap_w in np.ndindex(weight.shape[2:]):
        rows = np.arange(height) * stride + tap_h * dilation - padding
        cols = np.arange(width) * stride + tap_w * dilation - padding
        keep_rows, keep_cols = (rows >= 0) & (rows < out_height), (cols >= 0) & (cols < out_width)
        kept = x[:, :, keep_rows][..., keep_cols]
        y[:, :, rows[keep_rows, None], cols[keep_cols]] += np.einsum("bihw,io->bohw", kept, weight[..., tap_h, tap_w])
    return y
