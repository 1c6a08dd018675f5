use std::ffi::{CString, c_char};
use std::ptr::null;

use bundle::{Function, Model};
use formats::TensorInfo;
use tensor::{Recycler, ensure};

use crate::tensors::{Inputs, Outputs, View, slice};
use crate::{Failure, c_string, create, guarded, required, text};

pub struct Call {
    function: Function,
    ports: [Ports; 2],
    inputs: Inputs,
    /// Those of the last run may be inputs to this one, so there are two sets, which take turns.
    outputs: Outputs,
    spare: Outputs,
    recycler: Recycler,
}

#[repr(C)]
pub struct Port {
    name: *const c_char,
    dtype: i32,
    rank: i32,
    shape: *const i64,
}

struct Ports {
    list: Vec<Port>,
    _names_and_shapes: Vec<(CString, Vec<i64>)>,
}

impl Ports {
    fn new(infos: &[TensorInfo]) -> Self {
        let sizes = |info: &TensorInfo| {
            info.shape
                .dims()
                .unwrap_or_default()
                .iter()
                .map(|size| size.map_or(-1, |size| size as i64))
                .collect()
        };
        let owned: Vec<(_, Vec<_>)> = infos.iter().map(|info| (c_string(&info.name), sizes(info))).collect();
        let port = |(info, (name, shape)): (&TensorInfo, &(CString, Vec<i64>))| Port {
            name: name.as_ptr(),
            dtype: info.dtype.map_or(0, |dtype| dtype as i32),
            rank: info.shape.dims().map_or(-1, |dims| dims.len() as i32),
            shape: shape.as_ptr(),
        };
        Self { list: infos.iter().zip(&owned).map(port).collect(), _names_and_shapes: owned }
    }
}

/// # Safety
/// `place` is NULL or may be written.
unsafe fn point<T>(place: *mut *const T, list: Option<&[T]>) -> usize {
    if !place.is_null() {
        // SAFETY: See above.
        unsafe { place.write(list.map_or(null(), <[T]>::as_ptr)) };
    }
    list.map_or(0, <[T]>::len)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_call_new(
    model: Option<&Model>,
    signature: *const c_char,
    call: *mut *mut Call,
) -> *mut Failure {
    let make = || {
        let name = if signature.is_null() {
            "serving_default"
        } else {
            // SAFETY: The caller gives a C string.
            unsafe { text(signature, "the signature") }?
        };
        let function = required(model, "the model")?.function(name)?;
        let ports = [function.inputs(), function.outputs()].map(Ports::new);
        Ok(Call {
            function,
            ports,
            inputs: Inputs::default(),
            outputs: Outputs::default(),
            spare: Outputs::default(),
            recycler: Recycler::default(),
        })
    };
    // SAFETY: The caller gives a place for a pointer.
    unsafe { create(call, make) }
}

#[unsafe(no_mangle)]
pub extern "C" fn ff_call_free(_call: Option<Box<Call>>) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_call_inputs(call: Option<&Call>, ports: *mut *const Port) -> usize {
    // SAFETY: The caller gives NULL or a place for a pointer.
    unsafe { point(ports, call.map(|call| &call.ports[0].list[..])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_call_outputs(call: Option<&Call>, ports: *mut *const Port) -> usize {
    // SAFETY: The caller gives NULL or a place for a pointer.
    unsafe { point(ports, call.map(|call| &call.ports[1].list[..])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ff_call_run(
    call: Option<&mut Call>,
    inputs: *const View,
    count: usize,
    outputs: *mut *const View,
) -> *mut Failure {
    // SAFETY: The caller gives NULL or a place for a pointer.
    let answer = |views: Option<&[View]>| unsafe { point(outputs, views) };
    answer(None);
    guarded(|| {
        let Call { function, inputs: given, outputs, spare, recycler, .. } = required(call, "the call")?;
        let specs = function.inputs();
        ensure!(count == specs.len(), "expected {} inputs, got {count}", specs.len());
        // SAFETY: The caller gives `count` views, which last until this returns. Nothing reads them later: a
        // variable copies what it is given, and so does `fill`.
        unsafe {
            for (index, view) in slice(inputs, count, "the inputs")?.iter().enumerate() {
                given
                    .set(index, view)
                    .map_err(|error| error.at(format_args!("input {:?}", specs[index].name)))?;
            }
        }
        spare.clear(recycler);
        spare.fill(function.call(&given.tensors)?)?;
        std::mem::swap(outputs, spare);
        spare.clear(recycler);
        answer(Some(&outputs.views));
        Ok(())
    })
}
