//! JPEG, with the arithmetic of libjpeg-turbo.

mod entropy;
mod pixels;
mod plane;
mod progressive;
mod quick;
mod sequential;
#[cfg(test)]
mod tests;

use kernels::Isa;
use libjpeg_turbo_rs::{
    ColorSpace, DecodeWarning, Decoder, Encoder, MarkerSaveConfig, PixelFormat, SavedMarker, ScalingFactor,
    Subsampling,
};
use tensor::{DType, Result, Tensor, bail, ensure};

const APP1: u8 = 0xe1;
const ADOBE_MARKER: u8 = 0xee;
const START_OF_SCAN: [u8; 2] = [0xff, 0xda];
const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];

#[derive(Clone, Copy)]
pub struct Decoding {
    /// 1, 3, or 0 for those of the file.
    pub channels: usize,
    /// What the sides are divided by: 1, 2, 4 or 8.
    pub ratio: u32,
    pub fancy_upscaling: bool,
    pub fast_dct: bool,
    /// The share of a file that is cut short which must be there. The rest of the image is grey.
    pub required_fraction: f32,
}

/// The height, the width and the number of components.
pub fn shape(file: &[u8]) -> Result<[usize; 3]> {
    crate::guarded("read the JPEG's header", || {
        let decoder = Decoder::new(file)?;
        Ok([decoder.output_height(), decoder.output_width(), decoder.header().components.len()])
    })
}

/// `crop` is the top, left, height and width of a part of the scaled image.
pub fn decode(isa: Isa, file: &[u8], options: Decoding, crop: Option<[usize; 4]>) -> Result<Tensor> {
    ensure!(options.channels != 4, "a JPEG cannot be decoded to 4 channels");
    crate::guarded("decode the JPEG", || {
        let mut decoder = Decoder::new(file)?;
        decoder.set_scale(ScalingFactor::try_new(1, options.ratio)?);
        decoder.set_fast_dct(options.fast_dct);
        decoder.set_fast_upsample(!options.fancy_upscaling);
        decoder.set_block_smoothing(true);
        let (precision, components) = (decoder.header().precision, decoder.header().components.len());
        let size = [decoder.output_height(), decoder.output_width()];
        if precision != 8 {
            return Err(format!("its samples have {precision} bits, not 8").into());
        }
        // Scaling does not lift the limit, since a progressive file still needs all its coefficients.
        if decoder.header().width() * decoder.header().height() * components >= crate::MAX_PIXELS {
            let (width, height) = decoder.header().dimensions();
            return Err(format!(
                "{width} by {height} by {components} samples are over the limit of {}",
                crate::MAX_PIXELS
            )
            .into());
        }
        let format = match (options.channels, components) {
            (1, 4) => return Err("CMYK cannot be made grey".into()),
            (1, _) | (0, 1) => PixelFormat::Grayscale,
            (_, 4) => PixelFormat::Cmyk,
            _ => PixelFormat::Rgb,
        };
        decoder.set_output_format(format);
        let channels = format.bytes_per_pixel();

        let mut image = crate::canvas(DType::U8, &[size[0], size[1], channels])?;
        let [top, left, height, width] = crop.unwrap_or([0, 0, size[0], size[1]]);
        if height == 0 || width == 0 || top + height > size[0] || left + width > size[1] {
            return Err(
                format!("the window {:?} is not within size {size:?}", [top, left, height, width]).into()
            );
        }
        if crop.is_some() {
            decoder.set_crop_region(left, top, width, height);
        }
        let is_usual = matches!(decoder.jpeg_color_space(), ColorSpace::Grayscale | ColorSpace::YCbCr)
            && matches!(components, 1 | 3)
            && (options.ratio, options.fast_dct, crop) == (1, true, None);
        if is_usual
            && quick::decode(isa, file, channels, options.fancy_upscaling, image.bytes_mut()).is_some()
        {
            return Ok(image);
        }
        let decoded = decoder.decode_image_into(image.bytes_mut()).or_else(|_| {
            decoder.set_lenient(true);
            decoder.decode_image_into(image.bytes_mut())
        })?;
        for warning in decoded.warnings {
            if let DecodeWarning::TruncatedData { decoded_mcus: read, total_mcus: all } = warning
                && (read as f32) < options.required_fraction * all as f32
                && !is_whole(file)
            {
                return Err(format!("the file ends after {read} of {all} blocks").into());
            }
        }

        if crop.is_some() {
            // The decoder starts its rows at the edge of a block.
            let (stride, length) = (decoded.width * channels, width * channels);
            for y in 0..height {
                image.bytes_mut().copy_within((y + 1) * stride - length..(y + 1) * stride, y * length);
            }
            image = image.subrange(0, &[height, width, channels])?;
        }
        if format == PixelFormat::Cmyk {
            decoder.save_markers(MarkerSaveConfig::Specific(vec![ADOBE_MARKER]));
            let is_adobe = decoder.saved_markers().iter().any(|marker| marker.data.starts_with(b"Adobe"));
            image = from_inks(&image, is_adobe)?;
        }
        Ok(image)
    })
}

/// Whether the last scan is followed by an end. Damage within such a file is only a warning to libjpeg.
fn is_whole(file: &[u8]) -> bool {
    file.windows(2).rfind(|&pair| pair == START_OF_SCAN || pair == END_OF_IMAGE) == Some(&END_OF_IMAGE)
}

/// Adobe's files hold the light that each ink leaves, and others the ink.
fn from_inks(cmyk: &Tensor, is_adobe: bool) -> Result<Tensor> {
    let mut rgb = Tensor::zeros(DType::U8, &[cmyk.shape()[0], cmyk.shape()[1], 3])?;
    for (pixel, inks) in rgb.bytes_mut().as_chunks_mut().0.iter_mut().zip(cmyk.bytes().as_chunks::<4>().0) {
        let [colours @ .., black] = inks.map(|ink| u16::from(if is_adobe { ink } else { !ink }));
        *pixel = colours.map(|colour| (colour * black / 255) as u8);
    }
    Ok(rgb)
}

pub struct Encoding<'a> {
    pub quality: u8,
    pub progressive: bool,
    pub optimize_size: bool,
    pub chroma_downsampling: bool,
    /// JFIF's unit, and the pixels in one across and down.
    pub density: (u8, u16, u16),
    pub xmp: &'a [u8],
}

pub fn encode(image: &Tensor, options: &Encoding) -> Result<Vec<u8>> {
    let (height, width, format) = match *image.shape() {
        [height, width, 1] => (height, width, PixelFormat::Grayscale),
        [height, width, 3] => (height, width, PixelFormat::Rgb),
        _ => bail!("a JPEG needs shape [height, width, 1 or 3], got {:?}", image.shape()),
    };
    ensure!(
        (1..crate::MAX_PIXELS).contains(&(height * width)),
        Internal,
        "a JPEG cannot be {width} by {height}"
    );
    crate::guarded("encode the JPEG", || {
        let (unit, across, down) = options.density;
        let is_halved = options.chroma_downsampling && format == PixelFormat::Rgb;
        let mut encoder = Encoder::new(image.bytes(), width, height, format)
            .quality(options.quality.max(1))
            .force_baseline(true)
            .subsampling(if is_halved { Subsampling::S420 } else { Subsampling::S444 })
            .progressive(options.progressive)
            .optimize_huffman(options.optimize_size)
            .density(unit, across, down);
        if !options.xmp.is_empty() {
            let data = [b"http://ns.adobe.com/xap/1.0/\0", options.xmp].concat();
            encoder = encoder.saved_marker(SavedMarker { code: APP1, data });
        }
        Ok(encoder.encode()?)
    })
}
