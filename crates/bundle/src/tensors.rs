//! A bundle's tensors, each of whose contents is stored once.

use std::collections::HashMap;

use bytes::Bytes;
use formats::proto::ferroflow::{StoredTensor, stored_tensor};
use formats::proto::{self, TensorProto, TensorShapeProto};
use kernels::packing::Panels;
use tensor::{DType, PartialShape, Result, Tensor, element_count, ensure, error};

use crate::container::{Container, Data, Owner};

/// Smaller weights are not worth a look for their packed form.
const MIN_SHARED_LEN: usize = 1024;

pub fn read(container: &Container, index: u32, for_dense_use: bool) -> Result<Tensor> {
    let stored = container.manifest.tensors.get(index as usize);
    let stored = stored.ok_or_else(|| error!(DataLoss, "the bundle has no tensor {index}"))?;
    let (dtype, bytes) = (proto::dtype(stored.dtype)?, container.read(stored.data, for_dense_use)?);
    let shape = stored.shape.clone().unwrap_or_default().to_partial()?.to_shape();
    let shape = shape.ok_or_else(|| error!(DataLoss, "tensor {index} of the bundle has no shape"))?;
    match stored.panels {
        _ if !dtype.is_plain() => TensorProto::parse(&bytes),
        None => Tensor::from_owner(dtype, &shape, bytes),
        Some(stored_tensor::Panels { rows, columns, width, lanes, is_transposed }) => {
            let [depth, columns, width, lanes] = [rows, columns, width, lanes].map(|size| size as usize);
            let packed = Tensor::from_owner(dtype, &[bytes.len() / size_of::<f32>()], bytes)?;
            unpacked(&packed, Panels { depth, columns, width, lanes }, is_transposed)?.reshape(&shape)
        }
    }
}

/// As a vector.
fn unpacked(packed: &Tensor, panels: Panels, is_transposed: bool) -> Result<Tensor> {
    let count = element_count(&[panels.depth, panels.columns])?;
    ensure!(count <= packed.len(), DataLoss, "a packed matrix is larger than its data");
    let mut plain = Tensor::zeros(DType::F32, &[count])?;
    let strides = if is_transposed { [1, panels.depth] } else { [panels.columns, 1] };
    panels.unpack(packed.values()?, plain.values_mut()?, strides).map(|()| plain)
}

/// The tensors of a bundle that is being made.
#[derive(Default)]
pub struct Tensors {
    pub list: Vec<Tensor>,
    indices: HashMap<Tensor, u32>,
    /// The tensors that start with a packed matrix.
    packed: Vec<(u32, Panels)>,
}

impl Tensors {
    pub fn add(&mut self, tensor: Tensor) -> u32 {
        *self.indices.entry(tensor).or_insert_with_key(|tensor| {
            self.list.push(tensor.clone());
            self.list.len() as u32 - 1
        })
    }

    pub fn note_packed(&mut self, index: u32, panels: Panels) {
        if self.packed.iter().all(|&(known, _)| known != index)
            && panels.depth * panels.columns >= MIN_SHARED_LEN
        {
            self.packed.push((index, panels));
        }
    }

    /// Equal contents are stored once whatever their shapes, and a matrix that is also there packed is only described.
    pub fn store(&self, data: &mut Data) -> Result<Vec<StoredTensor>> {
        let flat = |tensor: &Tensor| tensor.clone().reshape(&[tensor.len()]);
        let mut homes = HashMap::new();
        for tensor in &self.list {
            homes.insert(flat(tensor)?, None);
        }
        // A packed tensor must have a place of its own.
        let is_packed = |plain: &Tensor| {
            self.indices.get(plain).is_some_and(|index| self.packed.iter().any(|(packed, _)| packed == index))
        };
        for &(index, panels) in &self.packed {
            for is_transposed in [false, true] {
                let plain = unpacked(&self.list[index as usize], panels, is_transposed)?;
                if let Some(home) = homes.get_mut(&plain).filter(|_| !is_packed(&plain)) {
                    let [rows, columns, width, lanes] =
                        [panels.depth, panels.columns, panels.width, panels.lanes].map(|size| size as u64);
                    *home =
                        Some((index, stored_tensor::Panels { rows, columns, width, lanes, is_transposed }));
                    break;
                }
            }
        }
        let mut spans = HashMap::new();
        // What the compiled part uses comes last in the list and first in the file, so its pages hold little else.
        let describe = |tensor: &Tensor| {
            let (home, dtype) = (homes[&flat(tensor)?], tensor.dtype());
            let span = if dtype.is_plain() {
                let contents = flat(home.map_or(tensor, |(index, _)| &self.list[index as usize]))?;
                *spans
                    .entry(contents)
                    .or_insert_with_key(|contents| data.append(Bytes::from_owner(Owner(contents.clone()))))
            } else {
                data.append(TensorProto::serialize(tensor)?.into())
            };
            let shape = Some(TensorShapeProto::from_partial(&PartialShape::known(tensor.shape())));
            Ok(StoredTensor {
                dtype: dtype as i32,
                shape,
                data: Some(span),
                panels: home.map(|(_, panels)| panels),
            })
        };
        let mut stored = self.list.iter().rev().map(describe).collect::<Result<Vec<_>>>()?;
        stored.reverse();
        Ok(stored)
    }
}
