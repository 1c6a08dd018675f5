//! The interpreter. It runs one stream on the calling thread, until that ends or has to wait.

mod futures;
mod rows;

use std::sync::Arc;

use kernels::Threads;
use tensor::{DType, Error, Result, Tensor, bail, dispatch, ensure};

use crate::executable::Context;
use crate::future::Cell;
use crate::scheduler::Crew;
use crate::{
    Action, Callee, Executable, Frame, Function, Instruction, Interrupt, Kernel, Label, Program, Recorder,
    poison, poison_of,
};

/// How deep calls may nest at run time. Only recursion gets anywhere near.
pub const MAX_CALL_DEPTH: usize = 100_000;

/// A thread of control, with all that it needs to go on after a wait.
#[derive(Default)]
pub(crate) struct Stream {
    /// Those of each function on the stack, one after the other.
    registers: Vec<Tensor>,
    place: Place,
    callers: Vec<Place>,
    /// The first trip of the map at `place` that has not been started, once any has.
    next_trip: Option<i32>,
    /// Becomes ready when the stream has returned.
    pub handle: Option<Arc<Cell>>,
    /// Whether its results are the request's.
    pub is_root: bool,
    /// Whether it runs only one stretch, on a slice of a batch.
    is_slice: bool,
}

#[derive(Clone, Copy, Default)]
struct Place {
    function: Callee,
    instruction: Label,
    first_register: usize,
}

pub(crate) enum Stop {
    Returned(Vec<Tensor>),
    Waits(Arc<Cell>),
    Failed(Failure),
}

pub(crate) struct Failure {
    pub error: Error,
    /// Of the failures of a request's streams, that with the lowest key would have come first without them.
    pub op_key: u32,
}

/// What makes the machine leave a function.
enum Exit {
    Call(Callee, Vec<Tensor>),
    Return(Vec<Tensor>),
    Wait(Arc<Cell>),
    Interrupt(Error),
}

impl Context {
    /// The first stream of a request, or of a slice.
    pub fn start(
        &mut self,
        program: &Program<Kernel>,
        function: Callee,
        arguments: impl IntoIterator<Item = Tensor>,
    ) -> Stream {
        let mut stream =
            Stream { registers: std::mem::take(&mut self.registers), is_root: true, ..Stream::default() };
        stream.enter(program, function, 0, arguments);
        stream
    }

    pub fn retire(&mut self, mut stream: Stream) {
        stream.registers.iter_mut().for_each(|register| self.recycler.get_mut().clear(register));
        // Recursion may have made the registers many.
        if stream.is_root && stream.callers.capacity() == 0 {
            self.registers = stream.registers;
        }
    }
}

impl Stream {
    fn enter(
        &mut self,
        program: &Program<Kernel>,
        function: Callee,
        first_register: usize,
        arguments: impl IntoIterator<Item = Tensor>,
    ) {
        let end = first_register + program.functions[function as usize].register_count;
        if self.registers.len() < end {
            self.registers.resize_with(end, Tensor::default);
        }
        self.registers[first_register..]
            .iter_mut()
            .zip(arguments)
            .for_each(|(register, value)| *register = value);
        self.place = Place { function, instruction: 0, first_register };
    }
}

pub(crate) struct Machine<'a> {
    pub executable: &'a Executable,
    pub context: &'a mut Context,
    pub threads: Threads,
    pub interrupt: Interrupt<'a>,
    pub recorder: Option<&'a Recorder>,
    /// `None` in a program of one stream.
    pub crew: Option<Crew<'a>>,
}

impl<'a> Machine<'a> {
    pub fn run(&mut self, stream: &mut Stream) -> Stop {
        loop {
            let outcome = match self.run_function(stream) {
                Ok(Exit::Call(callee, arguments)) => self.call(stream, callee, arguments),
                Ok(Exit::Return(results)) => match stream.callers.pop() {
                    Some(caller) => {
                        self.resume(stream, caller, results);
                        continue;
                    }
                    None => return Stop::Returned(results),
                },
                Ok(Exit::Wait(cell)) => return Stop::Waits(cell),
                Ok(Exit::Interrupt(error)) => return Stop::Failed(self.failure(stream.place, error)),
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                let failure = self.failure(stream.place, error);
                if !self.catch(stream, &failure.error) {
                    return Stop::Failed(failure);
                }
            }
        }
    }

    /// Leaves `stream.place` at the instruction that ends the run.
    fn run_function(&mut self, stream: &mut Stream) -> Result<Exit> {
        let (program, Stream { registers, place, next_trip, is_slice, .. }) =
            (&self.executable.program, stream);
        let Function { instructions, sources, .. } = &program.functions[place.function as usize];
        let mut frame = Frame {
            registers: &mut registers[place.first_register..],
            constants: &program.constants,
            operands: &[],
            results: &[],
            recycler: &self.context.recycler,
            threads: self.threads,
        };
        loop {
            let (here, mut next) = (place.instruction, place.instruction + 1);
            let instruction = &instructions[here as usize];
            (frame.operands, frame.results) = (&instruction.operands, &instruction.results);
            match &instruction.action {
                Action::Kernel(kernel) => {
                    if let Some(crew) = self.crew {
                        frame.threads = crew.threads_for_kernel();
                    }
                    match self.recorder {
                        None => kernel.run(&mut frame)?,
                        Some(recorder) => recorder.run(kernel, &mut frame, &sources[here as usize])?,
                    }
                }
                &Action::Move(label) => {
                    if label <= here
                        && let Err(error) = (self.interrupt)()
                    {
                        return Ok(Exit::Interrupt(error));
                    }
                    (0..frame.input_count()).for_each(|index| frame.forward(index));
                    next = label;
                }
                &Action::Unless(label) => next = if is_true(frame.input(0))? { next } else { label },
                Action::Switch(labels) => next = labels[case_index(frame.input(0))?.min(labels.len() - 1)],
                &Action::Try(label) => {
                    let mut guards = (0..frame.input_count()).map(|index| frame.input(index));
                    if let Some(poison) = guards.find(|guard| poison_of(guard).is_some()).cloned() {
                        (0..frame.results.len()).for_each(|index| frame.set(index, poison.clone()));
                        next = label;
                    }
                }
                Action::Rows(slicing) => {
                    if let Some(crew) = self.crew {
                        frame.threads = crew.threads_for_kernel();
                    }
                    if let Some(count) = rows::slice_count(slicing, &frame) {
                        let Self { executable, recorder, .. } = *self;
                        if (rows::Slices { executable, recorder, slicing, place: *place, count })
                            .run(&mut frame, self.context.inner.borrow_mut().get_or_insert_default())?
                        {
                            next = slicing.end;
                        }
                    }
                }
                Action::EndRows if *is_slice => return Ok(Exit::Return(frame.take_all())),
                Action::EndRows => {}
                &Action::Call(callee) => {
                    return Ok(match (self.interrupt)() {
                        Ok(()) => Exit::Call(callee, frame.take_all()),
                        Err(error) => Exit::Interrupt(error),
                    });
                }
                Action::Return => return Ok(Exit::Return(frame.take_all())),
                action => {
                    let Some(crew) = self.crew else { bail!("there is no stream to keep a promise") };
                    if matches!(action, Action::Map(_))
                        && let Err(error) = (self.interrupt)()
                    {
                        return Ok(Exit::Interrupt(error));
                    }
                    let mut streams = futures::Streams { program, crew, next_trip };
                    if let Some(cell) = streams.step(action, &mut frame)? {
                        return Ok(Exit::Wait(cell));
                    }
                }
            }
            frame.clear(&instruction.released);
            place.instruction = next;
        }
    }

    fn instruction(&self, place: Place) -> &'a Instruction<Kernel> {
        &self.executable.program.functions[place.function as usize].instructions[place.instruction as usize]
    }

    fn call(&self, stream: &mut Stream, callee: Callee, arguments: Vec<Tensor>) -> Result<()> {
        let caller = stream.place;
        ensure!(
            stream.callers.len() < MAX_CALL_DEPTH,
            ResourceExhausted,
            "calls nest deeper than the limit of {MAX_CALL_DEPTH}"
        );
        stream.callers.push(caller);
        let used = self.executable.program.functions[caller.function as usize].register_count;
        stream.enter(&self.executable.program, callee, caller.first_register + used, arguments);
        Ok(())
    }

    /// Goes on after the call at `caller`.
    fn resume(&mut self, stream: &mut Stream, caller: Place, results: Vec<Tensor>) {
        let (call, recycler) = (self.instruction(caller), self.context.recycler.get_mut());
        let (outer, inner) = stream.registers.split_at_mut(stream.place.first_register);
        let used = self.executable.program.functions[stream.place.function as usize].register_count;
        inner[..used].iter_mut().for_each(|register| recycler.clear(register));
        let registers = &mut outer[caller.first_register..];
        call.results
            .iter()
            .zip(results)
            .for_each(|(&register, result)| registers[register as usize] = result);
        call.released.iter().for_each(|&register| recycler.clear(&mut registers[register as usize]));
        stream.place = Place { instruction: caller.instruction + 1, ..caller };
    }

    #[cold]
    fn failure(&self, place: Place, error: Error) -> Failure {
        let source =
            &self.executable.program.functions[place.function as usize].sources[place.instruction as usize];
        Failure { error: error.at(&source.location), op_key: source.op_key }
    }

    /// Unwinds to the innermost guard around the failed instruction, if there is one.
    #[cold]
    fn catch(&self, stream: &mut Stream, error: &Error) -> bool {
        stream.next_trip = None;
        loop {
            let place = stream.place;
            let before = (0..place.instruction)
                .rev()
                .map(|instruction| self.instruction(Place { instruction, ..place }));
            for guard in before {
                if let Action::Try(end) = guard.action
                    && end > place.instruction
                {
                    for &register in &guard.results {
                        stream.registers[place.first_register + register as usize] = poison(error.clone());
                    }
                    stream.place.instruction = end;
                    return true;
                }
            }
            let Some(caller) = stream.callers.pop() else { return false };
            stream.place = caller;
        }
    }
}

/// As TensorFlow reads a condition: a scalar is true unless it is zero or an empty string, and any other
/// tensor is true if it has elements.
#[inline]
pub fn is_true(condition: &Tensor) -> Result<bool> {
    match (condition.dtype(), condition.word()) {
        (DType::Bool, Some(word)) => Ok(word as u8 != 0),
        _ if condition.rank() > 0 => Ok(!condition.is_empty()),
        (DType::String, _) => Ok(condition.strings()?.any(|string| !string.is_empty())),
        (dtype, _) => dispatch!(dtype, elements,
            T => Ok(condition.values::<T>()?[0] != T::default()),
            _ => bail!("a condition cannot be a {dtype}")),
    }
}

fn scalar_i32(tensor: &Tensor, role: &str) -> Result<i32> {
    ensure!(tensor.rank() == 0, "the {role} must be a scalar, got shape {:?}", tensor.shape());
    Ok(tensor.values::<i32>()?[0])
}

/// A negative index is as far out of range as any.
fn case_index(index: &Tensor) -> Result<usize> {
    Ok(scalar_i32(index, "branch index")?.try_into().unwrap_or(usize::MAX))
}
