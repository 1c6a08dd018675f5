//! Ops whose kernels are someone else's: TensorFlow's, or the user's own.
//!
//! One of TensorFlow's tensors stands in a register as a scalar variant or resource that holds a [`Remote`]. The
//! compiler follows its shape as it does that of a list's elements.

use std::any::Any;
use std::sync::Arc;

use ir::Value;
use runtime::{Frame, Kernel, Resources};
use smallvec::smallvec;
use tensor::{DType, PartialShape, Result, Shape, Tensor, ensure, error};

use crate::{Bind, Builder, Contents, Dim, Dims, Extent, Fact, Primitive, Values};

pub struct Remote {
    pub shape: Shape,
    pub handle: Box<dyn Any + Send + Sync>,
}

pub type Prepared = Box<dyn Fn(&[&Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// Whoever has the kernels. A node is the text of a NodeDef.
pub trait Provider: Send + Sync {
    fn prepare(&self, node: &str, results: &[DType]) -> Result<Prepared>;

    /// What the op's own rule says. Each operand has its type, and its value if that is small and constant.
    fn result_shapes(
        &self,
        node: &str,
        operands: &[(DType, PartialShape, Option<Tensor>)],
    ) -> Result<Vec<PartialShape>>;
}

/// A provider whose kernels take and give [`Remote`]s.
pub trait Delegate: Provider {
    fn send(&self, tensor: Tensor) -> Result<Remote>;
    fn receive(&self, remote: &Remote, dtype: DType) -> Result<Tensor>;
}

#[derive(Clone, Default)]
pub struct Providers {
    pub tensorflow: Option<Arc<dyn Delegate>>,
    pub custom: Option<Arc<dyn Provider>>,
    pub device: Option<Arc<dyn super::gpurt::Device>>,
}

impl Providers {
    /// Gives them to the kernels that are bound with `resources`.
    pub fn attach(&self, resources: &Resources) {
        resources.get_or_create("", || self.clone());
    }

    pub(super) fn of(cx: &Bind) -> Arc<Self> {
        cx.resources.get_or_create("", Self::default)
    }

    fn delegate(&self) -> Result<Arc<dyn Delegate>> {
        self.tensorflow
            .clone()
            .ok_or_else(|| error!(FailedPrecondition, "it runs in TensorFlow, which takes --fallback"))
    }

    pub fn get(&self, is_remote: bool) -> Result<Arc<dyn Provider>> {
        if is_remote {
            return Ok(self.delegate()?);
        }
        self.custom
            .clone()
            .ok_or_else(|| error!(FailedPrecondition, "it is a custom op, and none has been registered"))
    }
}

/// The shape of the tensor that a value is, or stands for.
pub fn dims_of(fact: &Fact, is_remote: bool) -> Option<&[Dim]> {
    match &fact.contents {
        _ if !is_remote => fact.dims(),
        Contents::List(dims) => dims.as_deref(),
        _ => None,
    }
}

fn set_dims(fact: &mut Fact, is_remote: bool, dims: Option<Dims>) {
    if is_remote {
        (fact.shape, fact.contents) =
            (Some(Dims::new()), dims.map_or(Contents::Unknown, |dims| Contents::List(Some(dims))));
    } else {
        fact.shape = dims;
    }
}

op! {
    /// With `lasts`, TensorFlow may keep the tensor after the request, so it must borrow nothing from the caller.
    primitive tfd.Move as "move_dht_to_tft"(input: T) -> (output: variant);
    attrs { lasts: bool = false }
}

impl Primitive for Move {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_dims(&mut results[0], true, operands[0].shape.clone());
        Some(())
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        // What has come from TensorFlow may itself be a view of the caller's memory.
        Ok(b.producer::<Convert>(operands[0]).filter(|_| !self.lasts).map(|(_, remote)| remote))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let delegate = Providers::of(cx).delegate()?;
        Ok(Kernel::new(move |frame| {
            let tensor = if self.lasts { frame.keep(0)? } else { frame.take(0) };
            frame.finish(Tensor::from_object(DType::Variant, Arc::new(delegate.send(tensor)?))?)
        }))
    }
}

op! {
    primitive tfd.Convert as "convert_tft_to_dht"(input: variant) -> (output: dtype);
    attrs { dtype: DType }
}

impl Primitive for Convert {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(dims_of(operands[0], true)?.iter().copied())
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        Ok(b.producer::<Move>(operands[0]).map(|(_, own)| smallvec![own[0]]))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let delegate = Providers::of(cx).delegate()?;
        Ok(Kernel::new(move |frame| frame.finish(delegate.receive(frame.input(0).object()?, self.dtype)?)))
    }
}

/// What the ops that run a foreign kernel have in common.
struct Call {
    is_remote: bool,
    node_def: String,
    results: Vec<DType>,
    shapes: Vec<PartialShape>,
    same_sizes: Vec<usize>,
}

impl Call {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let dims = |shape: &PartialShape| {
            Some(shape.dims()?.iter().map(|dim| dim.map_or(Dim::UNKNOWN, Dim::of)).collect())
        };
        let mut shapes: Vec<Option<Dims>> =
            (0..results.len()).map(|index| dims(self.shapes.get(index)?)).collect();
        for &[result, axis, operand, operand_axis] in self.same_sizes.as_chunks().0 {
            if let Some(&dim) =
                dims_of(operands.get(operand)?, self.is_remote).and_then(|dims| dims.get(operand_axis))
            {
                *shapes.get_mut(result)?.as_mut()?.get_mut(axis)? = dim;
            }
        }
        results.iter_mut().zip(shapes).for_each(|(fact, dims)| set_dims(fact, self.is_remote, dims));
        Some(())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = Providers::of(cx).get(self.is_remote)?.prepare(&self.node_def, &self.results)?;
        Ok(Kernel::new(move |frame| {
            let results = run(&frame.inputs(0..frame.input_count()))?;
            self.check(frame, &results)?;
            frame.finish_all(results)
        }))
    }

    /// The plan relies on what the op has declared, so a kernel that does otherwise must not go unnoticed.
    fn check(&self, frame: &Frame, results: &[Tensor]) -> Result<()> {
        let dtypes = || results.iter().map(Tensor::dtype);
        let list =
            |dtypes: &mut dyn Iterator<Item = DType>| Vec::from_iter(dtypes.map(DType::name)).join(", ");
        let declared = || self.results.iter().copied();
        ensure!(
            dtypes().eq(declared()),
            "the kernel gave ({}), not ({})",
            list(&mut dtypes()),
            list(&mut declared())
        );
        fn shape(tensor: &Tensor) -> &[usize] {
            let remote = tensor.dtype().holds_objects().then(|| tensor.object::<Remote>().ok()).flatten();
            remote.map_or(tensor.shape(), |remote| &remote.shape)
        }
        let is_same = |&[result, axis, operand, operand_axis]: &[usize; 4]| {
            operand < frame.input_count()
                && results.get(result).and_then(|result| shape(result).get(axis))
                    == shape(frame.input(operand)).get(operand_axis)
        };
        ensure!(
            self.shapes.iter().zip(results).all(|(declared, result)| declared.admits(shape(result)))
                && self.same_sizes.as_chunks().0.iter().all(is_same),
            "the kernel gave shapes {:?}, against the op's own shape function",
            Vec::from_iter(results.iter().map(shape))
        );
        Ok(())
    }
}

macro_rules! calls {
    ($($(#[$doc:meta])* $dialect:ident . $name:ident as $spelled:literal, $is_remote:literal, $effects:ident;)*) => {$(
        op! {
            $(#[$doc])*
            primitive $dialect.$name as $spelled(operands: [Tin]) -> (results: [Tout]);
            attrs {
                node_def: String,
                /// The types that the node itself takes.
                element_types: Vec<DType>,
                Tout: Vec<DType>,
                shapes: Vec<PartialShape> = Vec::new(),
                /// In fours: a result and its axis, and an operand and its axis of the same size.
                same_sizes: Vec<usize> = Vec::new(),
            }
            effects: $effects;
        }

        impl From<$name> for Call {
            fn from($name { node_def, Tout: results, shapes, same_sizes, .. }: $name) -> Self {
                Self { is_remote: $is_remote, node_def, results, shapes, same_sizes }
            }
        }

        impl Primitive for $name {
            fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
                Call::from(self.clone()).infer(operands, results)
            }

            fn bind(self, cx: &Bind) -> Result<Kernel> {
                Call::from(self).bind(cx)
            }
        }
    )*};
}

// None is pure, since the compiler has no provider to fold them with.
calls! {
    tfrt_fallback.Execute as "executeop", true, Read;
    /// For a stateful op.
    tfrt_fallback.ExecuteInOrder as "executeop.seq", true, Write;
    ff.Custom as "Custom", false, Read;
    ff.CustomInOrder as "CustomInOrder", false, Write;
}

/// If the op of this name runs a foreign kernel, whether that takes [`Remote`]s.
pub fn is_remote(name: &str) -> Option<bool> {
    use crate::Declaration;
    match name {
        Execute::NAME | ExecuteInOrder::NAME => Some(true),
        Custom::NAME | CustomInOrder::NAME => Some(false),
        _ => None,
    }
}

family! { Move, Convert, Execute, ExecuteInOrder, Custom, CustomInOrder }
