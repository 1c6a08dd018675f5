//! Image and audio files, and Fourier transforms. Nothing here knows of graphs.
//!
//! The libraries underneath are large and generic, so they are compiled once, behind plain functions.
//! Images are tensors of `[height, width, channels]`, with the pixels that TensorFlow gives.

pub mod bmp;
pub mod fourier;
pub mod gif;
pub mod jpeg;
pub mod png;
pub mod wav;
pub mod webp;

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensor::{DType, Result, Tensor, bail, ensure, error};

/// TensorFlow's limit for PNG, which here holds for all formats and counts all frames.
const MAX_PIXELS: usize = 1 << 29;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jpeg,
    Png,
    Gif,
    Bmp,
    WebP,
}

impl Format {
    pub fn of(file: &[u8]) -> Result<Self> {
        Ok(match file {
            [0xff, 0xd8, 0xff, ..] => Self::Jpeg,
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Self::Png,
            [b'G', b'I', b'F', b'8', ..] => Self::Gif,
            [b'B', b'M', ..] => Self::Bmp,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::WebP,
            [] => bail!("the image file is empty"),
            _ => bail!(
                "an image must be JPEG, PNG, GIF, BMP or WebP, but this starts with \"{}\"",
                file[..file.len().min(16)].escape_ascii()
            ),
        })
    }
}

/// Runs a codec, so that whatever goes wrong in it, a panic too, is an error in the input.
fn guarded<T>(task: &str, codec: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    let outcome =
        catch_unwind(AssertUnwindSafe(codec)).unwrap_or_else(|_| Err("the codec broke down".into()));
    outcome.map_err(|cause| match cause.downcast::<tensor::Error>() {
        Ok(error) => error.at(format_args!("cannot {task}")),
        Err(cause) => error!(InvalidArgument, "cannot {task}: {cause}"),
    })
}

/// Zeros for an image of the shape that a file declares, which ends in the channels.
fn canvas(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let pixels = tensor::element_count(&shape[..shape.len() - 1])?;
    ensure!((1..MAX_PIXELS).contains(&pixels), "shape {shape:?} must have from 1 to {MAX_PIXELS} pixels");
    Tensor::zeros(dtype, shape)
}
