//! Prints every `RuntimeError` with its code and text, and the name of every event type.

use af_agent_runtime::RuntimeError::{self, *};
use serde_json::json;

/// The match has no wildcard, so a variant added upstream stops the build.
macro_rules! every_error {
    ($($variant:ident $fields:tt),* ; $($unit:ident),*) => {{
        let name = |error: &RuntimeError| match error {
            $($variant { .. } => stringify!($variant),)*
            $($unit => stringify!($unit),)*
        };
        [$($variant $fields,)* $($unit,)*].map(|error| (name(&error), error))
    }};
}

pub fn print() {
    let detail = || "detail".to_owned();
    let errors = every_error!(
        InvalidInput(detail()), Invariant(detail()), Model(detail()), Hook(detail()), Context(detail()),
        ExtensionDeadline(detail()), Event(detail()), FinishReason("odd".into()),
        InvalidToolArguments("calc".into(), detail()), ToolDenied("calc".into(), detail()),
        ContextOverflow { prompt_tokens: 0, completion_tokens: 0 };
        SessionBusy, Cancelled, Steered, EmptyModelResponse, CompactionConflict
    );
    for (variant, error) in errors {
        println!("{}", json!({"variant": variant, "code": error.code(), "text": error.to_string()}));
    }
    // The crate has no list of its event types, but serde names them all when it meets another.
    let complaint =
        serde_json::from_value::<af_agent_session::Event>(json!({"type": "?"})).unwrap_err().to_string();
    for name in complaint.split('`').skip(3).step_by(2) {
        println!("{}", json!({"event": name}));
    }
}
