//! Sub-agents. Their conversations are out of reach, so only Ovo's events tell of them.

use std::collections::HashMap;

use ovo::{TurnEvent, TurnEventKind};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::Reporter;
use crate::reporter::Pulse;

#[derive(Default)]
struct Child {
    step: u32,
    started: bool,
    /// Calls that were planned, and whose outcome is not reported yet, with their tools.
    calls: HashMap<String, String>,
    pulse: Pulse,
}

pub struct Children {
    /// The top-level call that started last. A spawn names no parent, but follows its call's start.
    pub caller: String,
    callers_by_depth: HashMap<u32, (String, String)>,
    running: HashMap<String, Child>,
    reporter: Reporter,
    session: String,
    cancel: CancellationToken,
}

impl Children {
    pub fn new(reporter: Reporter, session: String, cancel: CancellationToken) -> Self {
        Self {
            caller: String::new(),
            callers_by_depth: HashMap::new(),
            running: HashMap::new(),
            reporter,
            session,
            cancel,
        }
    }

    pub fn on_event(&mut self, event: &TurnEvent) {
        match (&event.kind, &event.agent_id) {
            (TurnEventKind::SpawnStarted { child_agent_id, label, depth }, _) => {
                let nested = depth.checked_sub(1).and_then(|depth| self.callers_by_depth.get(&depth));
                let (parent, call) =
                    nested.map_or((&self.session, &self.caller), |(parent, call)| (parent, call));
                self.reporter.emit(json!({
                    "type": "session",
                    "session": child_agent_id,
                    "title": label,
                    "parent": parent,
                    "parent_call": call,
                    "agent": {"actions": []},
                    "blind": ["prompts", "tool arguments", "tokens", "retries", "approvals"],
                }));
                self.running.insert(child_agent_id.clone(), Child::default());
            }
            (TurnEventKind::SpawnFinished { child_agent_id, success, cancelled, .. }, _) => {
                let outcome = if *cancelled {
                    "cancelled"
                } else if *success {
                    "completed"
                } else {
                    "failed"
                };
                self.end(child_agent_id, outcome);
            }
            (_, Some(agent)) => self.on_child_event(agent.as_str(), event),
            (_, None) => {}
        }
    }

    fn on_child_event(&mut self, agent: &str, event: &TurnEvent) {
        let Some(child) = self.running.get_mut(agent) else { return };
        let emit = |event| emit_for(&self.reporter, agent, event);
        let key = |step: u32, id: &str| format!("{step}.{id}");
        match &event.kind {
            TurnEventKind::TurnStarted => {
                child.started = true;
                emit(json!({"type": "turn_started"}));
            }
            TurnEventKind::StepStarted { step } => {
                child.step = *step;
                for (call, tool) in child.calls.drain() {
                    let output = format!("{tool} never ran: it is unknown, forbidden or was not approved");
                    emit(json!({"type": "call_ended", "call": call, "outcome": "denied", "output": output}));
                }
                emit(json!({"type": "progress"}));
            }
            TurnEventKind::ToolCallPlanned { id, name } => {
                child.calls.insert(key(child.step, id), name.clone());
                emit(json!({"type": "call_started", "call": key(child.step, id), "tool": name}));
            }
            TurnEventKind::ToolExecutionStart { id, .. } => {
                self.callers_by_depth.insert(event.depth.unwrap_or(0), (agent.into(), key(child.step, id)));
            }
            // After a cancel, the end of the turn closes the call as cancelled.
            TurnEventKind::ToolExecutionEnd { is_error: true, .. } if self.cancel.is_cancelled() => {}
            TurnEventKind::ToolExecutionEnd { id, is_error, .. } => {
                child.calls.remove(&key(child.step, id));
                let outcome = if *is_error { "failed" } else { "ok" };
                emit(json!({"type": "call_ended", "call": key(child.step, id), "outcome": outcome}));
            }
            TurnEventKind::TurnAborted { reason } => {
                let short = ["deadline", "max_steps", "stationarity"].contains(&reason.as_str());
                let code = if short { format!("runtime.{reason}") } else { reason.clone() };
                let message = format!("The turn was aborted: {reason}");
                emit(json!({"type": "error", "code": code, "message": message, "fatal": true}));
            }
            _ if child.pulse.is_due() => emit(json!({"type": "progress"})),
            _ => {}
        }
    }

    fn end(&mut self, agent: &str, outcome: &str) {
        let Some(child) = self.running.remove(agent) else { return };
        let emit = |event| emit_for(&self.reporter, agent, event);
        if outcome == "failed" && !child.started {
            emit(
                json!({"type": "error", "code": "host.spawn", "message": "The child could not be started", "fatal": true}),
            );
        }
        emit(json!({"type": "turn_ended", "outcome": outcome}));
        emit(json!({"type": "session_ended"}));
    }

    /// A child's future is dropped, with no event, when its call times out or the turn is dropped.
    pub fn end_all(&mut self) {
        for agent in self.running.keys().cloned().collect::<Vec<_>>() {
            self.end(&agent, "cancelled");
        }
    }
}

fn emit_for(reporter: &Reporter, agent: &str, mut event: Value) {
    if let Some(fields) = event.as_object_mut() {
        fields.insert("session".into(), agent.into());
    }
    reporter.emit(event);
}
