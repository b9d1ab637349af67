//! The tool calls of the running step. Ovo hands over their results only when all have ended, so each is
//! followed through the gate and the tool, and reported when it ends.

use std::sync::Arc;

use ovo::tools::error::codes;
use ovo::{CapabilityMode, OvoError, ToolCall, ToolRegistry, ToolResult};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::Reporter;
use crate::reporter::Pulse;

#[derive(PartialEq)]
enum Stage {
    Planned,
    AtGate,
    Allowed,
    Running,
    /// The tool's result, until Ovo says that the call has ended.
    Returned(ToolResult),
    Reported,
}

struct Call {
    key: String,
    asked: ToolCall,
    stage: Stage,
    in_conversation: bool,
    pulse: Pulse,
}

pub struct Calls {
    calls: Vec<Call>,
    tools: Arc<ToolRegistry>,
    mode: CapabilityMode,
    reporter: Reporter,
    cancel: CancellationToken,
}

impl Calls {
    pub fn new(
        tools: Arc<ToolRegistry>,
        mode: CapabilityMode,
        reporter: Reporter,
        cancel: CancellationToken,
    ) -> Self {
        Self { calls: Vec::new(), tools, mode, reporter, cancel }
    }

    /// Models repeat their call ids from step to step, and some within one. `step` sets this one apart.
    pub fn plan(&mut self, step: &str, planned: &[ToolCall]) {
        self.calls.clear();
        for (place, asked) in planned.iter().enumerate() {
            let repeated = self.calls.iter().any(|call| call.asked.id == asked.id);
            let key =
                format!("{step}.{}{}", asked.id, if repeated { format!("#{place}") } else { String::new() });
            self.reporter.emit(json!({
                "type": "call_started",
                "call": key,
                "tool": asked.name,
                "summary": main_argument(&asked.arguments).map(|(_, text)| text),
                "arguments": asked.arguments.to_string(),
            }));
            let (asked, pulse) = (asked.clone(), Pulse::default());
            self.calls.push(Call { key, asked, stage: Stage::Planned, in_conversation: false, pulse });
        }
    }

    /// Returns the key of the call that has reached the gate.
    pub fn on_gate(&mut self, tool: &str, arguments: &Value) -> Option<String> {
        self.advance(tool, arguments, &Stage::Planned, Stage::AtGate)
    }

    pub fn on_allowed(&mut self, key: &str) {
        self.set_stage(key, Stage::Allowed);
    }

    /// Returns the key of the call that starts.
    pub fn on_start(&mut self, tool: &str, arguments: &Value) -> Option<String> {
        let key = self
            .advance(tool, arguments, &Stage::Allowed, Stage::Running)
            .or_else(|| self.advance(tool, arguments, &Stage::Planned, Stage::Running))?;
        self.on_progress(&key);
        Some(key)
    }

    pub fn on_progress(&mut self, key: &str) {
        if self.calls.iter_mut().any(|call| call.key == key && call.pulse.is_due()) {
            self.reporter.emit(json!({"type": "progress", "call": key}));
        }
    }

    pub fn on_returned(&mut self, key: &str, result: &Result<ToolResult, OvoError>) {
        self.set_stage(key, Stage::Returned(result.as_ref().map_or_else(as_result, Clone::clone)));
    }

    /// Ovo's event. If the tool has not returned, Ovo stopped waiting for it.
    pub fn on_end(&mut self, id: &str) {
        let with_id = || self.calls.iter().filter(|call| call.asked.id.as_str() == id);
        let returned = with_id().find_map(|call| match &call.stage {
            Stage::Returned(result) => Some((call.key.clone(), result.clone())),
            _ => None,
        });
        let timed_out = || {
            let call = with_id().find(|call| call.stage == Stage::Running)?;
            let error = codes::timeout(format!("tool '{}' timed out", call.asked.name));
            Some((call.key.clone(), as_result(&error)))
        };
        if let Some((key, result)) = returned.or_else(timed_out) {
            self.report(&key, &result);
        }
    }

    pub fn on_refused(&mut self, key: &str, error: &OvoError) {
        self.report(key, &as_result(error));
    }

    /// A result joins the conversation. It is news only of a call that never ran.
    pub fn on_result(&mut self, id: &str, text: &str) {
        let awaits = |call: &&mut Call| call.asked.id.as_str() == id && !call.in_conversation;
        let Some(call) = self.calls.iter_mut().find(awaits) else { return };
        call.in_conversation = true;
        if call.stage != Stage::Reported {
            let key = call.key.clone();
            self.report(&key, &ToolResult::error(text));
        }
    }

    /// Neither the gate nor the tool is told the call's id, but Ovo takes equal calls in their order.
    fn advance(&mut self, tool: &str, arguments: &Value, from: &Stage, to: Stage) -> Option<String> {
        let is_it = |call: &Call| {
            call.stage == *from && call.asked.name == tool && call.asked.arguments == *arguments
        };
        let place = self.calls.iter().position(is_it)?;
        self.report_passed_over(place);
        let call = self.calls.get_mut(place)?;
        call.stage = to;
        Some(call.key.clone())
    }

    /// Ovo passes over an unknown or forbidden tool with no event. Left open, its call would look hung.
    fn report_passed_over(&mut self, place: usize) {
        let earlier = self.calls.iter().take(place).filter(|call| call.stage == Stage::Planned);
        let refused: Vec<_> =
            earlier.filter_map(|call| Some((call.key.clone(), self.refusal(&call.asked.name)?))).collect();
        for (key, error) in refused {
            self.on_refused(&key, &error);
        }
    }

    fn refusal(&self, name: &str) -> Option<OvoError> {
        match self.tools.require(name) {
            Ok(tool) if self.tools.allows(&*tool, self.mode) => None,
            Ok(_) => Some(codes::denied(format!("tool '{name}' denied by capability mode {:?}", self.mode))),
            Err(error) => Some(error),
        }
    }

    fn set_stage(&mut self, key: &str, stage: Stage) {
        if let Some(call) = self.calls.iter_mut().find(|call| call.key == key) {
            call.stage = stage;
        }
    }

    fn report(&mut self, key: &str, result: &ToolResult) {
        self.set_stage(key, Stage::Reported);
        let coded = result.content.strip_prefix("error: ").and_then(|rest| rest.split_once(": "));
        let coded = coded.filter(|(code, _)| result.is_error && is_code(code));
        let (code, output) = coded.map_or((None, &*result.content), |(code, message)| (Some(code), message));
        let outcome = match code {
            _ if !result.is_error => "ok",
            Some("tool.denied" | "tool.approval_denied") => "denied",
            _ if code == Some("tool.cancelled") || self.cancel.is_cancelled() => "cancelled",
            _ => "failed",
        };
        self.reporter.emit(
            json!({"type": "call_ended", "call": key, "outcome": outcome, "code": code, "output": output}),
        );
    }
}

/// An error as Ovo words it for the model.
fn as_result(error: &OvoError) -> ToolResult {
    ToolResult::error(format!("error: {error}"))
}

fn is_code(text: &str) -> bool {
    text == "internal"
        || (text.contains('.') && text.bytes().all(|c| c.is_ascii_lowercase() || b"._".contains(&c)))
}

/// The name and text of the argument that says most about a call.
pub fn main_argument(arguments: &Value) -> Option<(&'static str, &str)> {
    ["command", "path", "pattern", "prompt"]
        .into_iter()
        .find_map(|name| Some((name, arguments.get(name)?.as_str()?)))
}
