//! Libraries that are opened at run time, and only when the user asks. Building needs none of them.

#![allow(unsafe_code)]

pub mod tensorflow;
