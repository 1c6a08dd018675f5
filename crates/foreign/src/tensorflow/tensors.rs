//! Tensors on their way to TensorFlow and back. Numbers are shared, unless they are not aligned as it needs.

use std::ffi::c_int;
use std::sync::Arc;

use tensor::{DType, Result, Shape, Tensor, ensure};

use super::Context;
use super::api::{Api, Owned, Raw, Status, Text, slice};

/// A tensor of TensorFlow's.
pub struct Handle {
    raw: Owned,
    shape: Shape,
    /// Comes last, so that it is dropped last.
    context: Arc<Context>,
}

/// What a `TF_Tensor` points into.
enum Lent {
    Numbers(Tensor),
    Strings { api: &'static Api, lines: Vec<Line>, count: usize },
}

/// Strings, aligned as any tensor must be.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line([Text; 8]);

impl Lent {
    fn of(api: &'static Api, tensor: Tensor) -> Result<Self> {
        if tensor.dtype().is_plain() {
            return Ok(Self::Numbers(tensor));
        }
        let mut lines = vec![Line::default(); tensor.len().div_ceil(8)];
        for (text, string) in lines.iter_mut().flat_map(|line| &mut line.0).zip(tensor.strings()?) {
            // SAFETY: Both calls get a `TF_TString` of ours. A view would not do, since kernels copy views as views.
            unsafe {
                (api.TF_StringInit)(text);
                (api.TF_StringCopy)(text, string.as_ptr(), string.len());
            }
        }
        Ok(Self::Strings { api, lines, count: tensor.len() })
    }

    fn memory(&self) -> (Raw, usize) {
        match self {
            Self::Numbers(tensor) => (tensor.bytes().as_ptr().cast_mut().cast(), tensor.bytes().len()),
            Self::Strings { lines, count, .. } => {
                (lines.as_ptr().cast_mut().cast(), count * size_of::<Text>())
            }
        }
    }

    unsafe extern "C" fn give_back(_: Raw, _: usize, lent: Raw) {
        // SAFETY: TensorFlow calls this once, with the box that `Handle::new` gave it.
        let mut lent = unsafe { Box::from_raw(lent.cast::<Self>()) };
        if let Self::Strings { api, lines, count } = &mut *lent {
            let texts = lines.iter_mut().flat_map(|line| &mut line.0).take(*count);
            // SAFETY: These were initialized, and nothing uses them any more.
            texts.for_each(|text| unsafe { (api.TF_StringDealloc)(text) });
        }
    }
}

/// The bytes of a `TF_Tensor`.
struct Resolved(&'static Api, Owned);

impl AsRef<[u8]> for Resolved {
    fn as_ref(&self) -> &[u8] {
        let Self(api, tensor) = self;
        // SAFETY: The tensor holds a reference to its buffer, and kernels write only buffers that have no other.
        unsafe { slice((api.TF_TensorData)(tensor.get()).cast(), (api.TF_TensorByteSize)(tensor.get())) }
    }
}

/// A `TF_Tensor`.
pub(super) fn lend(api: &'static Api, tensor: Tensor) -> Result<Owned> {
    let (dtype, dims) =
        (tensor.dtype() as c_int, Vec::from_iter(tensor.shape().iter().map(|&dim| dim as i64)));
    let lent = Box::into_raw(Box::new(Lent::of(api, tensor)?));
    // SAFETY: The memory lives in the box until TensorFlow gives that back, and it never writes what it does not own.
    unsafe {
        let (data, len) = (*lent).memory();
        Owned::new(
            (api.TF_NewTensor)(
                dtype,
                dims.as_ptr(),
                dims.len() as c_int,
                data,
                len,
                Lent::give_back,
                lent.cast(),
            ),
            api.TF_DeleteTensor,
        )
    }
}

/// # Safety
/// `raw` must be null, or a new `TF_Tensor`.
pub(super) unsafe fn take(api: &'static Api, raw: Raw) -> Result<Tensor> {
    // SAFETY: As the caller promised, and only axes that it has are asked for.
    let (resolved, dtype, shape) = unsafe {
        let resolved = Resolved(api, Owned::new(raw, api.TF_DeleteTensor)?);
        let shape = Shape::from_iter((0..(api.TF_NumDims)(raw)).map(|axis| (api.TF_Dim)(raw, axis) as usize));
        (resolved, formats::proto::dtype((api.TF_TensorType)(raw))?, shape)
    };
    if dtype != DType::String {
        return Tensor::from_owner(dtype, &shape, resolved);
    }
    let texts = resolved.as_ref().chunks_exact(size_of::<Text>()).map(|text| text.as_ptr().cast());
    // SAFETY: A string tensor is an array of `TF_TString`, whose bytes are copied while it lives.
    let string = |text| unsafe { slice((api.TF_StringGetDataPointer)(text), (api.TF_StringGetSize)(text)) };
    Tensor::from_strings(&shape, texts.map(string))
}

impl Handle {
    pub fn new(context: &Arc<Context>, tensor: Tensor) -> Result<Self> {
        let (api, status) = (context.api, Status::new(context.api)?);
        let tensor = lend(api, tensor)?;
        // SAFETY: The handle is new, and keeps a reference of its own to the tensor.
        unsafe {
            Self::adopt(context, status.check(|s| (api.TFE_NewTensorHandle)(tensor.get(), s))?, &status)
        }
    }

    /// # Safety
    /// `raw` must be a new handle.
    pub(super) unsafe fn adopt(context: &Arc<Context>, raw: Raw, status: &Status) -> Result<Self> {
        let api = context.api;
        // SAFETY: As the caller promised, and only axes that it has are asked for.
        unsafe {
            let raw = Owned::new(raw, api.TFE_DeleteTensorHandle)?;
            let rank = status.check(|s| (api.TFE_TensorHandleNumDims)(raw.get(), s))?;
            let size = |axis| status.check(|s| (api.TFE_TensorHandleDim)(raw.get(), axis, s) as usize);
            Ok(Self { shape: (0..rank).map(size).collect::<Result<_>>()?, raw, context: context.clone() })
        }
    }

    pub(super) fn raw(&self) -> Raw {
        self.raw.get()
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// For numbers and strings.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        let api = self.context.api;
        // SAFETY: The handle is alive, and the tensor is new.
        let tensor =
            unsafe { take(api, Status::new(api)?.check(|s| (api.TFE_TensorHandleResolve)(self.raw(), s))?)? };
        ensure!(tensor.dtype() == dtype, "TensorFlow gave {}, not {dtype}", tensor.dtype());
        Ok(tensor)
    }
}
