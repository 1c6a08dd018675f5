//! WebP, still or animated.

use std::io::Cursor;

use image_webp::WebPDecoder;
use tensor::{DType, Result, Tensor};

/// Gives `[frames, height, width, channels]`. `channels` is that of the file, or 0. Animations have 4.
pub fn decode(file: &[u8], channels: usize, all_frames: bool) -> Result<Tensor> {
    crate::guarded("decode the WebP", || {
        let mut decoder = WebPDecoder::new(Cursor::new(file))?;
        let (width, height) = decoder.dimensions();
        let (width, height) = (width as usize, height as usize);
        let stored = 3 + usize::from(decoder.has_alpha());
        if channels != 0 && (channels != stored || channels == 3 && decoder.is_animated()) {
            return Err(format!("{channels} channels cannot be made from its {stored}").into());
        }
        if !decoder.is_animated() {
            let mut image = crate::canvas(DType::U8, &[1, height, width, stored])?;
            decoder.read_image(image.bytes_mut())?;
            return Ok(image);
        }

        let count = if all_frames { decoder.num_frames() as usize } else { 1 };
        let mut image = crate::canvas(DType::U8, &[count, height, width, 4])?;
        let mut frame = crate::canvas(DType::U8, &[height, width, stored])?;
        decoder.set_background_color([0; 4])?;
        for pixels in image.bytes_mut().as_chunks_mut::<4>().0.chunks_exact_mut(height * width) {
            decoder.read_frame(frame.bytes_mut())?;
            for (pixel, source) in pixels.iter_mut().zip(frame.bytes().chunks_exact(stored)) {
                *pixel = [source[0], source[1], source[2], source.get(3).copied().unwrap_or(u8::MAX)];
            }
        }
        Ok(image)
    })
}
