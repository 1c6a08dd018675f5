use fastrand::Rng;

use super::*;
use crate::conv::tests::random_window;
use crate::conv::{convolve, pack, packed_len};
use crate::gemm::Epilogue;
use crate::gemm::tests::{Extras, setups};

fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

/// Checks each tile that suits the window against the direct kernel, and returns how many did. An error may
/// be a `tolerance` of the value's size plus the median size. Beside a huge value in the same pixel, no sum is
/// that exact, so that counts too.
fn check(
    window: &Window,
    input: &[f32],
    filter: &Filter,
    weights: &[f32],
    extras: Option<&Extras>,
    tolerance: f32,
) -> usize {
    let (scale, epilogue) =
        extras.map_or((None, Epilogue::default()), |all| (all.scale.as_deref(), all.epilogue()));
    let len = window.batch * volume(&window.output) * filter.output_channels;
    let (mut count, mut on_one_thread) = (0, Vec::new());
    for (isa, threads) in setups() {
        let (mut direct, mut expected) = (vec![0.0; packed_len(isa, filter)], vec![0.0; len]);
        pack(isa, threads, filter, weights, scale, &mut direct);
        convolve(isa, threads, window, filter, input, &direct, &epilogue, &mut expected);
        let mut sizes: Vec<_> =
            expected.iter().map(|value| value.abs()).filter(|size| size.is_finite()).collect();
        sizes.sort_by(f32::total_cmp);
        let median = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0);
        let mut all_bits = Vec::new();
        for way in Winograd::all(isa, filter, [window.stride, window.dilation]) {
            let (mut transformed, mut out) = (vec![f32::NAN; way.packed_len()], vec![1e9; len]);
            way.pack(threads, weights, scale, &mut transformed);
            way.convolve(threads, window, input, [&direct, &transformed], &epilogue, &mut out);
            let pixels = expected.chunks(filter.output_channels).flat_map(|pixel| {
                let largest =
                    pixel.iter().map(|value| value.abs()).filter(|size| size.is_finite()).fold(0.0, f32::max);
                pixel.iter().map(move |&want| (want, median.max(largest / 4.0)))
            });
            for (&got, (want, median)) in out.iter().zip(pixels) {
                let is_close = want.is_finite() && (got - want).abs() <= tolerance * (want.abs() + median);
                let is_same = got == want || got.is_nan() && want.is_nan();
                assert!(is_close || is_same, "{got} for {want}, beside {median}: {way:?} {window:?}");
            }
            all_bits.extend(out.iter().map(|value| value.to_bits()));
            count += 1;
        }
        if threads.limit() == 1 {
            on_one_thread = all_bits;
        } else {
            assert!(all_bits == on_one_thread, "{isa} {window:?}");
        }
    }
    count
}

#[test]
fn every_tile_matches_the_direct_kernel() {
    let (mut rng, mut count) = (Rng::with_seed(4), 0);
    for [input_channels, output_channels] in [[16, 32], [3, 9], [19, 70], [40, 1]].repeat(25) {
        let window = random_window(&mut rng);
        let filter = Filter { kernel: window.kernel, input_channels, output_channels, groups: 1 };
        let input = noise(&mut rng, window.batch * volume(&window.input) * input_channels);
        let weights = noise(&mut rng, volume(&window.kernel) * input_channels * output_channels);
        let extras = Extras::new(&mut rng, window.batch * volume(&window.output), output_channels);
        count += check(&window, &input, &filter, &weights, Some(&extras), 1e-4);
    }
    assert!(count > 500, "{count}");
}

#[test]
fn offsets_outliers_and_infinities_stay_harmless() {
    let mut rng = Rng::with_seed(5);
    let (size, ones, kernel) = ([1, 13, 22], [1; 3], [1, 3, 3]);
    let window = Window {
        batch: 1,
        input: size,
        kernel,
        stride: ones,
        dilation: ones,
        pad_before: [0, 1, 1],
        output: size,
    };
    let filter = Filter { kernel, input_channels: 32, output_channels: 72, groups: 1 };
    let changes: [fn(usize, f32) -> f32; 8] = [
        |_, x| x,
        |_, x| x + 100.0,
        |at, x| x * [1e-3, 1.0, 1e3, 30.0][at % 4],
        |at, x| if at / 32 % 61 == 0 { x * 1e6 } else { x },
        |at, x| if at / 32 % 61 == 0 { x * 20.0 } else { x },
        |at, x| if at / 32 % 61 == 0 { x } else { 0.0 },
        |at, x| if at % 1999 == 0 { [f32::INFINITY, f32::NAN, f32::NEG_INFINITY][at % 3] } else { x },
        |_, x| x * 3e37,
    ];
    for change in changes {
        let input: Vec<_> = (0..volume(&size) * 32).map(|at| change(at, rng.f32() - 0.5)).collect();
        assert!(check(&window, &input, &filter, &noise(&mut rng, 9 * 32 * 72), None, 1e-4) > 0);
    }
}

#[test]
fn the_choice_weighs_arithmetic_against_weights() {
    let points = |isa, side: usize, input_channels, output_channels| {
        let filter = Filter { kernel: [1, 3, 3], input_channels, output_channels, groups: 1 };
        Winograd::choose(isa, &filter, [[1; 3]; 2], [1, side, side]).map(|way| way.points)
    };
    for isa in Isa::available().into_iter().filter(|isa| isa.lanes() >= 8) {
        assert_eq!(points(isa, 56, 64, 64), Some([1, 6, 6]), "{isa}");
        assert_eq!(
            [points(isa, 7, 512, 512), points(isa, 56, 1, 64), points(isa, 1, 64, 64)],
            [None; 3],
            "{isa}"
        );
    }
}
