//! PNG, with libpng's conversions between colour types.

use std::io::Cursor;

use png::{BitDepth, ColorType, Decoder, DeflateCompression, Encoder, Info, Transformations};
use tensor::{DType, Result, Tensor, ensure};

/// `channels` is 1, 3, 4, or 0 for those of the file. `dtype` is `uint8` or `uint16`.
pub fn decode(file: &[u8], channels: usize, dtype: DType) -> Result<Tensor> {
    crate::guarded("decode the PNG", || {
        let mut decoder = Decoder::new(Cursor::new(file));
        decoder.set_transformations(Transformations::EXPAND);
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let mut reader = decoder.read_info()?;
        let (colour, depth) = reader.output_color_type();
        let (height, width) = (reader.info().height as usize, reader.info().width as usize);
        let stored_type = if depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
        let mut stored = crate::canvas(stored_type, &[height, width, colour.samples()])?;
        reader.next_frame(stored.bytes_mut())?;
        reader.finish()?;

        let channels = match (channels, reader.info().color_type) {
            (0, ColorType::Indexed) => colour.samples(),
            (0, own) => own.samples(),
            _ => channels,
        };
        if (channels, dtype, stored_type) == (colour.samples(), DType::U8, DType::U8) {
            return Ok(stored);
        }
        let mut image = crate::canvas(dtype, &[height, width, channels])?;
        convert(reader.info(), &stored, &mut image);
        Ok(image)
    })
}

/// Converts pixels as the file holds them, with their bytes in network order, to other channels or bits.
fn convert(info: &Info, stored: &Tensor, image: &mut Tensor) {
    let (from, to, size) = (stored.shape()[2], image.shape()[2], image.dtype().size());
    let is_wide = stored.dtype() == DType::U16;
    // TensorFlow does not scale this up for files of under eight bits.
    let opaque = (1 << info.bit_depth as u8) - 1;
    let grey = greying(info, is_wide);
    let sources = stored.bytes().chunks_exact(from * stored.dtype().size());
    for (pixel, source) in image.bytes_mut().chunks_exact_mut(to * size).zip(sources) {
        let sample = |at: usize| -> u32 {
            if is_wide {
                u16::from_be_bytes([source[2 * at], source[2 * at + 1]]).into()
            } else {
                source[at].into()
            }
        };
        let rgb = if from < 3 { [sample(0); 3] } else { [0, 1, 2].map(sample) };
        let alpha = if from % 2 == 0 { sample(from - 1) } else { opaque };
        let samples = if to < 3 { [grey(rgb), alpha, 0, 0] } else { [rgb[0], rgb[1], rgb[2], alpha] };
        for (bytes, sample) in pixel.chunks_exact_mut(size).zip(samples) {
            let wide = if is_wide { sample } else { sample * 0x101 } as u16;
            match bytes {
                [byte] => *byte = (wide >> 8) as u8,
                _ => bytes.copy_from_slice(&wide.to_ne_bytes()),
            }
        }
    }
}

/// The grey of a colour, which is mixed in linear light if the file states its gamma.
fn greying(info: &Info, is_wide: bool) -> impl Fn([u32; 3]) -> u32 {
    const SRGB_GAMMA: u32 = 45_455;
    let gamma = info.srgb.map(|_| SRGB_GAMMA).or(info.gama_chunk.map(|gamma| gamma.into_scaled()));
    let gamma = gamma.map(|gamma| f64::from(gamma) / 1e5).filter(|gamma| (gamma - 1.0).abs() > 0.05);
    let top = if is_wide { u16::MAX } else { u8::MAX.into() };
    let table = |power: f64| -> Vec<u32> {
        (0..=top)
            .map(|level| (f64::from(top) * (f64::from(level) / f64::from(top)).powf(power) + 0.5) as u32)
            .collect()
    };
    let tables = gamma.map(|gamma| [table(gamma.recip()), table(gamma)]);
    let mix =
        |[red, green, blue]: [u32; 3], half: u32| (9797 * red + 19234 * green + 3737 * blue + half) >> 15;
    move |rgb| match &tables {
        _ if rgb == [rgb[0]; 3] => rgb[0],
        Some([linear, encoded]) => encoded[mix(rgb.map(|level| linear[level as usize]), 1 << 14) as usize],
        None => mix(rgb, u32::from(is_wide) << 14),
    }
}

/// Encodes an image of `uint8` or `uint16` with one to four channels, at one of zlib's levels.
pub fn encode(image: &Tensor, level: u8) -> Result<Vec<u8>> {
    const COLOURS: [ColorType; 4] =
        [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];
    ensure!(!image.is_empty(), Internal, "a PNG cannot have shape {:?}", image.shape());
    crate::guarded("encode the PNG", || {
        let &[height, width, channels @ 1..=4] = image.shape() else {
            return Err("it has no such shape".into());
        };
        let mut file = Vec::new();
        let mut encoder = Encoder::new(&mut file, width.try_into()?, height.try_into()?);
        encoder.set_color(COLOURS[channels - 1]);
        encoder.set_deflate_compression(DeflateCompression::Level(level));
        let wide = image.values::<u16>().ok();
        encoder.set_depth(if wide.is_some() { BitDepth::Sixteen } else { BitDepth::Eight });
        let swapped: Option<Vec<_>> =
            wide.map(|wide| wide.iter().flat_map(|sample| sample.to_be_bytes()).collect());
        let mut writer = encoder.write_header()?;
        writer.write_image_data(swapped.as_deref().unwrap_or(image.bytes()))?;
        writer.finish()?;
        Ok(file)
    })
}
