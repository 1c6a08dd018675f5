//! Packed weights as something that can be stored: their way back to plain ones, and on to another set's.

use serde::{Deserialize, Serialize};
use tensor::{DType, Result, Tensor, element_count, ensure, error};

use crate::conv::{self, Filter, Winograd};
pub use crate::gemm::pack::Layout as Panels;
use crate::gemm::tile::panel_width;
use crate::{Isa, Threads};

/// All that the layout of packed weights takes from an instruction set, which this CPU need not have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Geometry {
    pub(crate) lanes: usize,
    pub(crate) panel_width: usize,
}

impl From<Isa> for Geometry {
    #[inline]
    fn from(isa: Isa) -> Self {
        Self { lanes: isa.lanes(), panel_width: panel_width(isa) }
    }
}

impl Geometry {
    pub fn new(lanes: usize, panel_width: usize) -> Result<Self> {
        let is_valid =
            lanes.is_power_of_two() && panel_width.is_multiple_of(lanes) && (1..=1024).contains(&panel_width);
        ensure!(is_valid, DataLoss, "no instruction set has {lanes} lanes and panels of {panel_width}");
        Ok(Self { lanes, panel_width })
    }

    /// For one that has been read from a file.
    pub fn checked(self) -> Result<Self> {
        Self::new(self.lanes, self.panel_width)
    }
}

impl Panels {
    /// Writes the matrix that `packed` starts with into `out`, with these strides for a row and a column.
    pub fn unpack(
        self,
        packed: &[f32],
        out: &mut [f32],
        [row_stride, column_stride]: [usize; 2],
    ) -> Result<()> {
        Geometry::new(self.lanes, self.width)?;
        let fits = element_count(&[self.depth, self.columns])? <= packed.len()
            && (self.columns == 0 || self.len() <= packed.len());
        ensure!(
            fits,
            DataLoss,
            "{} values are too few for a packed matrix of {} by {}",
            packed.len(),
            self.depth,
            self.columns
        );
        for first in (0..self.columns).step_by(self.width).take_while(|_| self.depth > 0) {
            let width = self.width.min(self.padded_columns() - first);
            for (row, values) in packed[first * self.depth..].chunks(width).take(self.depth).enumerate() {
                let places =
                    out[row * row_stride + first * column_stride..].iter_mut().step_by(column_stride);
                places
                    .zip(&values[..width.min(self.columns - first)])
                    .for_each(|(place, &value)| *place = value);
            }
        }
        Ok(())
    }
}

/// What a tensor of packed weights holds: filters, one after the other. A matrix is a filter of one tap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub filters: Vec<Filter>,
    /// The steps and the size for which a lone filter is followed by Winograd's form of it, if that pays.
    pub winograd: Option<([[usize; 3]; 2], [usize; 3])>,
}

impl Packing {
    pub fn matrix(depth: usize, columns: usize) -> Self {
        Self { filters: vec![Filter::matrix(depth, columns)], winograd: None }
    }

    /// The panels that the tensor starts with, if those are all of one filter.
    pub fn whole_matrix(&self, geometry: Geometry) -> Option<Panels> {
        let [filter] = self.filters[..] else { return None };
        Some(filter.layout(geometry)).filter(|&(_, matrices)| matrices == 1).map(|(panels, _)| panels)
    }

    /// Packs for `isa` what was packed for another set. Winograd's form is made anew, and may round otherwise.
    pub fn repack(&self, packed: &Tensor, from: Geometry, isa: Isa, threads: Threads) -> Result<Tensor> {
        let (mut rest, mut plain) = (packed.values::<f32>()?, Vec::new());
        let too_short =
            || error!(DataLoss, "packed weights of shape {:?} are too few for their filters", packed.shape());
        for filter in &self.filters {
            let [depth, height, width] = filter.kernel;
            let shape = [depth, height, width, filter.input_channels, filter.output_channels];
            ensure!(
                filter.groups > 0 && filter.output_channels.is_multiple_of(filter.groups),
                DataLoss,
                "a filter's groups are uneven"
            );
            (element_count(&shape)? <= rest.len()).then_some(()).ok_or_else(too_short)?;
            let (mut weights, (panels, matrices)) = (Tensor::zeros(DType::F32, &shape)?, filter.layout(from));
            let own = rest.split_off(..conv::packed_len(from, filter)).ok_or_else(too_short)?;
            for group in 0..if weights.is_empty() { 0 } else { matrices } {
                let out = &mut weights.values_mut()?[group * panels.columns..];
                panels.unpack(&own[group * panels.len()..], out, [filter.output_channels, 1])?;
            }
            plain.push(weights);
        }
        let winograd =
            self.winograd.and_then(|(steps, size)| Winograd::choose(isa, self.filters.first()?, steps, size));
        let direct_len: usize = self.filters.iter().map(|filter| conv::packed_len(isa, filter)).sum();
        let mut repacked =
            Tensor::zeros(DType::F32, &[direct_len + winograd.as_ref().map_or(0, Winograd::packed_len)])?;
        let mut out = repacked.values_mut()?;
        for (filter, weights) in self.filters.iter().zip(&plain) {
            let own = out.split_off_mut(..conv::packed_len(isa, filter)).ok_or_else(too_short)?;
            conv::pack(isa, threads, filter, weights.values()?, None, own);
        }
        if let Some(winograd) = winograd {
            winograd.pack(threads, plain[0].values()?, None, out);
        }
        Ok(repacked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repacking_gives_what_packing_would() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(0);
        let pack = |isa, filters: &[(Filter, Vec<f32>)]| {
            let one = |(filter, weights): &(Filter, Vec<f32>)| {
                let mut out = vec![0.0; conv::packed_len(isa, filter)];
                conv::pack(isa, Threads::ONE, filter, weights, None, &mut out);
                out
            };
            let all = Vec::from_iter(filters.iter().flat_map(one));
            Tensor::new(&[all.len()], &all)
        };
        for _ in 0..100 {
            let filters = [(); 2].map(|()| {
                let (kernel, groups) = ([1, random.usize(1..3), random.usize(0..3)], random.usize(1..4));
                let [input_channels, columns] =
                    [[1, 5, 70], [1, 3, 83]].map(|sizes| sizes[random.usize(..3)]);
                let count = kernel[1] * kernel[2] * input_channels * groups * columns;
                let filter = Filter { kernel, input_channels, output_channels: groups * columns, groups };
                (filter, Vec::from_iter((0..count).map(|_| random.f32())))
            });
            let packing =
                Packing { filters: filters.iter().map(|(filter, _)| *filter).collect(), winograd: None };
            for (from, to) in Isa::available()
                .into_iter()
                .flat_map(|from| Isa::available().into_iter().map(move |to| (from, to)))
            {
                let repacked = packing.repack(&pack(from, &filters)?, from.into(), to, Threads::ONE)?;
                assert_eq!(repacked, pack(to, &filters)?, "{packing:?} from {from} to {to}");
            }
        }
        Ok(())
    }
}
