//! The functions of `ferroflow.h`, which states what each asks of its caller.
#![allow(unsafe_code)]
#![expect(clippy::missing_safety_doc, reason = "the header is the documentation")]

mod call;
mod tensors;

use std::ffi::{CStr, CString, c_char, c_void};
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::LazyLock;

use bundle::Model;
use tensor::{Result, Tensor, ensure, error};

use crate::tensors::{Lent, slice};

pub struct Failure {
    code: i32,
    message: CString,
}

/// A zero would end the string early.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs the body of a function, which then neither fails nor unwinds.
fn guarded(body: impl FnOnce() -> Result<()>) -> *mut Failure {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(Internal, "Ferroflow has met a fault of its own: {}", cause.unwrap_or_default()))
    });
    outcome.err().map_or(null_mut(), |error| {
        Box::into_raw(Failure { code: error.code() as i32, message: c_string(error.message()) }.into())
    })
}

fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(InvalidArgument, "{name} is NULL"))
}

/// Sets `out`, which may be uninitialized, to a new object, or else to NULL.
///
/// # Safety
/// `out` is NULL or may be written.
unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> *mut Failure {
    guarded(|| {
        ensure!(!out.is_null(), "the place for the result is NULL");
        // SAFETY: See above.
        let set = |object| unsafe { out.write(object) };
        set(null_mut());
        make().map(|object| set(Box::into_raw(object.into())))
    })
}

/// # Safety
/// `text` is NULL or a C string that outlives the result.
unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: See above.
    let text = required((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)?;
    text.to_str().map_err(|_| error!(InvalidArgument, "{name} is not UTF-8"))
}

#[unsafe(no_mangle)]
pub extern "C" fn ff_version() -> *const c_char {
    static VERSION: LazyLock<CString> = LazyLock::new(|| c_string(bundle::BUILD));
    VERSION.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ff_error_code(error: Option<&Failure>) -> i32 {
    error.map_or(0, |error| error.code)
}

#[unsafe(no_mangle)]
pub extern "C" fn ff_error_message(error: Option<&Failure>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ff_error_free(_error: Option<Box<Failure>>) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_model_open(
    path: *const c_char,
    threads: usize,
    model: *mut *mut Model,
) -> *mut Failure {
    // SAFETY: The caller gives a C string, and a place for a pointer.
    unsafe { create(model, || Model::open(text(path, "the path")?, NonZeroUsize::new(threads))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_model_open_memory(
    bundle: *const c_void,
    size: usize,
    threads: usize,
    model: *mut *mut Model,
) -> *mut Failure {
    // SAFETY: The caller gives bytes that outlive the model and its calls, and a place for a pointer.
    unsafe {
        create(model, || {
            Model::from_bytes(
                Lent::new(slice(bundle.cast(), size, "the bundle")?),
                NonZeroUsize::new(threads),
            )
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_model_fresh(model: Option<&Model>, fresh: *mut *mut Model) -> *mut Failure {
    // SAFETY: The caller gives a place for a pointer.
    unsafe { create(fresh, || required(model, "the model")?.fresh()) }
}

#[unsafe(no_mangle)]
pub extern "C" fn ff_model_free(_model: Option<Box<Model>>) {}

fn variable(model: &Model, name: &str, size: usize) -> Result<Tensor> {
    let value = model.variable(name)?;
    ensure!(
        value.dtype().is_plain(),
        Unimplemented,
        "variable {name:?} holds {}, and only numbers can be copied",
        value.dtype()
    );
    ensure!(value.bytes().len() == size, "variable {name:?} has {} bytes, not {size}", value.bytes().len());
    Ok(value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_model_get_variable(
    model: Option<&Model>,
    name: *const c_char,
    data: *mut c_void,
    size: usize,
) -> *mut Failure {
    guarded(|| {
        // SAFETY: The caller gives a C string.
        let value = variable(required(model, "the model")?, unsafe { text(name, "the name") }?, size)?;
        ensure!(!data.is_null() || size == 0, "the data is NULL");
        // SAFETY: The caller gives room for `size` bytes, which is what the value has.
        unsafe { data.cast::<u8>().copy_from(value.bytes().as_ptr(), size) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_model_set_variable(
    model: Option<&Model>,
    name: *const c_char,
    data: *const c_void,
    size: usize,
) -> *mut Failure {
    guarded(|| {
        // SAFETY: The caller gives a C string and `size` bytes.
        let (name, bytes) =
            unsafe { (text(name, "the name")?, Lent::new(slice(data.cast(), size, "the data")?)) };
        let model = required(model, "the model")?;
        let old = variable(model, name, size)?;
        model.set_variable(name, &Tensor::from_owner(old.dtype(), old.shape(), bytes)?)
    })
}
