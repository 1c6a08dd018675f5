use std::fmt;
use std::str::FromStr;

use kernels::Isa;
use kernels::conv::Rounded;
use tensor::{Error, Result, bail};

/// How float32 products and convolutions are computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    #[default]
    F32,
    /// Those with constant weights round their operands to bfloat16, and sum in float32. It needs AVX-512 BF16, and
    /// other CPUs keep to float32.
    Bf16,
    /// A GPU may round their operands to 11 bits. The CPU keeps to float32.
    Tf32,
}

impl Precision {
    pub(crate) fn on(self, isa: Isa) -> Self {
        if self == Self::Bf16 && Rounded::is_available(isa) { self } else { Self::F32 }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "f32" | "float32" => Ok(Self::F32),
            "bf16" | "bfloat16" => Ok(Self::Bf16),
            "tf32" => Ok(Self::Tf32),
            _ => bail!("the precision must be f32, tf32 or bf16, got {name:?}"),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Tf32 => "tf32",
        })
    }
}
