use super::*;
use crate::conv::tests::random_window;
use crate::gemm::tests::setups;

/// Each sum by its definition.
fn sums(window: &Window, filter: &Filter, input: Input, weights: &[i16]) -> Vec<i32> {
    let Filter { kernel, input_channels, output_channels, groups } = *filter;
    let sum = |index: usize| {
        let (pixel, channel) = (window.pixel(index / output_channels), index % output_channels);
        let taps = (0..volume(&kernel)).filter_map(|tap| {
            let taps = [tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]];
            let at = std::array::from_fn(|axis| window.coordinate(axis, pixel.at[axis], taps[axis]));
            (0..3)
                .all(|axis| at[axis] < window.input[axis])
                .then(|| (tap, window.input_index(pixel.image, at)))
        });
        let products = taps.flat_map(|(tap, place)| {
            (0..input_channels).map(move |own| {
                let byte = input.bytes
                    [(place * groups + channel / (output_channels / groups)) * input_channels + own];
                let code = if input.is_signed { i32::from(byte as i8) } else { byte.into() };
                (code - input.scaling(pixel.image).zero)
                    * i32::from(weights[(tap * input_channels + own) * output_channels + channel])
            })
        });
        products.sum()
    };
    (0..window.batch * volume(&window.output) * output_channels).map(sum).collect()
}

#[test]
fn each_instruction_set_gives_the_exact_sums_and_their_codes() {
    assert!(Quantized::new::<i8>(Isa::PORTABLE, Threads::ONE, Filter::matrix(0, 3), &[]).is_err());
    let mut rng = fastrand::Rng::with_seed(11);
    let sizes = [
        [3, 32, 1],
        [8, 75, 1],
        [70, 300, 1],
        [1, 21, 21],
        [1, 600, 600],
        [1, 64, 32],
        [5, 18, 3],
        [4200, 7, 1],
    ];
    for (index, [input_channels, output_channels, groups]) in sizes.repeat(15).into_iter().enumerate() {
        let mut window = random_window(&mut rng);
        if index % 3 == 0 || input_channels > 50 {
            let ([kernel, stride, dilation], size) = ([[1; 3]; 3], [1, rng.usize(1..12), rng.usize(1..12)]);
            window =
                Window { input: size, kernel, stride, dilation, pad_before: [0; 3], output: size, ..window };
        }
        let filter = Filter { kernel: window.kernel, input_channels, output_channels, groups };
        // Extremes, which would saturate sums of 16 bits.
        let mut byte = || if rng.bool() { rng.u8(..) } else { [0, 127, 128, 255][rng.usize(..4)] };
        let bytes = Vec::from_iter(
            (0..window.batch * volume(&window.input) * input_channels * groups).map(|_| byte()),
        );
        let narrow = Vec::from_iter(
            (0..volume(&window.kernel) * input_channels * output_channels).map(|_| byte() as i8),
        );
        let (is_signed, is_wide) = (rng.bool(), rng.bool());
        let weights =
            Vec::from_iter(narrow.iter().map(|&weight| i16::from(weight) + if is_wide { 100 } else { 0 }));
        let scaling = |_| Scaling { scale: 0.5, zero: rng.i32(0..256) - if is_signed { 128 } else { 0 } };
        let scalings = Vec::from_iter((0..if index % 2 == 0 { 1 } else { window.batch.max(1) }).map(scaling));
        let input = Input { bytes: &bytes, is_signed, scalings: &scalings };
        let expected = sums(&window, &filter, input, &weights);
        let (scale, bias) = (vec![1.0 / 1024.0; output_channels], vec![0.25; output_channels]);
        let rounding = Rounding { range: [-100.0, 90.5], floors: rng.bool(), offset: 7 };
        let floats = Vec::from_iter(expected.iter().map(|&sum| sum as f32 / 2048.0 + 0.25));
        let code = |x: f32| (7.0 + if rounding.floors { x.floor() } else { x.round_ties_even() }) as i8 as u8;
        let codes = Vec::from_iter(floats.iter().map(|x| code(x.clamp(-100.0, 90.5))));
        let (others, last) = (
            Vec::from_iter(codes.iter().map(|_| rng.u8(..))),
            Rounding { range: [-100.0, 120.0], offset: 100, ..rounding },
        );
        let addition = Addition { scales: [0.75, 0.5], is_signed, bias: -3.0, rounding: last };
        let added = Vec::from_iter(codes.iter().zip(&others).map(|(&own, &other)| {
            let sum = 0.75 * f32::from(own as i8)
                + 0.5 * if is_signed { f32::from(other as i8) } else { other.into() };
            code((sum - 3.0).clamp(-100.0, 120.0)).wrapping_add(93)
        }));
        for (isa, threads) in setups() {
            let made = if is_wide {
                Quantized::new(isa, threads, filter, &weights)
            } else {
                Quantized::new(isa, threads, filter, &narrow)
            };
            let (quantized, len) = (made.unwrap(), expected.len());
            let (mut got, epilogue) =
                ((vec![9; len], vec![9.0; len], vec![9; len], vec![9; len]), Epilogue::default());
            for target in [
                Target::Sums(&mut got.0),
                Target::Floats(&mut got.1, &epilogue),
                Target::Codes(&mut got.2, rounding, None),
                Target::Codes(&mut got.3, rounding, Some((addition, &others))),
            ] {
                quantized.run(
                    threads,
                    &window,
                    input,
                    [&scale, &bias],
                    target,
                    &mut vec![1.0; quantized.scratch_len(&window)],
                );
            }
            assert!(
                got.0 == expected && got.1 == floats && got.2 == codes && got.3 == added,
                "{isa} {threads:?} {window:?} {filter:?}"
            );
        }
    }
}
