//! The calls of LAPACK that JAX makes on the CPU for Cholesky and LU factors, and so to solve and invert.

use ir::{Attribute, Value};
use kernels::tile::Operation as To;
use tensor::{DType, Result, bail, ensure};

use super::call::{Call, Rule};
use super::products::{cholesky, triangular_solve};
use super::size::Size;
use super::view::View;
use crate::families::complex::{Imag, Real, part_type_of};
use crate::families::gather::GatherV2;
use crate::families::search::TopKV2;
use crate::families::shape::ExpandDims;
use crate::{AttributeValue, Builder};

/// `name` is such as `lapack_sgetrf_ffi`.
pub fn rule(name: &str) -> Option<Rule> {
    Some(match name.strip_prefix("lapack_")?.strip_prefix(['s', 'd', 'c', 'z'])?.strip_suffix("_ffi")? {
        "potrf" => |b, call| {
            let [x] = call.take()?;
            // A failure shows as NaNs, which is what JAX makes of the status too.
            Ok(vec![cholesky(b, x, letter(call, "uplo")? == b'L')?, success(b, x)?])
        },
        "trsm" => |b, call| {
            ensure!(call.operands.len() == 2, Unimplemented, "its form with a factor is not supported");
            let how = match letter(call, "trans_x")? {
                b'N' => "NO_TRANSPOSE",
                b'T' => "TRANSPOSE",
                _ => "ADJOINT",
            };
            let mut fields = ir::Attributes::from_iter([("transpose_a", Attribute::string(how))]);
            for (flag, name, set) in
                [("left_side", "side", b'L'), ("lower", "uplo", b'L'), ("unit_diagonal", "diag", b'U')]
            {
                fields.set(flag, (letter(call, name)? == set).write());
            }
            triangular_solve(b, &Call { fields, operands: call.operands.clone(), ..Call::default() })
        },
        "getrf" => lu,
        _ => return None,
    })
}

fn letter(call: &Call, name: &str) -> Result<u8> {
    Ok(call.get::<i64>(name)? as u8)
}

fn success(b: &mut Builder, x: &View) -> Result<View> {
    let Some(batch) = x.rank().checked_sub(2) else { bail!("expected matrices, got rank {}", x.rank()) };
    Ok(View::scalar(b.integer(0)).cast(b, DType::I32)?.broadcast(&[], &x.sizes[..batch]))
}

/// As LAPACK weighs pivots.
fn magnitude(b: &mut Builder, x: Value) -> Result<Value> {
    let Some(part) = part_type_of(b.dtype(x)) else { return b.apply(To::Abs, &[x]) };
    let parts = [b.op(Real { Tout: part }, &[x])?, b.op(Imag { Tout: part }, &[x])?];
    let sizes = [b.apply(To::Abs, &parts[..1])?, b.apply(To::Abs, &parts[1..])?];
    b.apply(To::Add, &sizes)
}

/// With partial pivoting. Unlike TensorFlow's `Lu`, it passes over a singular matrix, and tells the swaps, from 1.
fn lu(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let [x] = call.take()?;
    let (status, batch) = (success(b, x)?, x.rank() - 2);
    let steps = x.sizes[batch].apply(b, To::Minimum, x.sizes[batch + 1])?;
    let (swap_sizes, trips) = ([&x.sizes[..batch], &[steps]].concat(), steps.value(b)?);
    let [row, column, place] =
        [x.sizes[batch], x.sizes[batch + 1], steps].map(|size| View::iota(b, &[size], 0)?.whole(b));
    let (row, column, place) = (row?, column?, place?);
    let [row_axis, column_axis, one] = [batch as i64, batch as i64 + 1, 1].map(|number| b.integer(number));
    let first = [x.whole(b)?, View::scalar(one).broadcast(&[], &swap_sizes).whole(b)?];
    let last = b.repeat(trips, &first, |b, step, carried| {
        let take = |b: &mut Builder, x, at, axis| b.op(GatherV2 { batch_dims: 0 }, &[x, at, axis]);
        let choose = |b: &mut Builder, test, pair: [Value; 2], yes, no| {
            b.apply(test, &pair).and_then(|holds| b.apply(To::Select, &[holds, yes, no]))
        };
        let sizes = take(b, carried[0], step, column_axis).and_then(|candidates| magnitude(b, candidates))?;
        let never = b.scalar_like(sizes, -1.0)?;
        let sizes = choose(b, To::Less, [row, step], never, sizes)?;
        let pivot = b.op_results(TopKV2 { sorted: true, index_type: DType::I64 }, &[sizes, one])?[1];
        let order = choose(b, To::Equal, [row, pivot], step, row)?;
        let order = choose(b, To::Equal, [row, step], pivot, order)?;
        let swapped = b.op(GatherV2 { batch_dims: batch as i64 }, &[carried[0], order, row_axis])?;

        let at = Size::vector(b, &[Size::Given(step)])?;
        let (left, top) = (take(b, swapped, at, column_axis)?, take(b, swapped, at, row_axis)?);
        let (corner, zero) = (take(b, top, at, column_axis)?, b.scalar_like(swapped, 0.0)?);
        let quotients = b.apply(To::Div, &[left, corner])?;
        let factors = choose(b, To::Equal, [corner, zero], left, quotients)?;
        let reduced =
            b.apply(To::Mul, &[factors, top]).and_then(|product| b.apply(To::Sub, &[swapped, product]))?;
        let below = choose(b, To::Greater, [column, step], reduced, swapped)?;
        let below = choose(b, To::Equal, [column, step], factors, below)?;
        let (row, from_one) = (b.op(ExpandDims {}, &[row, one])?, b.apply(To::Add, &[pivot, one])?);
        Ok(vec![
            choose(b, To::Greater, [row, step], below, swapped)?,
            choose(b, To::Equal, [place, step], from_one, carried[1])?,
        ])
    })?;
    let swaps = View::dense(last[1], swap_sizes).cast(b, DType::I32)?;
    Ok(vec![View::dense(last[0], x.sizes.clone()).checked(b)?, swaps.checked(b)?, status])
}
