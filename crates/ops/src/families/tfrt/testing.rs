//! The kernels that only the `tfrt_test` dialect needs.

use std::time::Duration;

use tensor::{Tensor, error};

use super::{cell, host_ops};
use crate::framework::operand::only;

host_ops! {
    CancelRun() -> () Write = |_, host, _| {
        host.cancel(error!(FailedPrecondition, "Cancelled"));
        Ok(())
    };

    Sleep(microseconds: int32) -> () Write = |_, _, frame| {
        let microseconds = only::<i32>(frame.input(0), "microseconds")?;
        std::thread::sleep(Duration::from_micros(microseconds.try_into().unwrap_or(0)));
        Ok(())
    };

    AtomicAdd(cell: resource, addend: int32) -> () Write = |_, _, frame| {
        let (addend, mut sum) = (only::<i32>(frame.input(1), "addend")?, cell(frame.input(0))?);
        *sum = Tensor::scalar(only::<i32>(&sum, "counter")?.wrapping_add(addend));
        Ok(())
    };
}
