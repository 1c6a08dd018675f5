//! Times JPEG decoding with TensorFlow's defaults: `cargo bench --bench jpeg -- FILE...`.
//!
//! Each figure is the minimum of many runs, for each instruction set.

use std::time::Instant;

use ferroflow_media::jpeg::{self, Decoding};
use kernels::Isa;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options =
        Decoding { channels: 3, ratio: 1, fancy_upscaling: true, fast_dct: true, required_fraction: 1.0 };
    for path in std::env::args().skip(1).filter(|argument| !argument.starts_with('-')) {
        let file = std::fs::read(&path)?;
        print!("{path}");
        for isa in Isa::available() {
            let mut best = f64::INFINITY;
            for _ in 0..40 {
                let start = Instant::now();
                jpeg::decode(isa, &file, options, None)?;
                best = best.min(start.elapsed().as_secs_f64());
            }
            print!("  {isa} {:.0} µs", best * 1e6);
        }
        println!();
    }
    Ok(())
}
