//! The parts of `xla/pjrt/c/pjrt_c_api.h` that we call, as of version 0.90.
//!
//! Each function takes one struct, which starts with its own size. Minor versions only append to those and to the table of
//! functions. A plugin refuses a struct that is shorter than it expects, so ours end in zeros, which are the defaults of new fields.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use tensor::{Code, DType, Error, Result, ensure, error};

/// Any of the API's opaque structs.
pub type Raw = *mut c_void;

const MAJOR: c_int = 0;
/// The oldest that XLA itself takes.
const MIN_MINOR: c_int = 29;
const FUNCTIONS_USED: usize = 71;

#[repr(C)]
pub struct Sized<T> {
    struct_size: usize,
    extension_start: Raw,
    pub fields: T,
}

impl<T> Sized<T> {
    pub fn new(fields: T) -> Self {
        Self { struct_size: size_of::<Self>(), extension_start: null_mut(), fields }
    }
}

/// Fields, and room for those of later versions.
#[repr(C)]
pub struct Padded<T>(pub T, pub [usize; 16]);

#[repr(C)]
pub struct Table {
    version: Sized<[c_int; 2]>,
    functions: [Option<unsafe extern "C" fn(Raw) -> Raw>; FUNCTIONS_USED],
}

#[derive(Clone, Copy)]
pub struct Api(&'static Sized<Table>);

// SAFETY: The table never changes, and PJRT's functions may be called from any thread.
unsafe impl Send for Api {}
// SAFETY: As above.
unsafe impl Sync for Api {}

/// The arguments of a function.
pub trait Call {
    const INDEX: usize;
}

macro_rules! structs {
    ($($name:ident $(= $index:literal)? { $($field:ident: $ty:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        pub struct $name { $(pub $field: $ty),* }
        $(impl Call for $name { const INDEX: usize = $index; })?
    )*};
}

structs! {
    ErrorDestroy = 0 { error: Raw }
    ErrorMessage = 1 { error: Raw, message: Span<u8> }
    ErrorGetCode = 2 { error: Raw, code: c_int }
    PluginInitialize = 3 {}
    EventDestroy = 5 { event: Raw }
    EventAwait = 8 { event: Raw }
    ClientCreate = 10 { options: Span<Sized<NamedValue>>, key_value_store: [usize; 4], client: Raw }
    PlatformName = 12 { client: Raw, name: Span<u8> }
    PlatformVersion = 14 { client: Raw, version: Span<u8> }
    AddressableDevices = 16 { client: Raw, devices: Span<Raw> }
    Compile = 20 { client: Raw, program: *const Sized<Program>, options: Span<u8>, executable: Raw }
    BufferFromHost = 22 {
        client: Raw, data: *const u8, kind: c_int, dims: Span<i64>, byte_strides: Span<i64>, semantics: c_int, device: Raw,
        memory: Raw, device_layout: Raw, done_with_host_buffer: Raw, buffer: Raw
    }
    DeviceKind = 26 { description: Raw, kind: Span<u8> }
    GetDescription = 29 { device: Raw, description: Raw }
    ExecutableDestroy = 40 { executable: Raw }
    NumOutputs = 44 { executable: Raw, count: usize }
    Serialize = 49 { executable: Raw, bytes: Span<u8>, owner: Raw, deleter: Option<unsafe extern "C" fn(Raw)> }
    LoadedDestroy = 50 { executable: Raw }
    GetExecutable = 51 { loaded: Raw, executable: Raw }
    Execute = 55 {
        executable: Raw, options: *mut Sized<Padded<[usize; 12]>>, argument_lists: *const *const Raw, num_devices: usize,
        num_args: usize, output_lists: *const *mut Raw, complete_events: Raw, device: Raw
    }
    DeserializeAndLoad = 56 { client: Raw, bytes: Span<u8>, executable: Raw }
    BufferDestroy = 58 { buffer: Raw }
    BufferToHost = 70 { buffer: Raw, layout: *const Sized<Layout>, to: *mut u8, size: usize, event: Raw }

    NamedValue { name: Span<u8>, kind: c_int, value: u64, size: usize }
    Program { code: Span<u8>, format: Span<u8> }
    Tiled { minor_to_major: Span<i64>, tiles: [usize; 3] }
}

/// Of the header's union, only the larger member.
#[repr(C)]
pub struct Layout {
    pub tiled: Sized<Tiled>,
    pub kind: c_int,
}

/// A pointer and a count, as the header has them side by side.
#[repr(C)]
pub struct Span<T>(*const T, usize);

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<T> {}

impl<T> Default for Span<T> {
    fn default() -> Self {
        Self(std::ptr::null(), 0)
    }
}

impl<T: Clone> Span<T> {
    /// # Safety
    /// It must be empty, or point to so many values.
    pub unsafe fn to_vec(self) -> Vec<T> {
        // SAFETY: As the caller promised.
        if self.1 == 0 { Vec::new() } else { unsafe { std::slice::from_raw_parts(self.0, self.1) }.to_vec() }
    }
}

pub fn span<T>(values: &[T]) -> Span<T> {
    Span(values.as_ptr(), values.len())
}

/// Its `PJRT_Buffer_Type`.
pub fn kind_of(dtype: DType) -> Result<c_int> {
    use DType::*;
    let known = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16, C64, C128];
    (1..)
        .zip(known)
        .find(|row| row.1 == dtype)
        .map(|row| row.0)
        .ok_or_else(|| error!(Unimplemented, "PJRT has no {dtype}"))
}

impl Api {
    /// # Safety
    /// `table` must be null, or what a plugin's `GetPjrtApi` gave.
    pub unsafe fn of(table: *const Sized<Table>) -> Result<Self> {
        ensure!(!table.is_null(), FailedPrecondition, "it gives no table of functions");
        // SAFETY: Every version starts with these fields.
        let (size, [major, minor]) = unsafe { ((*table).struct_size, (*table).fields.version.fields) };
        ensure!(
            major == MAJOR && minor >= MIN_MINOR && size >= size_of::<Sized<Table>>(),
            FailedPrecondition,
            "it has version {major}.{minor} of PJRT's API, and this release takes {MAJOR}.{MIN_MINOR} or a later {MAJOR}.x"
        );
        // SAFETY: The table is long enough, and lives as long as its library.
        let table = unsafe { &*table };
        ensure!(
            table.fields.functions[..3].iter().all(Option::is_some),
            FailedPrecondition,
            "it cannot report errors"
        );
        Ok(Self(table))
    }

    /// Gives the arguments as the function has left them, and what it has returned.
    unsafe fn invoke<T: Call>(self, arguments: T) -> Result<(T, Raw)> {
        let missing = || {
            error!(
                Unimplemented,
                "the plugin lacks {}",
                std::any::type_name::<T>().rsplit(':').next().unwrap_or_default()
            )
        };
        let (function, mut arguments) =
            (self.0.fields.functions[T::INDEX].ok_or_else(missing)?, Sized::new(Padded(arguments, [0; 16])));
        // SAFETY: The struct is the function's, and the caller vouches for its contents.
        let returned = unsafe { function((&raw mut arguments).cast()) };
        Ok((arguments.fields.0, returned))
    }

    /// # Safety
    /// The arguments must be what the header asks for.
    pub unsafe fn call<T: Call>(self, arguments: T) -> Result<T> {
        // SAFETY: As the caller promised. An error is ours to read and to destroy, and what the two functions that return
        // nothing leave in the register is ignored.
        unsafe {
            let (arguments, error) = self.invoke(arguments)?;
            if error.is_null() {
                return Ok(arguments);
            }
            let message = self.invoke(ErrorMessage { error, ..Default::default() })?.0.message.to_vec();
            let code = self.invoke(ErrorGetCode { error, code: 0 })?.0.code;
            self.invoke(ErrorDestroy { error })?;
            Err(Error::new(
                Code::from_number(code),
                format!("the device says: {}", String::from_utf8_lossy(&message)),
            ))
        }
    }

    /// Waits for an event, and destroys it.
    ///
    /// # Safety
    /// It must be null, or an event that nothing else uses.
    pub unsafe fn finish(self, event: Raw) -> Result<()> {
        if event.is_null() {
            return Ok(());
        }
        // SAFETY: As the caller promised.
        unsafe { self.call(EventAwait { event }).and(self.call(EventDestroy { event })).map(drop) }
    }
}
