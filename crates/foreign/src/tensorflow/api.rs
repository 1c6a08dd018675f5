//! The functions of `tensorflow/c/c_api.h` and `tensorflow/c/eager/c_api*.h` that we call.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;

use tensor::{Code, Error, Result, error};

/// Any of the API's opaque structs.
pub type Raw = *mut c_void;

#[repr(C)]
pub struct Buffer {
    pub data: *const u8,
    pub length: usize,
    deallocator: *const c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Output {
    pub operation: Raw,
    pub index: c_int,
}

/// A `TF_TString`.
pub type Text = [u64; 3];

pub type Deallocator = unsafe extern "C" fn(Raw, usize, Raw);

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// Symbols with these names must be TensorFlow's.
            pub unsafe fn of(library: &'static libloading::Library) -> Result<Self> {
                let lacks = |name| error!(FailedPrecondition, "it is not TensorFlow 2's C library: it lacks {name}");
                // SAFETY: The types are those of the headers, and the library is never closed.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name)).map_err(|_| lacks(stringify!($name)))?,)* } })
            }
        }
    };
}

api! {
    TF_Version() -> *const c_char;
    TF_NewStatus() -> Raw;
    TF_DeleteStatus(Raw);
    TF_GetCode(Raw) -> c_int;
    TF_Message(Raw) -> *const c_char;
    TF_NewBufferFromString(*const u8, usize) -> Raw;
    TF_DeleteBuffer(Raw);
    TF_LoadLibrary(*const c_char, Raw) -> Raw;
    TF_DeleteLibraryHandle(Raw);
    TF_GetAllOpList() -> Raw;

    TF_NewTensor(c_int, *const i64, c_int, Raw, usize, Deallocator, Raw) -> Raw;
    TF_DeleteTensor(Raw);
    TF_TensorType(Raw) -> c_int;
    TF_NumDims(Raw) -> c_int;
    TF_Dim(Raw, c_int) -> i64;
    TF_TensorByteSize(Raw) -> usize;
    TF_TensorData(Raw) -> Raw;
    TF_StringInit(*mut Text);
    TF_StringCopy(*mut Text, *const u8, usize);
    TF_StringGetDataPointer(*const Text) -> *const u8;
    TF_StringGetSize(*const Text) -> usize;
    TF_StringDealloc(*mut Text);

    TF_NewGraph() -> Raw;
    TF_DeleteGraph(Raw);
    TF_NewImportGraphDefOptions() -> Raw;
    TF_DeleteImportGraphDefOptions(Raw);
    TF_GraphImportGraphDef(Raw, Raw, Raw, Raw);
    TF_GraphOperationByName(Raw, *const c_char) -> Raw;
    TF_OperationNumOutputs(Raw) -> c_int;
    TF_GraphGetTensorNumDims(Raw, Output, Raw) -> c_int;
    TF_GraphGetTensorShape(Raw, Output, *mut i64, c_int, Raw);

    TF_NewSessionOptions() -> Raw;
    TF_DeleteSessionOptions(Raw);
    TF_NewSession(Raw, Raw, Raw) -> Raw;
    TF_LoadSessionFromSavedModel(Raw, Raw, *const c_char, *const *const c_char, c_int, Raw, Raw, Raw) -> Raw;
    TF_SessionRun(Raw, Raw, *const Output, *const Raw, c_int, *const Output, *mut Raw, c_int, *const Raw, c_int, Raw, Raw);
    TF_DeleteSession(Raw, Raw);

    TFE_NewContextOptions() -> Raw;
    TFE_ContextOptionsSetConfig(Raw, *const u8, usize, Raw);
    TFE_DeleteContextOptions(Raw);
    TFE_NewContext(Raw, Raw) -> Raw;
    TFE_DeleteContext(Raw);
    TFE_ContextAddFunctionDef(Raw, *const u8, usize, Raw);
    TFE_NewTensorHandle(Raw, Raw) -> Raw;
    TFE_DeleteTensorHandle(Raw);
    TFE_TensorHandleNumDims(Raw, Raw) -> c_int;
    TFE_TensorHandleDim(Raw, c_int, Raw) -> i64;
    TFE_TensorHandleResolve(Raw, Raw) -> Raw;
    TFE_NewOp(Raw, *const c_char, Raw) -> Raw;
    TFE_DeleteOp(Raw);
    TFE_OpReset(Raw, *const c_char, *const c_char, Raw);
    TFE_OpSetAttrValueProto(Raw, *const c_char, *const u8, usize, Raw);
    TFE_OpGetAttrs(Raw) -> Raw;
    TFE_OpAddAttrs(Raw, Raw);
    TFE_OpAddInput(Raw, Raw, Raw);
    TFE_Execute(Raw, *mut Raw, *mut c_int, Raw);
}

/// One of the API's objects, which is deleted when this is dropped.
pub struct Owned {
    pointer: NonNull<c_void>,
    delete: unsafe extern "C" fn(Raw),
}

// SAFETY: No object belongs to a thread. Those that we share, contexts, tensors and handles, are thread-safe or only read.
unsafe impl Send for Owned {}
// SAFETY: As above.
unsafe impl Sync for Owned {}

impl Owned {
    /// # Safety
    /// `pointer` must be null, or a new object that `delete` frees.
    pub unsafe fn new(pointer: Raw, delete: unsafe extern "C" fn(Raw)) -> Result<Self> {
        let pointer =
            NonNull::new(pointer).ok_or_else(|| error!(Internal, "TensorFlow returned no object"))?;
        Ok(Self { pointer, delete })
    }

    pub fn get(&self) -> Raw {
        self.pointer.as_ptr()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: As promised to `new`.
        unsafe { (self.delete)(self.get()) }
    }
}

pub struct Status(&'static Api, Owned);

impl Status {
    pub fn new(api: &'static Api) -> Result<Self> {
        // SAFETY: The status is new.
        Ok(Self(api, unsafe { Owned::new((api.TF_NewStatus)(), api.TF_DeleteStatus) }?))
    }

    /// Gives the status to `call`, and turns what that leaves in it into an error.
    pub fn check<R>(&self, call: impl FnOnce(Raw) -> R) -> Result<R> {
        let (result, Self(api, status)) = (call(self.1.get()), self);
        // SAFETY: The status is alive, and its message is a C string until it is next used.
        unsafe {
            match (api.TF_GetCode)(status.get()) {
                0 => Ok(result),
                code => {
                    let message = CStr::from_ptr((api.TF_Message)(status.get())).to_string_lossy();
                    Err(Error::new(Code::from_number(code), format!("in TensorFlow: {}", message.trim())))
                }
            }
        }
    }
}

pub fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| error!(InvalidArgument, "a name holds a zero byte"))
}

/// # Safety
/// Unless `len` is zero, so many values at `start` must stay valid and unchanged for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: As the caller promised. An empty buffer may be null.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}
