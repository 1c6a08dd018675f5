use ferroflow_bundle::{Model, Result, Tensor};

/// Weights are used in place, and kernels are fastest on whole cache lines.
#[repr(C, align(64))]
struct Aligned<Bytes: ?Sized>(Bytes);

static BUNDLE: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/colours.ffb")));

fn main() -> Result<()> {
    let name_colours = Model::from_bytes(&BUNDLE.0, None)?.function("serving_default")?;
    let outputs = name_colours.call(&[Tensor::new(&[2, 3], &[255.0_f32, 140.0, 0.0, 10.0, 40.0, 200.0])?])?;
    outputs[0].strings()?.for_each(|name| println!("{}", String::from_utf8_lossy(name)));
    Ok(())
}
