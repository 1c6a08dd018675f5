//! Checkpoints in the V1 format, which tfcompile's users still make: one table that holds the values too.

use std::collections::HashMap;
use std::path::Path;

use tensor::{Result, Tensor, ensure, error};

use super::table;
use crate::files;
use crate::proto::{self, SavedTensorSlices, TensorProto};

/// The tensors by name. One that was saved in several slices is an error of its own.
pub fn read_v1_checkpoint(path: &Path) -> Result<HashMap<String, Result<Tensor>>> {
    let bytes = files::read(path)?;
    let read = || {
        let (mut described, mut values) = (Vec::new(), HashMap::new());
        for entry in table::read(&bytes.into())?.into_values() {
            let SavedTensorSlices { meta, data } = proto::decode(entry, "checkpoint entry")?;
            described.extend(meta.unwrap_or_default().tensor);
            values.extend(data.map(|slice| (slice.name, slice.data.unwrap_or_default())));
        }
        let tensor = |about: proto::saved_tensor_slices::Tensor| {
            let mut whole = || {
                let is_whole = matches!(&about.slice[..], [only] if only.extent.iter().all(|extent| extent.length.is_none()));
                ensure!(is_whole, Unimplemented, "it is saved in slices: save it again in the V2 format");
                let data = values.remove(&about.name).ok_or_else(|| error!(DataLoss, "it has no values"))?;
                TensorProto { dtype: about.r#type, tensor_shape: about.shape.clone(), ..data }.to_tensor()
            };
            (about.name.clone(), whole())
        };
        Ok::<_, tensor::Error>(described.into_iter().map(tensor).collect())
    };
    read().map_err(|error| error.at(path.display()))
}
