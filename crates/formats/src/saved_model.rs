//! One MetaGraph of a SavedModel folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tensor::{DType, Error, PartialShape, Result, Tensor, bail, ensure, error};

use crate::proto::attr_value::Value;
use crate::proto::tensor_info::Encoding;
use crate::proto::type_spec_proto::TypeSpecClass;
use crate::proto::{self, AssetFileDef, MetaGraphDef, SignatureDef};
use crate::{Checkpoint, Graph, ReadScope};

pub(crate) const MAIN_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";
/// Where TF1 names the init op, in the order in which its loader looks.
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];
const ASSET_COLLECTION: &str = "saved_model_assets";

#[derive(Debug)]
pub struct SavedModel {
    pub folder: PathBuf,
    /// Its own folder and, since model caches are made of links, the one that `saved_model.pb` leads to.
    pub scope: ReadScope,
    pub graph: Graph,
    pub tags: Vec<String>,
    /// The release that wrote it, such as `2.21.0`. Empty if the file does not say.
    pub tensorflow_version: String,
    /// Without the entries that only name the init op and the train op.
    pub signatures: BTreeMap<String, Signature>,
    /// Every serialized `SignatureDef`, just as it is stored.
    pub signature_defs: BTreeMap<String, Bytes>,
    /// The node that TensorFlow runs once, after restoring the variables.
    pub init_op: Option<String>,
    pub saver: Option<Saver>,
    pub assets: Vec<Asset>,
}

#[derive(Clone, Debug)]
pub struct Signature {
    /// In the order of their names, like the outputs.
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// Such as `tensorflow/serving/predict`.
    pub method: String,
}

/// An input or output of a signature, or one component of a sparse or ragged one, such as `x.values`.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub name: String,
    /// The graph's tensor, such as `x:0`.
    pub tensor: String,
    /// `None` where the signature gives none, or one that is not supported.
    pub dtype: Option<DType>,
    pub shape: PartialShape,
    /// The value of an input that a request leaves out.
    pub default: Option<Tensor>,
}

#[derive(Clone, Debug)]
pub struct Saver {
    pub restore_op: String,
    /// Fetching it writes a checkpoint.
    pub save_tensor: String,
    /// The tensor that is fed the checkpoint's prefix.
    pub filename_tensor: String,
}

/// A file whose path TensorFlow feeds to `tensor`. Here that tensor has been made a constant of the path.
#[derive(Clone, Debug)]
pub struct Asset {
    pub tensor: String,
    /// The model chose it, so it is read only through [`ReadScope::resolve`].
    pub path: PathBuf,
}

/// The file that makes a folder a SavedModel.
pub(crate) fn main_file(folder: &Path) -> Option<PathBuf> {
    MAIN_FILES.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
}

impl SavedModel {
    /// Opens the MetaGraph with exactly these tags. Without any, it is the only one or that tagged `serve`.
    pub fn open(folder: &Path, tags: Option<&[String]>) -> Result<Self> {
        let path = main_file(folder).ok_or_else(|| {
            error!(NotFound, "{}: no saved_model.pb or saved_model.pbtxt", folder.display())
        })?;
        let bytes = proto::read(&path, "SavedModel")?;
        let target = path.canonicalize().map_err(|cause| Error::io(&path, cause))?;
        let mut scope = ReadScope::default();
        scope.allow(folder)?;
        scope.allow(target.parent().unwrap_or(folder))?;
        Self::decode(bytes, tags, folder, scope).map_err(|error| error.at(path.display()))
    }

    fn decode(bytes: Bytes, tags: Option<&[String]>, folder: &Path, scope: ReadScope) -> Result<Self> {
        let model: proto::SavedModel = proto::decode(bytes, "SavedModel")?;
        let meta = choose(model.meta_graphs, tags)?;
        let (init_op, assets) =
            (init_op(&meta)?, assets(&meta, &std::path::absolute(folder).unwrap_or(folder.into()))?);
        let info = meta.meta_info_def.unwrap_or_default();
        let signatures = meta.signature_def.clone().into_iter();
        let signatures = signatures.filter(|(key, _)| key != INIT_SIGNATURE && key != TRAIN_SIGNATURE);
        let signatures = signatures.map(|(key, def)| {
            let signature = signature(def).map_err(|error| error.at(format_args!("signature {key:?}")))?;
            Ok((key, signature))
        });
        let saver = meta.saver_def.filter(|saver| !saver.restore_op_name.is_empty());
        let mut graph = Graph::decode(meta.graph_def)?;
        bind_assets(&mut graph, &assets)?;
        Ok(Self {
            folder: folder.into(),
            scope,
            graph,
            tags: info.tags,
            tensorflow_version: info.tensorflow_version,
            signatures: signatures.collect::<Result<_>>()?,
            signature_defs: meta.signature_def,
            init_op,
            saver: saver.map(|def| Saver {
                save_tensor: def.save_tensor_name,
                restore_op: def.restore_op_name,
                filename_tensor: def.filename_tensor_name,
            }),
            assets,
        })
    }

    /// Where the checkpoint is, if the model has one.
    pub fn checkpoint_prefix(&self) -> PathBuf {
        self.folder.join("variables").join("variables")
    }

    /// Opens the checkpoint. A model without variables needs none, so its absence is left to the caller.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Checkpoint::open_within(&self.checkpoint_prefix(), Some(self.scope.clone()))
    }
}

fn choose(mut graphs: Vec<MetaGraphDef>, tags: Option<&[String]>) -> Result<MetaGraphDef> {
    ensure!(!graphs.is_empty(), DataLoss, "it holds no MetaGraph: it is truncated, or not a SavedModel");
    if tags.is_none() && graphs.len() == 1 {
        return Ok(graphs.remove(0));
    }
    let wanted = tags.map_or(BTreeSet::from(["serve"]), |tags| tags.iter().map(String::as_str).collect());
    let sets: Vec<BTreeSet<&str>> = (graphs.iter())
        .map(|graph| graph.meta_info_def.iter().flat_map(|info| &info.tags).map(String::as_str).collect())
        .collect();
    let Some(index) = sets.iter().position(|set| *set == wanted) else {
        let sets: Vec<_> = sets.iter().map(|set| format!("{set:?}")).collect();
        bail!(NotFound, "no MetaGraph has the tags {wanted:?}; the tag sets are {}", sets.join(", "));
    };
    Ok(graphs.swap_remove(index))
}

fn init_op(meta: &MetaGraphDef) -> Result<Option<String>> {
    if let Some(signature) = meta.signature_def.get(INIT_SIGNATURE) {
        let signature: SignatureDef = proto::decode(signature.clone(), "signature")?;
        let output = signature.outputs.get(INIT_SIGNATURE);
        let output = output.ok_or_else(|| error!(DataLoss, "signature {INIT_SIGNATURE:?} names no op"))?;
        return Ok(Some(output.tensor_name().into()));
    }
    let Some((key, collection)) =
        INIT_COLLECTIONS.iter().find_map(|key| meta.collection_def.get_key_value(*key))
    else {
        return Ok(None);
    };
    match collection.node_list.as_ref().map_or(&[][..], |list| &list.value) {
        [name] => Ok(Some(name.clone())),
        names => bail!("collection {key:?} must name one op, but names {}", names.len()),
    }
}

fn assets(meta: &MetaGraphDef, folder: &Path) -> Result<Vec<Asset>> {
    let asset = |def: AssetFileDef| Asset {
        tensor: def.tensor_info.unwrap_or_default().tensor_name().into(),
        path: folder.join("assets").join(def.filename),
    };
    if !meta.asset_file_def.is_empty() {
        return Ok(meta.asset_file_def.iter().cloned().map(asset).collect());
    }
    let list = meta.collection_def.get(ASSET_COLLECTION).and_then(|collection| collection.any_list.as_ref());
    let entries = list.into_iter().flat_map(|list| &list.value);
    entries.map(|any| proto::decode(any.value.clone().into(), "asset entry").map(asset)).collect()
}

fn bind_assets(graph: &mut Graph, assets: &[Asset]) -> Result<()> {
    let paths: BTreeMap<_, _> =
        assets.iter().map(|asset| (asset.tensor.trim_end_matches(":0"), &asset.path)).collect();
    for node in &mut graph.nodes {
        let Some(path) = paths.get(&*node.name) else { continue };
        let path = proto::TensorProto::from_tensor(&Tensor::from_strings(
            &[],
            [path.as_os_str().as_encoded_bytes()],
        )?)?;
        let attributes = [("dtype", Value::Type(DType::String as i32)), ("value", Value::Tensor(path))];
        node.attr = attributes.map(|(key, value)| proto::Attr::new(key, value)).into();
        (node.op, node.input) = ("Const".into(), Vec::new());
    }
    Ok(())
}

impl proto::TensorInfo {
    /// Empty for a sparse or composite tensor.
    pub fn tensor_name(&self) -> &str {
        if let Some(Encoding::Name(name)) = &self.encoding { name } else { "" }
    }
}

fn signature(def: Bytes) -> Result<Signature> {
    let def: SignatureDef = proto::decode(def, "signature")?;
    let mut inputs = tensor_infos(def.inputs)?;
    for input in &mut inputs {
        input.default = def.defaults.get(&input.name).map(proto::TensorProto::to_tensor).transpose()?;
    }
    Ok(Signature { inputs, outputs: tensor_infos(def.outputs)?, method: def.method_name })
}

fn tensor_infos(infos: BTreeMap<String, proto::TensorInfo>) -> Result<Vec<TensorInfo>> {
    let mut all = Vec::new();
    infos.into_iter().try_for_each(|(name, info)| add_components(name, info, &mut all))?;
    all.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some([twice, _]) = all.array_windows().find(|[a, b]| a.name == b.name) {
        bail!(Unimplemented, "{:?} names both a tensor and a component of another", twice.name);
    }
    Ok(all)
}

fn add_components(name: String, info: proto::TensorInfo, all: &mut Vec<TensorInfo>) -> Result<()> {
    let shape = info.tensor_shape.as_ref().map(|shape| shape.to_partial()).transpose()?.unwrap_or_default();
    let dtype = proto::dtype(info.dtype).ok();
    let mut add =
        |name, tensor, dtype, shape| all.push(TensorInfo { name, tensor, dtype, shape, default: None });
    if let Some(Encoding::CooSparse(sparse)) = info.encoding {
        let (rank, index_type) = (shape.dims().map(<[_]>::len), Some(DType::I64));
        let of = PartialShape::from_iter::<Vec<_>>;
        add(format!("{name}.indices"), sparse.indices_tensor_name, index_type, of(vec![None, rank]));
        add(format!("{name}.values"), sparse.values_tensor_name, dtype, of(vec![None]));
        add(format!("{name}.dense_shape"), sparse.dense_shape_tensor_name, index_type, of(vec![rank]));
    } else if let Some(Encoding::CompositeTensor(composite)) = info.encoding {
        let class = composite.type_spec.unwrap_or_default().type_spec_class();
        for (number, component) in composite.components.into_iter().enumerate() {
            let part = match (class, number) {
                (TypeSpecClass::SparseTensorSpec, ..3) => ["indices", "values", "dense_shape"][number].into(),
                (TypeSpecClass::RaggedTensorSpec, ..2) => ["values", "row_splits"][number].into(),
                (TypeSpecClass::RaggedTensorSpec, _) => format!("row_splits_{}", number - 1),
                _ => number.to_string(),
            };
            add_components(format!("{name}.{part}"), component, all)?;
        }
    } else {
        add(name, info.tensor_name().into(), dtype, shape);
    }
    Ok(())
}
