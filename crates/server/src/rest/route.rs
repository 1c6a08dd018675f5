//! The paths under `/v1/`.

use formats::proto::serving::ModelSpec;
use formats::proto::serving::model_spec::VersionChoice;
use percent_encoding::percent_decode_str;
use tensor::{Result, ensure, error};

use crate::servable::Method;

#[derive(Clone, Copy)]
pub enum Action {
    Status,
    Metadata,
    Predict,
    Examples(Method),
}

impl Action {
    /// The name in the metrics.
    pub fn api(self) -> &'static str {
        match self {
            Self::Status | Self::Metadata => "",
            Self::Predict => "predict",
            Self::Examples(Method::Classify) => "classify",
            Self::Examples(Method::Regress) => "regress",
        }
    }
}

pub fn is_api(path: &str) -> bool {
    path.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("/v1/"))
}

pub fn parse(method: &hyper::Method, path: &str) -> Result<(ModelSpec, Action)> {
    let malformed = || error!(InvalidArgument, "Malformed request: {method} {path}");
    let (model, verb) = path.split_once(':').map_or((path, None), |(model, verb)| (model, Some(verb)));
    let mut words: Vec<_> = model.split('/').skip(2).collect();
    let is = |word: &str, fixed: &str| word.eq_ignore_ascii_case(fixed);
    let action = match (method.as_str(), verb) {
        ("POST", Some("predict")) => Action::Predict,
        ("POST", Some("classify")) => Action::Examples(Method::Classify),
        ("POST", Some("regress")) => Action::Examples(Method::Regress),
        ("GET", None) if words.len() > 1 && words.len() % 2 == 1 => match words.pop() {
            Some("metadata") => Action::Metadata,
            word if word.is_some_and(|word| is(word, "metadata")) => Action::Status,
            _ => return Err(malformed()),
        },
        ("GET", None) => Action::Status,
        _ => return Err(malformed()),
    };
    if words.contains(&"") || !words.first().is_some_and(|word| is(word, "models")) {
        return Err(malformed());
    }
    ensure!(words.len() > 1 || verb.is_some(), "Missing model name in request.");
    let decoded = |word: &str| percent_decode_str(word).decode_utf8_lossy().into_owned();
    let version_choice = match words[1..] {
        [_] => None,
        [_, kind, label] if is(kind, "labels") => Some(VersionChoice::VersionLabel(decoded(label))),
        [_, kind, digits] if is(kind, "versions") && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            let version = digits
                .parse()
                .map_err(|_| error!(InvalidArgument, "Failed to convert version: {digits} to numeric."));
            Some(VersionChoice::Version(version?))
        }
        _ => return Err(malformed()),
    };
    Ok((ModelSpec { name: decoded(words[1]), version_choice, signature_name: String::new() }, action))
}
