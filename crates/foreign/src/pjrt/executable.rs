use std::ptr::null_mut;

use tensor::Result;

use super::api::*;
use super::{Buffer, Client};

/// A `CompileOptionsProto` whose build options have one replica and one partition, on device 0.
const OPTIONS: &[u8] = &[3 << 3 | 2, 4, 4 << 3, 1, 5 << 3, 1];

pub struct Executable {
    client: &'static Client,
    raw: Raw,
    outputs: usize,
}

// SAFETY: PJRT's executables may be run from many threads at once.
unsafe impl Send for Executable {}
// SAFETY: As above.
unsafe impl Sync for Executable {}

impl Executable {
    /// `text` is a module of StableHLO with static shapes.
    pub fn compile(client: &'static Client, text: &str) -> Result<Self> {
        let program = Sized::new(Program { code: span(text.as_bytes()), format: span(b"mlir") });
        let arguments =
            Compile { client: client.raw, program: &program, options: span(OPTIONS), executable: null_mut() };
        // SAFETY: The program outlives the call.
        Self::own(client, unsafe { client.api.call(arguments)?.executable })
    }

    /// `bytes` have come whole from [`Self::serialize`], with the same plugin.
    pub fn load(client: &'static Client, bytes: &[u8]) -> Result<Self> {
        let arguments = DeserializeAndLoad { client: client.raw, bytes: span(bytes), executable: null_mut() };
        // SAFETY: The bytes outlive the call.
        Self::own(client, unsafe { client.api.call(arguments)?.executable })
    }

    fn own(client: &'static Client, raw: Raw) -> Result<Self> {
        let mut this = Self { client, raw, outputs: 0 };
        // SAFETY: The executable lives during the call.
        this.outputs = this
            .unloaded(|executable| unsafe { client.api.call(NumOutputs { executable, count: 0 }) })?
            .count;
        Ok(this)
    }

    fn unloaded<T>(&self, body: impl FnOnce(Raw) -> Result<T>) -> Result<T> {
        let api = self.client.api;
        // SAFETY: The unloaded form is new, and is destroyed after its only use.
        unsafe {
            let executable = api.call(GetExecutable { loaded: self.raw, executable: null_mut() })?.executable;
            let result = body(executable);
            api.call(ExecutableDestroy { executable }).and(result)
        }
    }

    pub fn serialize(&self) -> Result<Vec<u8>> {
        // SAFETY: The bytes are copied before their owner is deleted.
        self.unloaded(|executable| unsafe {
            let done = self.client.api.call(Serialize { executable, ..Default::default() })?;
            let bytes = done.bytes.to_vec();
            done.deleter.inspect(|delete| delete(done.owner));
            Ok(bytes)
        })
    }

    /// Returns before the results have been computed. The plugin checks the arguments' count and sizes.
    pub fn execute(&self, arguments: &[&Buffer]) -> Result<Vec<Buffer>> {
        let (inputs, mut outputs) =
            (Vec::from_iter(arguments.iter().map(|buffer| buffer.raw)), vec![null_mut(); self.outputs]);
        let (argument_list, output_list, mut options) =
            (inputs.as_ptr(), outputs.as_mut_ptr(), Sized::new(Padded([0; 12], [0; 16])));
        let arguments = Execute {
            executable: self.raw,
            options: &mut options,
            argument_lists: &argument_list,
            num_devices: 1,
            num_args: inputs.len(),
            output_lists: &output_list,
            ..Default::default()
        };
        // SAFETY: There is one list of each kind, with room for all outputs. Our programs donate no argument.
        unsafe { self.client.api.call(arguments)? };
        Ok(outputs.into_iter().map(|raw| Buffer::own(self.client, raw)).collect())
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: It is ours, and the plugin lets executions that have begun finish.
        _ = unsafe { self.client.api.call(LoadedDestroy { executable: self.raw }) };
    }
}
