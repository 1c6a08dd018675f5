//! The encoders.

use media::{jpeg, png};
use runtime::{Frame, Kernel};
use tensor::{DType, Result, StringsBuilder, Tensor, bail, ensure};

use crate::framework::operand::only;
use crate::{Bind, Declaration, Fact, Primitive};

op! {
    primitive tf.EncodeJpeg(image: uint8) -> (contents: string);
    attrs {
        format: String = String::new(),
        quality: i64 = 95,
        progressive: bool = false,
        optimize_size: bool = false,
        chroma_downsampling: bool = true,
        density_unit: String = "in".into(),
        x_density: i64 = 300,
        y_density: i64 = 300,
        xmp_metadata: String = String::new(),
    }
}

impl EncodeJpeg {
    fn run(&self, frame: &mut Frame, quality: i64) -> Result<()> {
        let image = frame.input(0);
        ensure!((0..=100).contains(&quality), "quality must be from 0 to 100, got {quality}");
        match (&*self.format, image.shape()) {
            ("", _) | ("grayscale", [.., 1]) | ("rgb", [.., 3]) => {}
            (format, shape) => bail!("format {format:?} does not suit shape {shape:?}"),
        }
        let unit = match &*self.density_unit {
            "in" => 1,
            "cm" => 2,
            other => bail!("density_unit must be in or cm, got {other:?}"),
        };
        let options = jpeg::Encoding {
            quality: quality as u8,
            progressive: self.progressive,
            optimize_size: self.optimize_size,
            chroma_downsampling: self.chroma_downsampling,
            density: (unit, self.x_density as u16, self.y_density as u16),
            xmp: self.xmp_metadata.as_bytes(),
        };
        frame.finish(Tensor::from_strings(&[], [jpeg::encode(image, &options)?])?)
    }
}

impl Primitive for EncodeJpeg {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| self.run(frame, self.quality)))
    }
}

op! {
    primitive tf.EncodeJpegVariableQuality(images: uint8, quality: int32) -> (contents: string);
}

impl Primitive for EncodeJpegVariableQuality {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let encoder = EncodeJpeg::read(&Default::default())?;
        Ok(Kernel::new(move |frame| encoder.run(frame, only::<i32>(frame.input(1), "quality")?.into())))
    }
}

op! {
    /// The files have TensorFlow's pixels, but another compressor's bytes.
    primitive tf.EncodePng(image: T) -> (contents: string);
    attrs { compression: i64 = -1 }
}

impl Primitive for EncodePng {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.split_last_chunk::<3>()?.0.iter().copied())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(
            matches!(cx.operand_types[0], DType::U8 | DType::U16),
            "a PNG cannot hold {}",
            cx.operand_types[0]
        );
        let level = match self.compression {
            -1 => 6,
            level @ 0..=9 => level as u8,
            other => bail!("compression must be from -1 to 9, got {other}"),
        };
        Ok(Kernel::new(move |frame| {
            let images = frame.input(0);
            let Some((batch, shape @ [_, _, 1..=4])) = images.shape().split_last_chunk() else {
                bail!("a PNG needs shape [..., height, width, 1 to 4], got {:?}", images.shape())
            };
            let mut files = StringsBuilder::default();
            for index in 0..batch.iter().product() {
                let image = images.clone().subrange(index * shape.iter().product::<usize>(), shape)?;
                files.push(&png::encode(&image, level)?);
                files.check_size()?;
            }
            frame.finish(files.finish(batch)?)
        }))
    }
}
