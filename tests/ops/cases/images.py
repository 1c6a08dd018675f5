"""Resizing, warping, colour, and boxes."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, op, refused

GRIDS = ({}, {"align_corners": True}, {"half_pixel_centers": True})
KERNELS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")


def resizes(draw):
    for name in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"):
        for grid in GRIDS[: 2 if name == "ResizeArea" else 3]:
            yield op(name, images=draw(2, 4, 5, 1), size=i32([7, 3]), **grid)
            yield op(name, images=draw(1, 7, 3, 3, dtype=np.uint8), size=i32([3, 5]), **grid)
            yield op(name, images=draw(1, 3, 1, 2, dtype=np.int64), size=i32([1, 4]), **grid)
        yield op(name, images=draw(1, 2, 3, 4, dtype=np.float16), size=i32([2, 3]))
        yield op(name, images=draw(0, 2, 3, 1), size=i32([4, 4]))
        yield refused(op(name, images=draw(2, 3, 1), size=i32([2, 2])))
        yield refused(op(name, images=draw(1, 2, 3, 1), size=i32([0, 2])))
        yield refused(op(name, images=draw(1, 0, 3, 1), size=i32([2, 2])))
    yield refused(op("ResizeBilinear", images=draw(1, 2, 3, 1), size=i32([2, 2]), **GRIDS[1], **GRIDS[2]))
    yield graph(
        "cast_resize",
        lambda x: tf.image.resize(tf.cast(x, tf.float32), [5, 4]),
        draw(1, 3, 3, 3, dtype=np.uint8),
    )

    placed = {"size": i32([4, 9]), "scale": f32([0.45, 1.7]), "translation": f32([0.3, -1.2])}
    for index, kernel in enumerate(KERNELS):
        images = draw(1, 8, 5, 1 + index % 3)
        yield op("ScaleAndTranslate", images=images, kernel_type=kernel, antialias=index % 4 > 0, **placed)
    yield refused(op("ScaleAndTranslate", images=draw(1, 2, 2, 1), **placed | {"scale": f32([0, 1])}))
    yield refused(op("ScaleAndTranslate", images=draw(1, 2, 2, 1), kernel_type="sinc", **placed))


def crops(draw):
    boxes = f32([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.2, 0.7, 1.4], [2, 2, 3, 3]])
    valid = {
        "image": draw(2, 5, 6, 3),
        "boxes": boxes,
        "box_ind": i32([1, 0, 1, 0]),
        "crop_size": i32([3, 4]),
    }
    for method in ("bilinear", "nearest"):
        yield op("CropAndResize", method=method, extrapolation_value=7, **valid)
        bytes_to_row = {"image": draw(2, 4, 4, 2, dtype=np.uint8), "crop_size": i32([1, 5])}
        yield op("CropAndResize", method=method, **valid | bytes_to_row)
    yield op("CropAndResize", **valid | {"boxes": boxes[:0], "box_ind": i32([])})
    for fault in (
        {"box_ind": i32([0, 0, 2, 0])},
        {"box_ind": i32([0])},
        {"crop_size": i32([3, -1])},
        {"boxes": boxes[:, :3]},
    ):
        yield refused(op("CropAndResize", **valid | fault))

    for name in ("ExtractGlimpse", "ExtractGlimpseV2"):
        for centered, normalized in np.ndindex(2, 2):
            flags = {"centered": bool(centered), "normalized": bool(normalized), "uniform_noise": False}
            offsets = f32([[0.4, 0.3], [-0.9, 0.8]]) * (1 if normalized else 4)
            yield op(name, input=draw(2, 5, 6, 2), size=i32([3, 2]), offsets=offsets, noise="zero", **flags)
    flat = {"input": np.full([1, 3, 3, 2], 4, np.float32), "size": i32([5, 5]), "offsets": f32([[0, 0]])}
    yield op("ExtractGlimpseV2", **flat)
    yield op("ExtractGlimpseV2", uniform_noise=False, noise="gaussian", **flat)
    yield refused(op("ExtractGlimpseV2", **flat | {"offsets": f32([[0, 0], [1, 1]])}))


def warps(draw):
    transforms = f32([[2.1, 0.7, -9.2, -0.6, 2.3, -3.1, 0.01, 0.02], [1.9, -0.2, 0.3, 0.4, 3.2, -1.3, 0, 0]])
    valid = {"transforms": transforms, "output_shape": i32([5, 7])}
    for interpolation in ("NEAREST", "BILINEAR"):
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
            modes = {"interpolation": interpolation, "fill_mode": mode}
            yield op(
                "ImageProjectiveTransformV3", images=draw(2, 4, 3, 2), fill_value=f32(5), **modes, **valid
            )
        shared = valid | {"transforms": transforms[1:], "interpolation": interpolation}
        yield op("ImageProjectiveTransformV2", images=draw(2, 9, 8, 1, dtype=np.uint8), **shared)
    yield refused(op("ImageProjectiveTransformV2", images=draw(3, 4, 3, 1), interpolation="NEAREST", **valid))


def colours(draw):
    pixels = draw.uniform(0, 1, 2, 3, 4, 3)
    pixels[0, 0] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 0, 0], [0.2, 0.7, 0.7]]
    for name in ("RGBToHSV", "HSVToRGB"):
        yield op(name, images=pixels)
        yield op(name, images=pixels[1, 1, 1].astype(np.float64))
        yield refused(op(name, images=pixels[..., :2]))
    for name, amount in (
        ("AdjustHue", "delta"),
        ("AdjustSaturation", "scale"),
        ("AdjustContrastv2", "contrast_factor"),
    ):
        for value in (-0.3, 0.6, 2.4):
            yield op(name, images=pixels, **{amount: f32(value)})
        yield refused(op(name, images=pixels[0, 0], **{amount: f32(1)}))
        yield refused(op(name, images=pixels, **{amount: f32([1, 2])}))
    for channels in (1, 3, 4):
        corners = np.sort(draw.uniform(-0.3, 1.3, 1, 12, 2, 2), 2).reshape(1, 12, 4)
        canvas = np.zeros([1, 9, 8, channels], np.float32)
        yield op("DrawBoundingBoxes", images=canvas, boxes=corners)
        yield op("DrawBoundingBoxesV2", images=canvas, boxes=corners[:, :3, ::-1], colors=draw(2, 4))
    yield refused(op("DrawBoundingBoxes", images=draw(1, 2, 2, 2), boxes=draw(1, 1, 4)))
    yield refused(op("DrawBoundingBoxesV2", images=pixels, boxes=draw(2, 1, 4), colors=draw(1, 2)))


def suppressions(draw):
    # Few distinct scores, so that ties are broken.
    found = {
        "boxes": draw.uniform(0, 1, 30, 4),
        "scores": f32(draw.integers(0, 8, 30) / 8),
        "max_output_size": i32(25),
    }
    overlap = found | {"iou_threshold": f32(0.2)}
    both = overlap | {"score_threshold": f32(0.25)}
    half = {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in both.items()}
    yield op("NonMaxSuppression", iou_threshold=0.1, **found)
    yield op("NonMaxSuppressionV2", **overlap | {"max_output_size": i32(3)})
    yield op("NonMaxSuppressionV3", **both | {"boxes": draw(0, 4), "scores": draw(0)})
    for inputs in (both, half):
        yield op("NonMaxSuppressionV3", **inputs)
        for padded in (False, True):
            yield op("NonMaxSuppressionV4", pad_to_max_output_size=padded, **inputs)
            sigma = np.array(0.5 * padded, inputs["scores"].dtype)
            yield op("NonMaxSuppressionV5", soft_nms_sigma=sigma, pad_to_max_output_size=padded, **inputs)
    pairwise = {"max_output_size": i32(9), "overlap_threshold": f32(0.7), "score_threshold": f32(-1)}
    yield op("NonMaxSuppressionWithOverlaps", overlaps=draw(9, 9), scores=draw(9), **pairwise)
    yield refused(op("NonMaxSuppressionWithOverlaps", overlaps=draw(9, 8), scores=draw(9), **pairwise))
    yield refused(op("NonMaxSuppressionV5", soft_nms_sigma=f32(-1), **both))
    for fault in (
        {"iou_threshold": f32(1.5)},
        {"max_output_size": i32(-1)},
        {"scores": draw(3)},
        {"score_threshold": draw(1)},
    ):
        yield refused(op("NonMaxSuppressionV3", **both | fault))

    def combined(kinds=1, **changes):
        inputs = {"boxes": draw.uniform(-0.2, 1.2, 2, 20, kinds, 4), "scores": draw.uniform(0, 1, 2, 20, 3)}
        limits = {"max_output_size_per_class": i32(4), "max_total_size": i32(9)}
        thresholds = {"iou_threshold": f32(0.2), "score_threshold": f32(0.4)}
        return op("CombinedNonMaxSuppression", **inputs | limits | thresholds | changes)

    yield combined()
    yield combined(3, clip_boxes=False, max_total_size=i32(15))
    yield combined(pad_per_class=True, max_output_size_per_class=i32(2))
    yield combined(scores=f32(draw.integers(1, 4, 2, 20, 1)), max_output_size_per_class=i32(12))
    yield combined(score_threshold=f32(2))
    yield refused(combined(2))
    yield refused(combined(max_total_size=i32(0)))
    yield refused(combined(scores=draw(1, 20, 3)))


def cases(draw):
    for group in (resizes, crops, warps, colours, suppressions):
        yield from group(draw)
