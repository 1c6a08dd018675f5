use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

pub type C64 = num_complex::Complex<f32>;
pub type C128 = num_complex::Complex<f64>;

macro_rules! dtypes {
    ($($variant:ident = $number:literal, $name:literal, $size:literal;)*) => {
        /// An element type. The discriminants are those of TensorFlow's `DataType`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum DType { $($variant = $number),* }

        impl DType {
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// The name in TensorFlow's Python API, such as `float32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// Bytes per element. A string's element is its span in the tensor's text.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size),* }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", 4;
    F64 = 2, "float64", 8;
    I32 = 3, "int32", 4;
    U8 = 4, "uint8", 1;
    I16 = 5, "int16", 2;
    I8 = 6, "int8", 1;
    String = 7, "string", 8;
    C64 = 8, "complex64", 8;
    I64 = 9, "int64", 8;
    Bool = 10, "bool", 1;
    QI8 = 11, "qint8", 1;
    QU8 = 12, "quint8", 1;
    QI32 = 13, "qint32", 4;
    BF16 = 14, "bfloat16", 2;
    QI16 = 15, "qint16", 2;
    QU16 = 16, "quint16", 2;
    U16 = 17, "uint16", 2;
    C128 = 18, "complex128", 16;
    F16 = 19, "float16", 2;
    Resource = 20, "resource", 8;
    Variant = 21, "variant", 8;
    U32 = 22, "uint32", 4;
    U64 = 23, "uint64", 8;
}

impl DType {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub fn holds_objects(self) -> bool {
        matches!(self, Self::Variant | Self::Resource)
    }

    /// Whether an element's bytes are its value, which those of strings and objects are not.
    #[inline]
    pub fn is_plain(self) -> bool {
        self != Self::String && !self.holds_objects()
    }

    /// The plain integer type that holds a quantized one. Other types hold themselves.
    #[inline]
    pub fn storage(self) -> Self {
        match self {
            Self::QI8 => Self::I8,
            Self::QU8 => Self::U8,
            Self::QI16 => Self::I16,
            Self::QU16 => Self::U16,
            Self::QI32 => Self::I32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A boolean as tensors store it. Unlike `bool`, any byte is valid, and all but zero are true.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    #[inline]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl PartialEq for Bool {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl fmt::Display for Bool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// A Rust type that a tensor's bytes can be viewed as.
pub trait Element: Pod + PartialEq + fmt::Debug + fmt::Display + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => { $(impl Element for $type { const DTYPE: DType = DType::$dtype; })* };
}

elements!(f16: F16, bf16: BF16, f32: F32, f64: F64, C64: C64, C128: C128, Bool: Bool);
elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);

/// Evaluates an expression with `T` as the [`Element`] of a [`DType`] known only at run time.
///
/// The types are a list in brackets, or one of `integers`, `floats`, `reals` (both of those), `numbers`
/// (complex ones too) and `elements` (booleans too).
///
/// ```
/// # use ferroflow_tensor::{DType, dispatch};
/// let bits = dispatch!(DType::I16, integers, T => Some(T::BITS), _ => None);
/// assert_eq!(bits, Some(16));
/// ```
#[macro_export]
macro_rules! dispatch {
    ($dtype:expr, integers, $($arms:tt)*) => {
        $crate::dispatch!($dtype, [i8, i16, i32, i64, u8, u16, u32, u64], $($arms)*)
    };
    ($dtype:expr, floats, $($arms:tt)*) => {
        $crate::dispatch!($dtype, [$crate::f16, $crate::bf16, f32, f64], $($arms)*)
    };
    ($dtype:expr, reals $([$($more:ty),*])?, $($arms:tt)*) => {
        $crate::dispatch!(
            $dtype,
            [i8, i16, i32, i64, u8, u16, u32, u64, $crate::f16, $crate::bf16, f32, f64 $($(, $more)*)?],
            $($arms)*
        )
    };
    ($dtype:expr, numbers, $($arms:tt)*) => {
        $crate::dispatch!($dtype, reals [$crate::C64, $crate::C128], $($arms)*)
    };
    ($dtype:expr, elements, $($arms:tt)*) => {
        $crate::dispatch!($dtype, reals [$crate::C64, $crate::C128, $crate::Bool], $($arms)*)
    };
    ($dtype:expr, [$($type:ty),*], $T:ident => $body:expr, _ => $otherwise:expr $(,)?) => {
        match $dtype {
            $(<$type as $crate::Element>::DTYPE => {
                type $T = $type;
                $body
            })*
            _ => $otherwise,
        }
    };
}
