//! GIF. As in TensorFlow, each frame is drawn over the last, on a canvas the size of the largest.

use gif::{DecodeOptions, MemoryLimit};
use tensor::{DType, Result, Tensor};

/// Gives `[frames, height, width, 3]`.
pub fn decode(file: &[u8], all_frames: bool) -> Result<Tensor> {
    crate::guarded("decode the GIF", || {
        let mut options = DecodeOptions::new();
        options.set_memory_limit(MemoryLimit::Bytes((crate::MAX_PIXELS as u64).try_into()?));
        let mut decoder = options.clone().read_info(file)?;
        options.skip_frame_decoding(true);
        let mut headers = options.read_info(file)?;
        let (mut count, mut height, mut width) = (0, 0, 0);
        // Many files lack the trailer after their last frame.
        while let Ok(Some(frame)) = headers.next_frame_info() {
            (count, height, width) =
                (count + 1, height.max(frame.height.into()), width.max(frame.width.into()));
        }

        let count = if all_frames { count } else { 1 };
        let mut image = crate::canvas(DType::U8, &[count, height, width, 3])?;
        let (pixels, _) = image.bytes_mut().as_chunks_mut::<3>();
        let global_palette = decoder.global_palette().unwrap_or_default().to_vec();
        let area = height * width;
        for start in (0..count).map(|index| index * area) {
            pixels.copy_within(start.saturating_sub(area)..start, start);
            let frame = decoder.read_next_frame()?.ok_or("a frame is missing")?;
            let (palette, _) = frame.palette.as_ref().unwrap_or(&global_palette).as_chunks::<3>();
            let rows = pixels[start..][..area].chunks_exact_mut(width).skip(frame.top.into());
            for (row, indices) in rows.zip(frame.buffer.chunks_exact(frame.width.max(1).into())) {
                for (pixel, &index) in row.iter_mut().skip(frame.left.into()).zip(indices) {
                    if Some(index) != frame.transparent {
                        *pixel = *palette.get(usize::from(index)).ok_or("a colour is not in the palette")?;
                    }
                }
            }
        }
        Ok(image)
    })
}
