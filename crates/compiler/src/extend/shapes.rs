//! Learns the shapes of a foreign op's results, so that what follows it is compiled as well as ever.
//!
//! Its shape function knows sizes and no symbols. So it is also asked with sizes that stand in for them, small ones and
//! large ones, and an axis that comes back as the same stand-in both times has that symbol.

use ir::{Attributes, Value};
use ops::families::foreign::{self, Execute, Move, dims_of};
use ops::{Builder, Declaration, Dim, Extent};
use tensor::PartialShape;

use super::Extensions;

/// Shape functions read the values of shapes and axes, and of no larger operand.
const MAX_CONSTANT: usize = 64;
const FIRST_STAND_INS: [usize; 2] = [1, 1009];

impl Extensions {
    /// Changes nothing for any other op, or if the shape function fails.
    pub(crate) fn add_shapes(
        &self,
        b: &Builder,
        name: &str,
        operands: &[Value],
        attributes: &mut Attributes,
    ) -> Option<()> {
        let is_remote = foreign::is_remote(name)?;
        let (mut call, provider) = (Execute::read(attributes).ok()?, self.providers.get(is_remote).ok()?);
        let dims = Vec::from_iter(operands.iter().map(|&operand| dims_of(b.fact(operand), is_remote)));
        let axes = dims.iter().enumerate().flat_map(|(operand, dims)| {
            dims.iter().copied().flatten().enumerate().map(move |(axis, &dim)| (dim, [operand, axis]))
        });
        let open = Vec::from_iter(axes.filter(|(dim, _)| dim.known().is_none()));
        let ask = |first: Option<usize>| {
            let stand_in = |dim: &Dim| Some(first? + open.iter().position(|(other, _)| other == dim)?);
            let known =
                operands.iter().zip(&dims).zip(&call.element_types).map(|((&operand, dims), &dtype)| {
                    let shape = dims
                        .map(|dims| dims.iter().map(|dim| dim.known().or_else(|| stand_in(dim))).collect());
                    let source = b.producer::<Move>(operand).map_or(operand, |(_, own)| own[0]);
                    let value = b
                        .fact(source)
                        .constant()
                        .filter(|value| value.len() <= MAX_CONSTANT && value.dtype() == dtype);
                    (dtype, shape.unwrap_or_default(), value.cloned())
                });
            provider
                .result_shapes(&call.node_def, &Vec::from_iter(known))
                .ok()
                .filter(|shapes| shapes.len() == call.Tout.len())
        };
        let (shapes, mut same_sizes) = (ask(None)?, Vec::new());
        let trials =
            FIRST_STAND_INS.map(|first| (first, (!open.is_empty()).then(|| ask(Some(first))).flatten()));
        for (result, dims) in shapes.iter().map(PartialShape::dims).enumerate() {
            for (axis, _) in dims.into_iter().flatten().enumerate().filter(|(_, dim)| dim.is_none()) {
                let [small, large] = trials.each_ref().map(|(first, shapes)| {
                    shapes.as_ref()?[result].dims()?.get(axis).copied()??.checked_sub(*first)
                });
                if let Some((_, source)) = small.filter(|_| small == large).and_then(|index| open.get(index))
                {
                    same_sizes.extend([[result, axis], *source].concat());
                }
            }
        }
        (call.shapes, call.same_sizes) = (shapes, same_sizes);
        *attributes = call.write();
        Some(())
    }
}
