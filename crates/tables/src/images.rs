//! Decodes image files for an input that takes pixels.

use ferroflow::{Function, Model, TensorSpec};
use tensor::{DType, Result, Tensor, bail, error};

/// As `tf.io.decode_image` and `tf.image.resize` would.
const PROGRAM: &str = r#"
func.func @main(%file: tensor<!tf_type.string>) -> tensor<*xf32> {
  %pixels = "tf.DecodeImage"(%file) {channels = CHANNELS, dtype = ui8, expand_animations = false} : (tensor<!tf_type.string>) -> tensor<*xui8>
  %batch = "tf.Pack"(%pixels) : (tensor<*xui8>) -> tensor<*xui8>
  %size = "tf.Const"() {value = dense<SIZE> : tensor<2xi32>} : () -> tensor<2xi32>
  %resized = "tf.ResizeBilinear"(%batch, %size) {half_pixel_centers = true} : (tensor<*xui8>, tensor<2xi32>) -> tensor<*xf32>
  return %resized : tensor<*xf32>
}"#;

pub struct Decoder {
    function: Function,
    dtype: DType,
    shape: [usize; 3],
    range: [f32; 2],
}

impl Decoder {
    pub fn new(spec: &TensorSpec, dtype: DType, range: Option<[f32; 2]>) -> Result<Self> {
        let Some(&[_, Some(height), Some(width), Some(channels @ (1 | 3 | 4))]) = spec.shape.dims() else {
            bail!("input {spec} takes no images: its shape would be [?, height, width, channels]")
        };
        let advice = "give --pixel-range, such as 0,255 or 0,1 or -1,1";
        let range = range.or((dtype == DType::U8).then_some([0.0, 255.0]));
        let range = range.ok_or_else(|| {
            error!(InvalidArgument, "input {:?} does not tell what black and white are: {advice}", spec.name)
        })?;
        let program = PROGRAM
            .replace("CHANNELS", &channels.to_string())
            .replace("SIZE", &format!("[{height}, {width}]"));
        Ok(Self {
            function: Model::parse(&program)?.default_signature()?,
            dtype,
            shape: [height, width, channels],
            range,
        })
    }

    pub fn decode(&self, files: &Tensor) -> Result<Tensor> {
        let ([low, high], shape, mut pixels) =
            (self.range, [&[files.len()][..], &self.shape].concat(), Vec::new());
        for index in 0..files.len() {
            let image = self.function.call(&[files.clone().subrange(index, &[])?])?.remove(0);
            pixels.extend(image.values::<f32>()?.iter().map(|pixel| pixel * ((high - low) / 255.0) + low));
        }
        match self.dtype.is_float() {
            true => formats::convert(Tensor::new(&shape, &pixels)?, self.dtype),
            false => formats::convert(
                Tensor::new(&shape, &Vec::from_iter(pixels.iter().map(|pixel| pixel.round() as i32)))?,
                self.dtype,
            ),
        }
    }
}
