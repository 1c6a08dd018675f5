//! The ops, a family to a file.

pub mod graph;

macro_rules! tables {
    ($($family:ident),* $(,)?) => {
        pub(crate) const OPS: &[&[crate::OpDef]] = &[$($family::OPS),*];
        pub(crate) const KERNELS: &[&[Option<crate::framework::primitive::KernelDef>]] = &[$($family::KERNELS),*];
    };
}

tables! {
    graph,
}
