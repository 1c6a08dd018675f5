//! A model's eager context, which holds its resources, and the ops that are prepared in it.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use formats::proto::NodeDef;
use prost::Message;
use tensor::{Result, ensure};

use super::api::{Api, Owned, Status, c_string};
use super::{Handle, Library};

const DEVICE: &CStr = c"/job:localhost/replica:0/task:0/device:CPU:0";

#[derive(Message)]
struct ConfigProto {
    #[prost(map = "string, int32", tag = 1)]
    device_count: HashMap<String, i32>,
    #[prost(int32, tag = 2)]
    intra_op_parallelism_threads: i32,
}

pub struct Context {
    pub(super) api: &'static Api,
    raw: Owned,
    /// FunctionDefs, which are added once an op names one.
    functions: Vec<Bytes>,
    added: OnceLock<Result<()>>,
}

impl Context {
    pub fn new(Library(api): Library, threads: usize, functions: Vec<Bytes>) -> Result<Arc<Self>> {
        let device_count = [("GPU".into(), 0)].into();
        let config =
            ConfigProto { device_count, intra_op_parallelism_threads: threads as i32 }.encode_to_vec();
        let status = Status::new(api)?;
        // SAFETY: Each object is new, and the options and the config outlive the calls that read them.
        let raw = unsafe {
            let options = Owned::new((api.TFE_NewContextOptions)(), api.TFE_DeleteContextOptions)?;
            status.check(|s| {
                (api.TFE_ContextOptionsSetConfig)(options.get(), config.as_ptr(), config.len(), s)
            })?;
            Owned::new(status.check(|s| (api.TFE_NewContext)(options.get(), s))?, api.TFE_DeleteContext)?
        };
        Ok(Arc::new(Self { api, raw, functions, added: OnceLock::new() }))
    }

    /// `node` must have all its attributes, those that follow from its operands too.
    pub fn prepare(self: &Arc<Self>, node: &NodeDef, results: usize) -> Result<Op> {
        let (api, status, name) = (self.api, Status::new(self.api)?, c_string(&*node.op)?);
        let prototype = self.new_op(&name, &status)?;
        for attribute in &node.attr {
            if !attribute.functions()?.is_empty() {
                self.added.get_or_init(|| self.add_functions(&status)).clone()?;
            }
            let (key, value) = (c_string(&*attribute.key)?, &attribute.value);
            // SAFETY: The op is alive, and the call copies the key and the value.
            status.check(|s| unsafe {
                (api.TFE_OpSetAttrValueProto)(prototype.get(), key.as_ptr(), value.as_ptr(), value.len(), s)
            })?;
        }
        Ok(Op { prototype, idle: Mutex::default(), name, results, context: self.clone() })
    }

    fn new_op(&self, name: &CStr, status: &Status) -> Result<Owned> {
        // SAFETY: The op is new, and `Op` drops it before the context.
        unsafe {
            Owned::new(
                status.check(|s| (self.api.TFE_NewOp)(self.raw.get(), name.as_ptr(), s))?,
                self.api.TFE_DeleteOp,
            )
        }
    }

    fn add_functions(&self, status: &Status) -> Result<()> {
        let add = self.api.TFE_ContextAddFunctionDef;
        // SAFETY: The context is alive, and the call parses the bytes before it returns.
        self.functions
            .iter()
            .try_for_each(|def| status.check(|s| unsafe { add(self.raw.get(), def.as_ptr(), def.len(), s) }))
    }
}

/// An op with its attributes, which many threads may run at once.
pub struct Op {
    /// Holds the attributes, and is only read.
    prototype: Owned,
    /// A `TFE_Op` serves one call at a time.
    idle: Mutex<Vec<(Owned, Status)>>,
    name: CString,
    results: usize,
    /// Comes last, so that it is dropped last.
    context: Arc<Context>,
}

impl Op {
    pub fn run<'a>(&self, operands: impl Iterator<Item = Result<&'a Handle>>) -> Result<Vec<Handle>> {
        let (api, idle) = (self.context.api, || self.idle.lock().unwrap_or_else(PoisonError::into_inner));
        let spare = idle().pop();
        let (op, status) = match spare {
            Some(spare) => spare,
            None => {
                Status::new(api).and_then(|status| Ok((self.context.new_op(&self.name, &status)?, status)))?
            }
        };
        let (mut results, mut count) = (vec![null_mut(); self.results], self.results as c_int);
        // SAFETY: This thread alone has the op. The operands are alive, and there is room for `count` results.
        let results = unsafe {
            status.check(|s| (api.TFE_OpReset)(op.get(), self.name.as_ptr(), DEVICE.as_ptr(), s))?;
            (api.TFE_OpAddAttrs)(op.get(), (api.TFE_OpGetAttrs)(self.prototype.get()));
            for operand in operands {
                let operand = operand?.raw();
                status.check(|s| (api.TFE_OpAddInput)(op.get(), operand, s))?;
            }
            status.check(|s| (api.TFE_Execute)(op.get(), results.as_mut_ptr(), &mut count, s))?;
            results.truncate(count as usize);
            Vec::from_iter(results.into_iter().map(|raw| Handle::adopt(&self.context, raw, &status)))
        };
        ensure!(results.len() == self.results, "TensorFlow gave {count} results, not {}", self.results);
        let results = results.into_iter().collect::<Result<_>>()?;
        idle().push((op, status));
        Ok(results)
    }
}
