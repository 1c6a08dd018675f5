//! Names two colours with the example model: `cargo run --example colours`.

use ferroflow::{Model, Result, Tensor};

fn describe(colours: &[[f32; 3]]) -> Result<Vec<String>> {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/colours"))?;
    let rgb = Tensor::new(&[colours.len(), 3], colours.as_flattened())?;
    let outputs = model.signature("serving_default")?.run([("rgb", rgb)])?;
    let answers = outputs["colour"].strings()?.zip(outputs["confidence"].values::<f32>()?);
    let lines = colours.iter().zip(answers).map(|(rgb, (name, confidence))| {
        format!("{rgb:?} is {} ({:.0}%)", String::from_utf8_lossy(name), 100.0 * confidence)
    });
    Ok(lines.collect())
}

fn main() -> Result<()> {
    println!("{}", describe(&[[255.0, 140.0, 0.0], [10.0, 40.0, 200.0]])?.join("\n"));
    Ok(())
}

#[test]
fn orange_is_orange() -> Result<()> {
    assert_eq!(describe(&[[255.0, 140.0, 0.0]])?, ["[255.0, 140.0, 0.0] is orange (100%)"]);
    Ok(())
}
