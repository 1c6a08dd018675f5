//! The codes of a spot's weights, and the ops that use them.

use ir::{Attributes, Value};
use tensor::{DType, Result, Tensor};

use super::spots::{Kind, Spot};
use crate::writer::{Writer, attrs, with_range};

const BYTES: [i64; 2] = [-128, 127];
const SUMS: [i64; 2] = [i32::MIN as i64, i32::MAX as i64];

#[derive(Clone, Copy)]
pub enum Form {
    WeightOnly,
    DynamicRange,
    /// How far the input goes below zero, and how far above.
    Static([f32; 2]),
}

/// Rounds up to 12 bits, so that the product of two scales is exact, and sums need no rescaling.
fn short_scale(span: f32, steps: f32) -> f32 {
    f32::from_bits(((span / steps).max(1e-18).to_bits() + 0xfff) & !0xfff)
}

/// Symmetric, so they have no zero point.
pub struct Codes {
    pub codes: Tensor,
    pub scales: Tensor,
    pub error: f32,
}

impl Codes {
    pub fn of(spot: &Spot) -> Result<Self> {
        let (weights, shape) = (spot.weights.values::<f32>()?, spot.weights.shape());
        let (count, run) = if spot.has_float_input() {
            (shape[shape.len() - 1], 1)
        } else {
            (shape[0], weights.len() / shape[0])
        };
        let (mut scales, channels) = (vec![0_f32; count], (0..count).cycle());
        for (own, channel) in weights.chunks(run).zip(channels.clone()) {
            scales[channel] = own.iter().fold(scales[channel], |most, weight| most.max(weight.abs()));
        }
        scales.iter_mut().for_each(|scale| *scale = short_scale(*scale, 127.0));
        let (mut codes, mut squares) = (Vec::with_capacity(weights.len()), [0.0, f64::MIN_POSITIVE]);
        for (own, channel) in weights.chunks(run).zip(channels) {
            for &weight in own {
                let code = (weight / scales[channel]).round();
                codes.push(code as i8);
                squares = [
                    squares[0] + f64::from(code * scales[channel] - weight).powi(2),
                    squares[1] + f64::from(weight).powi(2),
                ];
            }
        }
        let scales_shape =
            [vec![count], vec![1; if spot.has_float_input() { 0 } else { shape.len() - 1 }]].concat();
        let error = (squares[0] / squares[1]).sqrt() as f32;
        Ok(Self { codes: Tensor::new(shape, &codes)?, scales: Tensor::new(&scales_shape, &scales)?, error })
    }
}

impl Form {
    pub(super) fn write(
        self,
        w: &mut Writer,
        spot: &Spot,
        [x, codes, scales]: [Value; 3],
        scale_values: &Tensor,
    ) -> Result<Value> {
        let dequantized = |w: &mut Writer, codes, scales| {
            let codes = w.cast(codes, DType::F32);
            w.op("Mul", &[codes, scales])
        };
        let in_integers = |w: &mut Writer, x, name, attributes: &Attributes| {
            self.in_integers(
                w,
                [x, codes, scales],
                scale_values,
                spot.weights.rank(),
                name,
                attributes.clone(),
            )
        };
        Ok(match (&spot.kind, self) {
            (Kind::Table, _) => {
                let [codes, scales] = [codes, scales].map(|all| w.gather(all, x, 0, 0));
                dequantized(w, codes, scales)
            }
            (Kind::Product { axes, columns }, _) => {
                let rows = w.with_integers("Reshape", x, &[-1, spot.weights.shape()[0] as i32])?;
                let y = if let Self::WeightOnly = self {
                    let weights = dequantized(w, codes, scales);
                    w.op("MatMul", &[rows, weights])
                } else {
                    in_integers(w, rows, "UniformQuantizedDot", &attrs!())?
                };
                let columns = w.integers(columns)?;
                w.unflatten(y, x, *axes, columns)?
            }
            // A depthwise filter has too little work for each value to repay finding a range.
            (Kind::Convolution { uniform: Some(uniform), .. }, Self::DynamicRange | Self::Static(_))
            | (Kind::Depthwise { uniform: Some(uniform), .. }, Self::Static(_)) => {
                in_integers(w, x, "UniformQuantizedConvolution", uniform)?
            }
            (Kind::Convolution { float, .. }, _) => {
                let filter = dequantized(w, codes, scales);
                w.with("Conv2D", &[x, filter], float.clone())
            }
            (Kind::Depthwise { float, shape, .. }, _) => {
                let filter = dequantized(w, codes, scales);
                let filter = w.with_integers("Reshape", filter, shape)?;
                w.with("DepthwiseConv2dNative", &[x, filter], float.clone())
            }
        })
    }

    fn in_integers(
        self,
        w: &mut Writer,
        [x, codes, scales]: [Value; 3],
        scale_values: &Tensor,
        rank: usize,
        name: &str,
        attributes: Attributes,
    ) -> Result<Value> {
        let (axis, zeros) = (rank as i64 - 1, w.constant(Tensor::zeros(DType::I32, scale_values.shape())?));
        let (codes, attributes) =
            (w.typed("Bitcast", &[codes], attrs!(), DType::QI8), with_range(attributes, "rhs_", axis, BYTES));
        let Self::Static([below, above]) = self else {
            return Ok(w.with(&format!("{name}Hybrid"), &[x, codes, scales, zeros], attributes));
        };
        let own = short_scale(below + above, 255.0);
        let (scale, zero) =
            (w.constant(Tensor::scalar(own)), w.constant(Tensor::scalar((below / own).round() as i32 - 128)));
        let x =
            w.typed("UniformQuantize", &[x, scale, zero], with_range(attrs!(), "", -1, BYTES), DType::QI8);
        let (of_sums, attributes) = (
            w.op("Mul", &[scales, scale]),
            with_range(with_range(attributes, "lhs_", -1, BYTES), "output_", axis, SUMS),
        );
        let sums =
            w.typed(name, &[x, codes, scale, zero, scales, zeros, of_sums, zeros], attributes, DType::QI32);
        Ok(w.typed(
            "UniformDequantize",
            &[sums, of_sums, zeros],
            with_range(attrs!(), "", axis, SUMS),
            DType::F32,
        ))
    }
}
