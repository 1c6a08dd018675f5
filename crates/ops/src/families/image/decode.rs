//! The decoders. Each goes by the contents of the file, and takes most formats whatever its own name.

use kernels::Isa;
use media::{Format, bmp, gif, jpeg, png, webp};
use runtime::Kernel;
use tensor::{DType, Element, Result, Tensor, bail, ensure};

use super::image_dims;
use crate::framework::operand::{integer_tensor, only_string, sizes};
use crate::{Bind, Dim, Extent, Fact, Primitive, Work};

/// The op that is decoding, which settles what it takes and whether it gives an axis of frames.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Still,
    Cropping,
    Gif,
    Bmp,
    Any { animations: bool },
}

#[derive(Clone, Copy)]
struct Decoder {
    caller: Caller,
    dtype: DType,
    options: jpeg::Decoding,
}

impl Decoder {
    fn new(caller: Caller, channels: usize, dtype: DType) -> Result<Self> {
        ensure!(matches!(channels, 0 | 1 | 3 | 4), "channels must be 0, 1, 3 or 4, got {channels}");
        ensure!(matches!(dtype, DType::U8 | DType::U16 | DType::F32), "images cannot be decoded to {dtype}");
        let options = jpeg::Decoding {
            channels,
            ratio: 1,
            fancy_upscaling: true,
            fast_dct: true,
            required_fraction: 1.0,
        };
        Ok(Self { caller, dtype, options })
    }

    fn kernel(self, isa: Isa) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let crop = (self.caller == Caller::Cropping).then(|| crop_window(frame.input(1))).transpose()?;
            let image = self.decode(isa, only_string(frame.input(0), "contents")?, crop)?;
            frame.finish(deepened(self.framed(image)?, self.dtype)?)
        }))
    }

    fn decode(self, isa: Isa, file: &[u8], crop: Option<[usize; 4]>) -> Result<Tensor> {
        let (format, channels) = (Format::of(file)?, self.options.channels);
        let all_frames = self.caller != Caller::Any { animations: false };
        match (format, self.caller) {
            (Format::Bmp, Caller::Bmp | Caller::Any { .. }) => bmp::decode(file, channels),
            (Format::WebP, _) if self.dtype != DType::U8 => {
                bail!("a WebP cannot be decoded to {}", self.dtype)
            }
            (Format::Bmp, _)
            | (_, Caller::Bmp)
            | (Format::Png | Format::Gif | Format::WebP, Caller::Cropping) => {
                bail!("the file is a {format:?}, which DecodeImage takes but this op does not")
            }
            (Format::Jpeg, _) => jpeg::decode(isa, file, self.options, crop),
            (Format::Png, _) => {
                png::decode(file, channels, if self.dtype == DType::U8 { DType::U8 } else { DType::U16 })
            }
            (Format::Gif, _) if !matches!(channels, 0 | 3) => bail!("a GIF has 3 channels, not {channels}"),
            (Format::Gif, _) => gif::decode(file, all_frames),
            (Format::WebP, _) => webp::decode(file, channels, all_frames),
        }
    }

    /// Adds or removes the axis of frames.
    fn framed(self, image: Tensor) -> Result<Tensor> {
        match (self.caller, image.shape()) {
            (Caller::Gif, &[height, width, channels]) => image.reshape(&[1, height, width, channels]),
            (Caller::Gif | Caller::Any { animations: true }, _) | (_, [_, _, _]) => Ok(image),
            (_, &[1, height, width, channels]) => image.reshape(&[height, width, channels]),
            (_, shape) => {
                bail!("the file has {} frames, which only DecodeGif and DecodeImage take", shape[0])
            }
        }
    }
}

fn crop_window(window: &Tensor) -> Result<[usize; 4]> {
    match (window.rank(), sizes(window)?[..].try_into()) {
        (1, Ok(window)) => Ok(window),
        _ => bail!("crop_window must have shape [4], got {:?}", window.shape()),
    }
}

/// Scales samples to the range of a wider type.
fn deepened(image: Tensor, dtype: DType) -> Result<Tensor> {
    fn scaled<S: Element, T: Element>(image: &Tensor, scale: impl Fn(S) -> T) -> Result<Tensor> {
        let mut out = Tensor::zeros(T::DTYPE, image.shape())?;
        out.values_mut()?.iter_mut().zip(image.values()?).for_each(|(out, &sample)| *out = scale(sample));
        Ok(out)
    }
    match (image.dtype(), dtype) {
        (DType::U8, DType::U16) => scaled(&image, |sample: u8| u16::from(sample) << 8),
        (DType::U8, DType::F32) => scaled(&image, |sample: u8| f32::from(sample) * 255_f32.recip()),
        (DType::U16, DType::F32) => scaled(&image, |sample: u16| f32::from(sample) * 65535_f32.recip()),
        _ => Ok(image),
    }
}

/// The shapes tell nothing of an image's size.
const DECODING: Work = Work::Scalar(500_000);

macro_rules! jpeg_decoders {
    ($($name:ident($($window:ident)?): $caller:ident;)*) => {$(
        op! {
            primitive tf.$name(contents: string, $($window: int32)?) -> (image: uint8);
            attrs {
                channels: usize = 0,
                ratio: usize = 1,
                fancy_upscaling: bool = true,
                try_recover_truncated: bool = false,
                acceptable_fraction: f32 = 1.0,
                dct_method: String = String::new(),
            }
        }

        impl Primitive for $name {
            fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
                results[0].set_shape(image_dims(self.channels))
            }

            fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
                Some(DECODING)
            }

            fn bind(self, cx: &Bind) -> Result<Kernel> {
                let mut decoder = Decoder::new(Caller::$caller, self.channels, DType::U8)?;
                let options = &mut decoder.options;
                ensure!(matches!(self.ratio, 1 | 2 | 4 | 8), "ratio must be 1, 2, 4 or 8 in {self:?}");
                (options.ratio, options.fancy_upscaling) = (self.ratio as u32, self.fancy_upscaling);
                options.required_fraction =
                    if self.try_recover_truncated { 0.0 } else { self.acceptable_fraction };
                options.fast_dct = match &*self.dct_method {
                    "" | "INTEGER_FAST" => true,
                    "INTEGER_ACCURATE" => false,
                    other => bail!("dct_method must be INTEGER_FAST or INTEGER_ACCURATE, got {other:?}"),
                };
                decoder.kernel(cx.isa)
            }
        }
    )*};
}

jpeg_decoders! {
    DecodeJpeg(): Still;
    DecodeAndCropJpeg(crop_window): Cropping;
}

op! {
    primitive tf.DecodePng(contents: string) -> (image: dtype);
    attrs { channels: usize = 0, dtype: DType = DType::U8 }
}

impl Primitive for DecodePng {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(image_dims(self.channels))
    }

    fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Some(DECODING)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        Decoder::new(Caller::Still, self.channels, self.dtype)?.kernel(cx.isa)
    }
}

op! {
    primitive tf.DecodeBmp(contents: string) -> (image: uint8);
    attrs { channels: usize = 0 }
}

impl Primitive for DecodeBmp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(image_dims(self.channels))
    }

    fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Some(DECODING)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        Decoder::new(Caller::Bmp, self.channels, DType::U8)?.kernel(cx.isa)
    }
}

op! {
    primitive tf.DecodeGif(contents: string) -> (image: uint8);
}

impl Primitive for DecodeGif {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([Dim::UNKNOWN].into_iter().chain(image_dims(3)))
    }

    fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Some(DECODING)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        Decoder::new(Caller::Gif, 3, DType::U8)?.kernel(cx.isa)
    }
}

op! {
    /// GIF and WebP files have an axis of frames if `expand_animations` is set, and others never.
    primitive tf.DecodeImage(contents: string) -> (image: dtype);
    attrs { channels: usize = 0, dtype: DType = DType::U8, expand_animations: bool = true }
}

impl Primitive for DecodeImage {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        (!self.expand_animations).then(|| results[0].set_shape(image_dims(self.channels)))?
    }

    fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Some(DECODING)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        Decoder::new(Caller::Any { animations: self.expand_animations }, self.channels, self.dtype)?
            .kernel(cx.isa)
    }
}

formulas! {
    DecodeWebP(contents: string) -> (image: dtype) attrs { channels: usize = 0, dtype: DType = DType::U8 }
        = |&DecodeWebP { channels, dtype }, b| {
        b.op(DecodeImage { channels, dtype, expand_animations: true }, &[contents])
    };
}

op! {
    primitive tf.ExtractJpegShape(contents: string) -> (image_shape: output_type);
    attrs { output_type: DType = DType::I32 }
}

impl Primitive for ExtractJpegShape {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([Dim::of(3)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let shape = jpeg::shape(only_string(frame.input(0), "contents")?)?;
            frame.finish(integer_tensor(self.output_type, &[3], &shape.map(|size| size as i64))?)
        }))
    }
}
