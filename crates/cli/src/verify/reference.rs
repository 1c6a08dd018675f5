//! The runtime that a user has now.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use ferroflow::{Code, Error, Function, Model, Options, Result, TensorFlowSession};
use tensor::{ensure, error};

use super::Args;
use super::departure::Departure;
use super::serving::Server;
use crate::model::has_signatures;
use crate::requests::{Named, Request};

pub enum Reference<'a> {
    TensorFlow { args: &'a Args, model: Model, session: TensorFlowSession },
    Server(Server),
    Recorded,
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::TensorFlow { .. } => "TensorFlow",
            Self::Server(server) => &server.address,
            Self::Recorded => "the recorded answers",
        })
    }
}

/// The request's function in another model, and its inputs in that one's order.
fn twin(model: &Model, request: &Request) -> Result<(Function, Vec<ferroflow::Tensor>)> {
    let names = |specs: &[ferroflow::TensorSpec]| Vec::from_iter(specs.iter().map(|spec| spec.name.clone()));
    let [inputs, outputs] = [request.function.inputs(), request.function.outputs()].map(names);
    let is_whole = has_signatures(model)
        && model.signature(request.signature).is_ok_and(|own| own.select(&outputs).is_ok());
    let function =
        if is_whole { model.signature(request.signature)? } else { model.function(&inputs, &outputs)? };
    request.inputs_for(&function).map(|inputs| (function, inputs))
}

impl<'a> Reference<'a> {
    pub fn new(args: &'a Args, requests: &[Request]) -> Result<Self> {
        let is_recorded = requests.iter().all(|request| request.answer.is_some());
        match args.against.as_deref().unwrap_or(if is_recorded && args.reference.is_none() {
            "recorded"
        } else {
            "tensorflow"
        }) {
            "recorded" => {
                ensure!(
                    is_recorded,
                    "a request has no recorded answer: give logs that hold responses, or --responses"
                );
                Ok(Self::Recorded)
            }
            "tensorflow" => {
                let (model, options) = Self::load(args, false)?;
                let session = model.open_in_tensorflow(&options.fallback.unwrap_or_default());
                let advice = "to compare without it, give --against HOST:PORT, or logs with answers; to give it another model, --reference";
                Ok(Self::TensorFlow {
                    args,
                    model,
                    session: session.map_err(|error| {
                        Error::new(error.code(), format!("{} ({advice})", error.message()))
                    })?,
                })
            }
            address => Server::connect(address, &args.model_name).map(Self::Server),
        }
    }

    fn load(args: &Args, delegates_all: bool) -> Result<(Model, Options)> {
        let mut options = args.source.options(Options::default())?;
        options.device = None;
        if delegates_all {
            options.fallback.get_or_insert_default().ops = vec!["all".into()];
        }
        Ok((Model::load_with(args.reference.as_ref().unwrap_or(&args.source.path), &options)?, options))
    }

    pub fn is_timed(&self) -> bool {
        !matches!(self, Self::Recorded)
    }

    /// Whether the error is about a request, and not about reaching the runtime or the model.
    pub fn has_refused(&self, error: &Error) -> bool {
        !matches!(error.code(), Code::Unavailable | Code::NotFound | Code::DeadlineExceeded)
    }

    pub fn answer(&self, request: &Request) -> Result<Named> {
        match self {
            Self::TensorFlow { model, session, .. } => {
                let (function, inputs) = twin(model, request)?;
                Ok(function
                    .outputs()
                    .iter()
                    .map(|spec| spec.name.clone())
                    .zip(session.call(&function, &inputs)?)
                    .collect())
            }
            Self::Server(server) => server.predict(request),
            Self::Recorded => {
                request.answer.clone().ok_or_else(|| error!(NotFound, "there is no recorded answer"))
            }
        }
    }

    /// A session shows nothing of the nodes in functions, so each runs by itself in TensorFlow's kernel, beside ours.
    pub fn locate(&self, request: &Request, tolerance: f64) -> Result<Option<String>> {
        let Self::TensorFlow { args, .. } = self else { return Ok(None) };
        let (function, inputs) = twin(&Self::load(args, true)?.0, request)?;
        let mut theirs = HashMap::<_, VecDeque<_>>::new();
        function
            .trace(&inputs)?
            .into_iter()
            .for_each(|(node, value)| theirs.entry(node).or_default().push_back(value));
        for (node, ours) in request.function.trace(&request.inputs)? {
            let Some(expected) = theirs.get_mut(&node).and_then(VecDeque::pop_front) else { continue };
            let Departure { error, detail } = Departure::of(Some(&ours), Some(&expected))?;
            if error > tolerance {
                return Ok(Some(format!("{node}: {detail}")));
            }
        }
        Ok(Some("no single node; the difference comes of fusing nodes, here or in TensorFlow".into()))
    }
}
