//! Uncompressed bitmaps. As in TensorFlow, a palette is ignored, and its indices are taken for greys.

use tensor::{DType, Result, Tensor, ensure};

/// `channels` is 3, 4, or 0 for those of the file.
pub fn decode(file: &[u8], channels: usize) -> Result<Tensor> {
    ensure!(channels != 1, "a BMP cannot be decoded to 1 channel");
    ensure!(file.len() >= 32, "a BMP of {} bytes has no whole header", file.len());
    let field = |at: usize| i32::from_le_bytes([file[at], file[at + 1], file[at + 2], file[at + 3]]);
    let (start, width, height, bits) = (field(10), field(18), field(22), field(28) as u16);
    let stored = usize::from(bits / 8);
    ensure!(matches!(stored, 1 | 3 | 4), "a BMP must have 8, 24 or 32 bits for each pixel, got {bits}");
    ensure!(width > 0 && height != 0, "a BMP cannot be {width} by {height} pixels");
    let (rows, width) = (height.unsigned_abs() as usize, width as usize);
    let stride = (width * stored).next_multiple_of(4);
    let data = file.get(start as usize..).unwrap_or_default();
    ensure!(
        Some(data.len()) == rows.checked_mul(stride),
        "a BMP of {width} by {rows} pixels needs rows of {stride} bytes, but has {} bytes in all",
        data.len()
    );

    let channels = if channels == 0 { stored } else { channels };
    let mut image = crate::canvas(DType::U8, &[rows, width, channels])?;
    for (y, row) in image.bytes_mut().chunks_exact_mut(width * channels).enumerate() {
        let source = &data[stride * if height < 0 { y } else { rows - 1 - y }..];
        for (pixel, source) in row.chunks_exact_mut(channels).zip(source.chunks_exact(stored)) {
            let rgba = match *source {
                [blue, green, red, alpha] => [red, green, blue, alpha],
                [blue, green, red] => [red, green, blue, u8::MAX],
                _ => [source[0], source[0], source[0], u8::MAX],
            };
            pixel.copy_from_slice(&rgba[..channels]);
        }
    }
    Ok(image)
}
