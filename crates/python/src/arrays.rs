//! Between NumPy's arrays and tensors.

#![allow(unsafe_code, reason = "the border with NumPy's C API")]

use std::ffi::c_void;
use std::ptr;

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use tensor::{C64, C128, DType, Result, Tensor, bail, dispatch, error, f16};

use crate::raise;

/// Copying an output of up to this size costs less than making an owner for it.
const COPIED_BYTES: usize = 1024;

type Array<'py> = Bound<'py, PyUntypedArray>;

#[inline]
pub fn is_array(value: &Bound<PyAny>) -> bool {
    value.is_instance_of::<PyUntypedArray>()
}

/// The type of the arrays that tensors of `dtype` become. NumPy has no bfloat16.
#[inline]
pub fn descriptor(py: Python<'_>, dtype: DType) -> Option<Bound<'_, PyArrayDescr>> {
    match dtype.storage() {
        DType::String => Some(PyArrayDescr::object(py)),
        DType::Bool => Some(numpy::dtype::<bool>(py)),
        DType::BF16 => Some(numpy::dtype::<f32>(py)),
        dtype => dispatch!(dtype, [f16, f32, f64, C64, C128, i8, i16, i32, i64, u8, u16, u32, u64],
            T => Some(numpy::dtype::<T>(py)),
            _ => None),
    }
}

#[inline]
fn element_type(descriptor: &Bound<PyArrayDescr>) -> Option<DType> {
    Some(match (descriptor.kind(), descriptor.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'c', 8) => DType::C64,
        (b'c', 16) => DType::C128,
        (b'V', 2) if descriptor.to_string() == "bfloat16" => DType::BF16,
        _ => return None,
    })
}

#[inline]
fn data(array: &Array) -> *mut u8 {
    // SAFETY: `array` is a live NumPy array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The elements of a contiguous array, with the reference that keeps them in place.
struct Lent {
    bytes: *const [u8],
    _array: Py<PyUntypedArray>,
}

// SAFETY: The bytes are only read, and a `Py` may be dropped on any thread.
unsafe impl Send for Lent {}
// SAFETY: As above.
unsafe impl Sync for Lent {}

impl AsRef<[u8]> for Lent {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: NumPy neither frees nor moves the data of an array that is referred to. As with NumPy's
        // own functions that release the GIL, callers must not write to an input during the call.
        unsafe { &*self.bytes }
    }
}

/// The inner error is a fault in `value`. The outer one is any other exception that reading it raised.
#[inline]
pub fn to_tensor(value: &Bound<PyAny>, dtype: DType) -> PyResult<Result<Tensor>> {
    if dtype != DType::String
        && let Ok(array) = value.cast::<PyUntypedArray>()
        && array.is_c_contiguous()
        && array.dtype().is_native_byteorder() != Some(false)
    {
        return Ok(numbers(array, dtype));
    }
    let py = value.py();
    let is_plain = is_array(value)
        || value.is_instance_of::<PyList>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>();
    let array = if is_plain {
        Ok(value.clone())
    } else {
        py.import("ferroflow._inputs")?.call_method1("as_array", (value,))
    };
    match array.and_then(|array| contiguous(&array, dtype == DType::String)) {
        Ok(array) if dtype == DType::String => Ok(strings(&array)),
        // NumPy swaps the bytes only of what was an array already.
        Ok(array) if array.dtype().is_native_byteorder() == Some(false) => {
            Ok(numbers(&contiguous(array.as_any(), false)?, dtype))
        }
        Ok(array) => Ok(numbers(&array, dtype)),
        Err(cause) if cause.is_instance_of::<PyValueError>(py) || cause.is_instance_of::<PyTypeError>(py) => {
            Ok(Err(error!(InvalidArgument, "expected an array of {dtype}: {}", cause.value(py))))
        }
        Err(cause) => Err(cause),
    }
}

/// As `numpy.asarray`, but in row-major order and the machine's byte order.
fn contiguous<'py>(value: &Bound<'py, PyAny>, of_objects: bool) -> PyResult<Array<'py>> {
    let py = value.py();
    let descriptor = if of_objects { PyArrayDescr::object(py).into_dtype_ptr() } else { ptr::null_mut() };
    let flags = npyffi::NPY_ARRAY_C_CONTIGUOUS | npyffi::NPY_ARRAY_ALIGNED | npyffi::NPY_ARRAY_NOTSWAPPED;
    // SAFETY: The call takes over the reference to the descriptor, and gives a new one to an array, or null.
    unsafe {
        let array =
            PY_ARRAY_API.PyArray_CheckFromAny(py, value.as_ptr(), descriptor, 0, 0, flags, ptr::null_mut());
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// `array` is contiguous and in the machine's byte order.
#[inline]
fn numbers(array: &Array, dtype: DType) -> Result<Tensor> {
    let descriptor = array.dtype();
    let Some(given) = element_type(&descriptor) else {
        bail!("expected {dtype}, got NumPy's type {descriptor}");
    };
    let bytes = ptr::slice_from_raw_parts(data(array), array.len() * given.size());
    if bytes.is_empty() {
        return Tensor::zeros(dtype, array.shape());
    }
    let tensor = Tensor::from_owner(given, array.shape(), Lent { bytes, _array: array.clone().unbind() });
    if given == dtype { tensor } else { formats::convert(tensor?, dtype) }
}

/// `array` is a contiguous, aligned array of objects.
fn strings(array: &Array) -> Result<Tensor> {
    let py = array.py();
    let item = |index: usize| {
        // SAFETY: The index is in range, and each element is a live object or null, which stands for None.
        let item =
            unsafe { Bound::from_borrowed_ptr_or_opt(py, *data(array).cast::<*mut PyObject>().add(index)) };
        item.unwrap_or_else(|| py.None().into_bound(py))
    };
    let items: Vec<_> = (0..array.len()).map(item).collect();
    Tensor::from_strings(array.shape(), items.iter().map(text).collect::<Result<Vec<_>>>()?)
}

fn text<'a>(item: &'a Bound<PyAny>) -> Result<&'a [u8]> {
    if let Ok(bytes) = item.cast::<PyBytes>() {
        Ok(bytes.as_bytes())
    } else if let Ok(string) = item.cast::<PyString>() {
        string.to_str().map(str::as_bytes).map_err(|cause| error!(InvalidArgument, "{cause}"))
    } else {
        bail!("expected strings as bytes or str, got {}", item.get_type())
    }
}

/// The base of an array whose memory was a tensor's.
#[pyclass(frozen, module = "ferroflow._native")]
struct Memory {
    _tensor: Tensor,
}

/// An array that shares its memory with nothing else.
#[inline]
pub fn from_tensor(py: Python<'_>, mut tensor: Tensor) -> PyResult<Array<'_>> {
    if tensor.dtype() == DType::BF16 {
        tensor = formats::convert(tensor, DType::F32).map_err(raise)?;
    }
    if tensor.dtype() == DType::String {
        // SAFETY: No memory is passed.
        let array = unsafe { new_array(py, &tensor, ptr::null_mut())? };
        for (index, string) in tensor.strings().map_err(raise)?.enumerate() {
            // SAFETY: The new array has an element for each string. It is null, so nothing is leaked.
            unsafe {
                data(&array).cast::<*mut PyObject>().add(index).write(PyBytes::new(py, string).into_ptr())
            };
        }
        return Ok(array);
    }
    let bytes = tensor.bytes();
    if bytes.len() <= COPIED_BYTES || !tensor.is_writable() {
        // SAFETY: No memory is passed. The new array has the tensor's size, and its data is never null.
        unsafe {
            let array = new_array(py, &tensor, ptr::null_mut())?;
            data(&array).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            return Ok(array);
        }
    }
    let memory = tensor.bytes_mut().as_mut_ptr();
    // SAFETY: A tensor this large is not stored inline, so its memory stays in place when it moves into the
    // base, which lives as long as the array. `PyArray_SetBaseObject` takes over the reference to the base.
    unsafe {
        let array = new_array(py, &tensor, memory.cast())?;
        let base = Bound::new(py, Memory { _tensor: tensor })?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// A writable array with the type and shape of `like`. NumPy allocates it if `memory` is null.
///
/// # Safety
/// Other `memory` must hold all elements, and be the array's alone for as long as the array is used.
#[inline]
unsafe fn new_array<'py>(py: Python<'py>, like: &Tensor, memory: *mut c_void) -> PyResult<Array<'py>> {
    let unfit = || raise(error!(Unimplemented, "a {} tensor cannot be returned to Python", like.dtype()));
    let descriptor = descriptor(py, like.dtype()).ok_or_else(unfit)?;
    // SAFETY: Each dimension fits an `npy_intp`, and they are only read. The call takes over the reference
    // to the descriptor, and gives a new one to an array, or null.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            like.rank() as _,
            like.shape().as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            memory,
            // Without memory, any flag would ask for Fortran's order.
            if memory.is_null() { 0 } else { npyffi::NPY_ARRAY_WRITEABLE },
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}
