//! StableHLO's usual ops, in their static or dynamic forms as the sizes allow. Elementwise ones broadcast as NumPy's do.

use ir::stablehlo::{array, choice, record};
use ir::{Block, Value};
use ops::families::xla::others;
use tensor::DType;

use super::hlo::{Hlo, ONE, Size, ZERO, int, type_of};

pub fn part_type(dtype: DType) -> DType {
    ops::families::complex::part_type_of(dtype).unwrap_or(dtype)
}

impl Hlo {
    pub fn unary(&self, name: &str, x: Value) -> Value {
        let dtype = match name {
            "real" | "imag" | "abs" => part_type(self.dtype(x)),
            "is_finite" | "chlo.is_inf" => DType::Bool,
            _ => self.dtype(x),
        };
        self.op(name, &[x], &[], dtype, &self.sizes(x))
    }

    pub fn binary(&self, name: &str, x: Value, y: Value) -> Value {
        let ([x, y], sizes) = self.together([x, y]);
        self.op(name, &[x, y], &[], self.dtype(x), &sizes)
    }

    /// With a number as the second operand.
    pub fn with(&self, name: &str, x: Value, y: f64) -> Value {
        self.binary(name, x, self.scalar(self.dtype(x), y))
    }

    pub fn compare(&self, direction: &str, x: Value, y: Value) -> Value {
        let (operands, sizes) = self.together([x, y]);
        self.op(
            "compare",
            &operands,
            &[("comparison_direction", choice("comparison_direction", direction))],
            DType::Bool,
            &sizes,
        )
    }

    pub fn test(&self, direction: &str, x: Value, y: f64) -> Value {
        self.compare(direction, x, self.scalar(self.dtype(x), y))
    }

    pub fn select(&self, condition: Value, yes: Value, no: Value) -> Value {
        let (operands, sizes) = self.together([condition, yes, no]);
        self.op("select", &operands, &[], self.dtype(yes), &sizes)
    }

    /// `x` where the condition holds, and else a number.
    pub fn mask(&self, condition: Value, x: Value, otherwise: f64) -> Value {
        self.select(condition, x, self.scalar(self.dtype(x), otherwise))
    }

    pub fn cast(&self, x: Value, dtype: DType) -> Value {
        let sizes = self.small_constant(x).filter(|sizes| sizes.dtype() == DType::I64 && dtype == DType::I32);
        if let Some(narrow) = sizes.and_then(|sizes| formats::convert(sizes, dtype).ok()) {
            return self.constant(&narrow);
        }
        match self.dtype(x) {
            own if own == dtype => x,
            _ if dtype == DType::Bool => self.test("NE", x, 0.0),
            own if own.is_complex() && !dtype.is_complex() => self.cast(self.unary("real", x), dtype),
            _ => self.op("convert", &[x], &[], dtype, &self.sizes(x)),
        }
    }

    /// The same tensor, in a type that tells these sizes where they are known, and no others.
    pub fn declare(&self, x: Value, sizes: &[Size]) -> Value {
        let dtype = self.dtype(x);
        if self.ty(x) == type_of(dtype, sizes) { x } else { self.op("convert", &[x], &[], dtype, sizes) }
    }

    /// The size that two broadcast to.
    pub fn wider(&self, a: Size, b: Size) -> Size {
        match (a, b) {
            (ONE, size) | (size, ONE) | (size @ Size::Known(_), _) | (_, size @ Size::Known(_)) => size,
            _ if a == b => a,
            _ => {
                Size::Given(self.select(self.test("EQ", self.number(a), 1.0), self.number(b), self.number(a)))
            }
        }
    }

    fn together<const N: usize>(&self, operands: [Value; N]) -> ([Value; N], Vec<Size>) {
        let mut sizes = vec![ONE; operands.iter().map(|&x| self.rank(x)).max().unwrap_or(0)];
        for x in operands {
            sizes
                .iter_mut()
                .rev()
                .zip(self.sizes(x).into_iter().rev())
                .for_each(|(size, own)| *size = self.wider(*size, own));
        }
        (operands.map(|x| self.broadcast(x, &sizes)), sizes)
    }

    /// Its axes become the last ones.
    pub fn broadcast(&self, x: Value, sizes: &[Size]) -> Value {
        self.spread(x, &Vec::from_iter(sizes.len().saturating_sub(self.rank(x))..sizes.len()), sizes)
    }

    /// Its axes become those of `places`.
    pub fn spread(&self, x: Value, places: &[usize], sizes: &[Size]) -> Value {
        let (own, named) = (self.sizes(x), ("broadcast_dimensions", array(places)));
        if own == sizes && places.is_sorted() {
            return x;
        }
        if Size::all_known(sizes).is_some() && Size::all_known(&own).is_some() {
            return self.op("broadcast_in_dim", &[x], &[named], self.dtype(x), sizes);
        }
        let kept = Vec::from_iter((0..places.len()).filter(|&axis| own[axis] == sizes[places[axis]]));
        let attributes = [named, ("known_nonexpanding_dimensions", array(&kept))];
        self.op("dynamic_broadcast_in_dim", &[x, self.vector(sizes)], &attributes, self.dtype(x), sizes)
    }

    pub fn fill(&self, dtype: DType, value: f64, sizes: &[Size]) -> Value {
        self.broadcast(self.scalar(dtype, value), sizes)
    }

    pub fn iota(&self, dtype: DType, sizes: &[Size], axis: usize) -> Value {
        let named = [("iota_dimension", int(axis))];
        match Size::all_known(sizes) {
            Some(_) => self.op("iota", &[], &named, dtype, sizes),
            None => self.op("dynamic_iota", &[self.vector(sizes)], &named, dtype, sizes),
        }
    }

    pub fn reshape(&self, x: Value, sizes: &[Size]) -> Value {
        match Size::all_known(sizes) {
            _ if self.sizes(x) == sizes => x,
            Some(_) => self.op("reshape", &[x], &[], self.dtype(x), sizes),
            None => self.op("dynamic_reshape", &[x, self.vector(sizes)], &[], self.dtype(x), sizes),
        }
    }

    pub fn flatten(&self, x: Value) -> Value {
        self.reshape(x, &[self.product(&self.sizes(x))])
    }

    pub fn pick(&self, x: Value, axes: &[usize]) -> Vec<Size> {
        let sizes = self.sizes(x);
        axes.iter().map(|&axis| sizes[axis]).collect()
    }

    pub fn expand(&self, x: Value, axis: usize) -> Value {
        let mut sizes = self.sizes(x);
        sizes.insert(axis, ONE);
        self.reshape(x, &sizes)
    }

    pub fn squeeze(&self, x: Value, axes: &[usize]) -> Value {
        self.reshape(x, &self.pick(x, &others(self.rank(x), axes)))
    }

    pub fn transpose(&self, x: Value, order: &[usize]) -> Value {
        if order.is_sorted() {
            x
        } else {
            self.op("transpose", &[x], &[("permutation", array(order))], self.dtype(x), &self.pick(x, order))
        }
    }

    pub fn reverse(&self, x: Value, axes: &[usize]) -> Value {
        if axes.is_empty() {
            x
        } else {
            self.op("reverse", &[x], &[("dimensions", array(axes))], self.dtype(x), &self.sizes(x))
        }
    }

    /// The parts have one rank, which is above the axis.
    pub fn concatenate(&self, parts: &[Value], axis: usize) -> Value {
        let all = Vec::from_iter(parts.iter().map(|&part| self.sizes(part)));
        let best = |at: usize| {
            all.iter().map(|sizes| sizes[at]).min_by_key(|size| size.known().is_none()).unwrap_or(ONE)
        };
        let mut sizes = Vec::from_iter((0..all[0].len()).map(best));
        sizes[axis] = all.iter().fold(ZERO, |total, sizes| self.compute("add", total, sizes[axis]));
        if let [only] = *parts {
            only
        } else {
            self.op("concatenate", parts, &[("dimension", int(axis))], self.dtype(parts[0]), &sizes)
        }
    }

    /// So many elements along each axis, a stride apart.
    pub fn slice(&self, x: Value, starts: &[Size], sizes: &[Size], strides: &[i64]) -> Value {
        let (own, dtype, is_dense) =
            (self.sizes(x), self.dtype(x), strides.iter().all(|&stride| stride == 1));
        if own == sizes && is_dense {
            return x;
        }
        let limit = |axis: usize| {
            // In this form a reader can tell that the axis is taken whole.
            if is_dense && own[axis] == sizes[axis] && own[axis].known().is_none() {
                return Size::Of(x, axis);
            }
            let [stride, gap] = [strides[axis], strides[axis] - 1].map(Size::Known);
            let span = self.steps(sizes[axis], &[("multiply", stride), ("subtract", gap)]);
            self.compute(
                "add",
                starts[axis],
                if gap == ZERO { span } else { self.compute("maximum", span, ZERO) },
            )
        };
        match (Size::all_known(starts), Size::all_known(sizes).filter(|_| Size::all_known(&own).is_some())) {
            (Some(first), Some(_)) => {
                let limits = Vec::from_iter((0..own.len()).filter_map(|axis| limit(axis).known()));
                let named = [
                    ("start_indices", array(&first)),
                    ("limit_indices", array(&limits)),
                    ("strides", array(strides)),
                ];
                self.op("slice", &[x], &named, dtype, sizes)
            }
            (None, Some(known)) if is_dense => {
                let operands =
                    Vec::from_iter([x].into_iter().chain(starts.iter().map(|&start| self.number(start))));
                self.op("dynamic_slice", &operands, &[("slice_sizes", array(&known))], dtype, sizes)
            }
            _ => {
                let (limits, strides) = (
                    Vec::from_iter((0..own.len()).map(limit)),
                    Vec::from_iter(strides.iter().copied().map(Size::Known)),
                );
                self.op(
                    "real_dynamic_slice",
                    &[x, self.vector(starts), self.vector(&limits), self.vector(&strides)],
                    &[],
                    dtype,
                    sizes,
                )
            }
        }
    }

    /// A range along one axis.
    pub fn narrow(&self, x: Value, axis: usize, start: Size, len: Size) -> Value {
        let mut sizes = self.sizes(x);
        let mut starts = vec![ZERO; sizes.len()];
        (starts[axis], sizes[axis]) = (start, len);
        self.slice(x, &starts, &sizes, &vec![1; sizes.len()])
    }

    pub fn row(&self, x: Value, axis: usize, index: Size) -> Value {
        self.squeeze(self.narrow(x, axis, index, ONE), &[axis])
    }

    pub fn update(&self, x: Value, part: Value, starts: &[Size]) -> Value {
        let operands =
            Vec::from_iter([x, part].into_iter().chain(starts.iter().map(|&start| self.number(start))));
        self.op("dynamic_update_slice", &operands, &[], self.dtype(x), &self.sizes(x))
    }

    /// With a margin before and after each axis.
    pub fn pad(&self, x: Value, filler: Value, margins: &[[Size; 2]]) -> Value {
        let [low, high] = [0, 1].map(|side| Vec::from_iter(margins.iter().map(|margin| margin[side])));
        let grow =
            |(size, &[low, high]): (Size, &[Size; 2])| self.steps(size, &[("add", low), ("add", high)]);
        let (sizes, zeros) =
            (Vec::from_iter(self.sizes(x).into_iter().zip(margins).map(grow)), vec![ZERO; margins.len()]);
        match Size::all_known(&low).zip(Size::all_known(&high)) {
            _ if low == zeros && high == zeros => x,
            Some((low, high)) => {
                let named = [
                    ("edge_padding_low", array(&low)),
                    ("edge_padding_high", array(&high)),
                    ("interior_padding", array(&vec![0; low.len()])),
                ];
                self.op("pad", &[x, filler], &named, self.dtype(x), &sizes)
            }
            None => self.op(
                "dynamic_pad",
                &[x, filler, self.vector(&low), self.vector(&high), self.vector(&zeros)],
                &[],
                self.dtype(x),
                &sizes,
            ),
        }
    }

    /// `name` is that of a binary op, and `init` its neutral value.
    pub fn reduce(&self, name: &str, x: Value, init: f64, axes: &[usize]) -> Value {
        if axes.is_empty() {
            return x;
        }
        let (dtype, sizes) = (self.dtype(x), self.pick(x, &others(self.rank(x), axes)));
        let body = self.combiner(dtype, |a, b| self.binary(name, a, b));
        self.with_regions(
            "reduce",
            &[x, self.scalar(dtype, init)],
            &[("dimensions", array(axes))],
            &[body],
            dtype,
            &sizes,
        )
    }

    /// As TensorFlow's gathers. The last axis of `indices` has coordinates for the axes from `axis` on, and its first
    /// `batch` axes go with those of `x`.
    pub fn gather(&self, x: Value, indices: Value, axis: usize, batch: usize) -> Value {
        let (own, mut outer) = (self.sizes(x), self.sizes(indices));
        let depth = outer.pop().and_then(Size::known).unwrap_or(0) as usize;
        let sizes = [&own[..axis], &outer[batch..], &own[axis + depth..]].concat();
        if own.contains(&ZERO) {
            return self.fill(self.dtype(x), 0.0, &sizes);
        }
        let (indexed, batches) =
            (Vec::from_iter(axis..axis + depth), format!("{:?}", Vec::from_iter(0..batch)));
        let window = Vec::from_iter(
            (0..own.len()).map(|at| if at < batch || indexed.contains(&at) { ONE } else { own[at] }),
        );
        let offsets = Vec::from_iter((batch..axis).chain(axis + outer.len() - batch..sizes.len()));
        let numbers = [
            ("offset_dims", format!("{offsets:?}")),
            ("collapsed_slice_dims", format!("{indexed:?}")),
            ("operand_batching_dims", batches.clone()),
            ("start_indices_batching_dims", batches),
            ("start_index_map", format!("{indexed:?}")),
            ("index_vector_dim", outer.len().to_string()),
        ];
        let numbers = ("dimension_numbers", record("gather", &numbers));
        match Size::all_known(&window) {
            Some(window) => self.op(
                "gather",
                &[x, indices],
                &[numbers, ("slice_sizes", array(&window))],
                self.dtype(x),
                &sizes,
            ),
            None => self.op(
                "dynamic_gather",
                &[x, indices, self.vector(&window)],
                &[numbers],
                self.dtype(x),
                &sizes,
            ),
        }
    }

    /// Slices along one axis.
    pub fn take(&self, x: Value, indices: Value, axis: usize, batch: usize) -> Value {
        self.gather(x, self.expand(indices, self.rank(indices)), axis, batch)
    }

    /// The last axis of `indices` has coordinates for the first axes of `x`. Those that are out of range are skipped.
    pub fn scatter(&self, x: Value, indices: Value, updates: Value, body: Block) -> Value {
        let mut outer = self.sizes(indices);
        let indexed = format!("{:?}", Vec::from_iter(0..outer.pop().and_then(Size::known).unwrap_or(0)));
        if self.sizes(x).contains(&ZERO) || outer.contains(&ZERO) {
            return x;
        }
        let numbers = [
            ("update_window_dims", format!("{:?}", Vec::from_iter(outer.len()..self.rank(updates)))),
            ("inserted_window_dims", indexed.clone()),
            ("scatter_dims_to_operand_dims", indexed),
            ("index_vector_dim", outer.len().to_string()),
        ];
        let named = [("scatter_dimension_numbers", record("scatter", &numbers))];
        self.with_regions("scatter", &[x, indices, updates], &named, &[body], self.dtype(x), &self.sizes(x))
    }

    /// Combines rows with a binary op, or with none replaces them.
    pub fn scatter_rows(&self, name: Option<&str>, x: Value, rows: Value, updates: Value) -> Value {
        let body =
            self.combiner(self.dtype(x), |old, new| name.map_or(new, |name| self.binary(name, old, new)));
        self.scatter(x, self.expand(rows, self.rank(rows)), updates, body)
    }
}
