//! A whole model in TensorFlow's own runtime.

use std::ffi::c_int;
use std::path::Path;
use std::ptr::{null, null_mut};

use tensor::{Result, Tensor, ensure};

use super::api::{Api, Output, Owned, Raw, Status, c_string};
use super::{Library, tensors};

pub struct Session {
    api: &'static Api,
    raw: Raw,
    graph: Owned,
}

impl Library {
    pub(super) fn import(self, graph_def: &[u8]) -> Result<Owned> {
        let api = self.0;
        // SAFETY: Each object is new, and outlives the call that reads it.
        unsafe {
            let graph = Owned::new((api.TF_NewGraph)(), api.TF_DeleteGraph)?;
            let buffer = Owned::new(
                (api.TF_NewBufferFromString)(graph_def.as_ptr(), graph_def.len()),
                api.TF_DeleteBuffer,
            )?;
            let options =
                Owned::new((api.TF_NewImportGraphDefOptions)(), api.TF_DeleteImportGraphDefOptions)?;
            Status::new(api)?
                .check(|s| (api.TF_GraphImportGraphDef)(graph.get(), buffer.get(), options.get(), s))
                .map(|()| graph)
        }
    }
}

impl Session {
    /// `open` gets the options, the graph and a status.
    fn new(api: &'static Api, graph: Owned, open: impl FnOnce(Raw, Raw, Raw) -> Raw) -> Result<Self> {
        // SAFETY: The options are new.
        let options = unsafe { Owned::new((api.TF_NewSessionOptions)(), api.TF_DeleteSessionOptions)? };
        Ok(Self {
            api,
            raw: Status::new(api)?.check(|status| open(options.get(), graph.get(), status))?,
            graph,
        })
    }

    pub fn of_graph(library: Library, graph_def: &[u8]) -> Result<Self> {
        // SAFETY: The graph lives as long as the session.
        Self::new(library.0, library.import(graph_def)?, |options, graph, status| unsafe {
            (library.0.TF_NewSession)(graph, options, status)
        })
    }

    pub fn of_saved_model(Library(api): Library, folder: &Path, tags: &[String]) -> Result<Self> {
        let (folder, tags) = (
            c_string(folder.as_os_str().as_encoded_bytes())?,
            tags.iter().map(|tag| c_string(&**tag)).collect::<Result<Vec<_>>>()?,
        );
        let pointers = Vec::from_iter(tags.iter().map(|tag| tag.as_ptr()));
        // SAFETY: The graph is new and empty, and the strings outlive the call.
        unsafe {
            Self::new(api, Owned::new((api.TF_NewGraph)(), api.TF_DeleteGraph)?, |options, graph, status| {
                (api.TF_LoadSessionFromSavedModel)(
                    options,
                    null_mut(),
                    folder.as_ptr(),
                    pointers.as_ptr(),
                    tags.len() as c_int,
                    graph,
                    null_mut(),
                    status,
                )
            })
        }
    }

    fn output(&self, tensor: &String) -> Result<Output> {
        let (node, index) = tensor
            .rsplit_once(':')
            .and_then(|(node, index)| Some((node, index.parse().ok()?)))
            .unwrap_or((tensor, 0));
        // SAFETY: The name is a C string, and an operation belongs to the graph.
        unsafe {
            let operation = (self.api.TF_GraphOperationByName)(self.graph.get(), c_string(node)?.as_ptr());
            ensure!(
                !operation.is_null() && (0..(self.api.TF_OperationNumOutputs)(operation)).contains(&index),
                NotFound,
                "TensorFlow has no tensor {tensor:?}"
            );
            Ok(Output { operation, index })
        }
    }

    pub fn run(&self, feeds: &[String], inputs: Vec<Tensor>, fetches: &[String]) -> Result<Vec<Tensor>> {
        let (api, [feeds, fetches]) = (
            self.api,
            [feeds, fetches]
                .map(|names| names.iter().map(|name| self.output(name)).collect::<Result<Vec<_>>>()),
        );
        let (feeds, fetches, inputs) = (
            feeds?,
            fetches?,
            inputs.into_iter().map(|input| tensors::lend(api, input)).collect::<Result<Vec<_>>>()?,
        );
        ensure!(feeds.len() == inputs.len(), "expected {} inputs, got {}", feeds.len(), inputs.len());
        let (given, mut results) =
            (Vec::from_iter(inputs.iter().map(Owned::get)), vec![null_mut(); fetches.len()]);
        // SAFETY: Each list has the length that is stated, and the results are new tensors.
        unsafe {
            let counts = [feeds.len(), fetches.len()].map(|count| count as c_int);
            Status::new(api)?.check(|s| {
                (api.TF_SessionRun)(
                    self.raw,
                    null_mut(),
                    feeds.as_ptr(),
                    given.as_ptr(),
                    counts[0],
                    fetches.as_ptr(),
                    results.as_mut_ptr(),
                    counts[1],
                    null(),
                    0,
                    null_mut(),
                    s,
                )
            })?;
            Vec::from_iter(results.into_iter().map(|raw| tensors::take(api, raw))).into_iter().collect()
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: The session is ours, and goes before its graph.
        _ = Status::new(self.api)
            .and_then(|status| status.check(|s| unsafe { (self.api.TF_DeleteSession)(self.raw, s) }));
    }
}
