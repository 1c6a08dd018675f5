//! Images: files, resizing, warping and colour. A batch is `[batch, height, width, channels]`.

mod colour;
mod decode;
mod draw;
mod encode;
mod filter;
mod resize;
mod warp;

pub(super) use resize::{Grid, ResizeBilinear, Tap};
use runtime::Frame;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use crate::framework::operand::sizes;
use crate::{Dim, Extent, Fact};

/// The longest side of a result. Coordinates are `f32`, which counts no further.
const MAX_SIDE: usize = 1 << 24;

/// The sizes of a batch of images.
pub(super) fn batch_shape(images: &Tensor) -> Result<[usize; 4]> {
    let shape = images.shape();
    shape.try_into().map_err(|_| error!(InvalidArgument, "images must have rank 4, got shape {shape:?}"))
}

/// The height and width that an operand asks for.
fn target_size(size: &Tensor) -> Result<[usize; 2]> {
    let (1, &[height @ (1..), width @ (1..)]) = (size.rank(), &sizes(size)?[..]) else {
        bail!("the size must be a positive height and width, got {size:?}")
    };
    ensure!(
        height.max(width) <= MAX_SIDE,
        ResourceExhausted,
        "size {size:?} is over the limit of {MAX_SIDE}"
    );
    Ok([height, width])
}

/// The shape of the images in operand 0, and room for them at the size in operand 1.
pub(super) fn allocate_resized(frame: &Frame, dtype: DType) -> Result<([usize; 4], Tensor)> {
    let (shape, [height, width]) = (batch_shape(frame.input(0))?, target_size(frame.input(1))?);
    ensure!(!shape[1..].contains(&0), "images of shape {shape:?} have no pixels to resize");
    Ok((shape, frame.allocate(dtype, &[shape[0], height, width, shape[3]])?))
}

/// The shape rule of an op that gives `images` another size.
pub(super) fn infer_resized(images: &Fact, size: &Fact, result: &mut Fact) -> Option<()> {
    let [batch, .., channels] =
        images.dims().and_then(|dims| dims.try_into().ok()).unwrap_or([Dim::UNKNOWN; 4]);
    let sides = size.elements().and_then(|sides| sides[..].try_into().ok()).unwrap_or([Dim::UNKNOWN; 2]);
    let [height, width] = sides.map(|side| if side.is_size() { side } else { Dim::UNKNOWN });
    result.set_shape([batch, height, width, channels])
}

/// The shape rule of one image with this many channels, or with those of its file for 0.
fn image_dims(channels: usize) -> [Dim; 3] {
    [Dim::UNKNOWN, Dim::UNKNOWN, if channels == 0 { Dim::UNKNOWN } else { Dim::of(channels) }]
}

family! {
    colour: AdjustContrastv2, AdjustHue, AdjustSaturation, HSVToRGB, RGBToHSV, Recolour;
    decode: DecodeAndCropJpeg, DecodeBmp, DecodeGif, DecodeImage, DecodeJpeg, DecodePng, DecodeWebP,
        ExtractJpegShape;
    draw: DrawBoundingBoxes, DrawBoundingBoxesV2, Outline;
    encode: EncodeJpeg, EncodeJpegVariableQuality, EncodePng;
    filter: FilterResize, ResizeArea, ResizeBicubic, ScaleAndTranslate;
    resize: Bilinear, CropAndResize, Crops, ResizeBilinear, ResizeNearestNeighbor;
    warp: ExtractGlimpse, ExtractGlimpseV2, Glimpse, ImageProjectiveTransformV2, ImageProjectiveTransformV3;
}
