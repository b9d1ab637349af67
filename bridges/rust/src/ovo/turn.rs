//! One turn, told from Ovo's events together with what passes through the conversation and the sampler.

use std::task::{Context, Poll};

use ovo::{
    Agent, ErrorCode, EventBus, Message, OvoError, Role, TurnEvent, TurnEventKind, TurnInput, TurnOptions,
    TurnOutcome, Usage,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::approvals::Approvals;
use super::calls::Calls;
use super::children::Children;
use crate::reporter::Pulse;
use crate::{Reporter, unique_id};

enum HostEvents {
    Bus(EventBus),
    Channel(UnboundedSender<TurnEvent>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Preparing,
    Sampling,
    Acting,
}

pub struct Turn {
    pub id: String,
    pub cancel: CancellationToken,
    pub phase: Phase,
    pub calls: Calls,
    pub approvals: Approvals,
    reporter: Reporter,
    events: UnboundedReceiver<TurnEvent>,
    host_events: Option<HostEvents>,
    depth: Option<u32>,
    step: u32,
    children: Children,
    pulse: Pulse,
    attempts: u32,
    /// The key and text of the latest error, which may turn out to be the one that ends the turn.
    last_error: Option<(String, String)>,
}

impl Turn {
    /// Reports the prompt, and routes the events and the cancellation in `options` through the turn.
    pub(super) fn begin(
        shared: &Shared,
        agent: &Agent,
        input: &TurnInput,
        options: &mut TurnOptions,
    ) -> Self {
        let (id, reporter) = (unique_id(), shared.reporter.clone());
        let text = match input {
            TurnInput::Text(text) => text.clone(),
            TurnInput::Message(message) => message.text(),
        };
        let cwd = options.cwd.as_ref().and_then(|cwd| cwd.to_str());
        reporter.emit(json!({"type": "session", "model": agent.model(), "cwd": cwd}));
        reporter.emit(json!({"type": "turn_started", "turn": id}));
        reporter.emit(json!({"type": "prompt", "text": text}));
        if let Some(limit) = options.context_window_tokens {
            reporter.emit(json!({"type": "usage", "context_limit": limit}));
        }
        let (sender, events) = unbounded_channel();
        let host_channel = options.event_tx.replace(sender).map(HostEvents::Channel);
        // A child token, since the host's may stand for more than this turn.
        options.cancel = options.cancel.child_token();
        Self {
            cancel: options.cancel.clone(),
            phase: Phase::Acting,
            events,
            host_events: options.events.take().map(HostEvents::Bus).or(host_channel),
            depth: options.spawn_depth,
            step: 0,
            calls: Calls::new(
                agent.tools().clone(),
                options.capability_mode,
                reporter.clone(),
                options.cancel.clone(),
            ),
            approvals: Approvals::new(reporter.clone(), cwd),
            children: Children::new(reporter.clone(), shared.session.clone(), options.cancel.clone()),
            pulse: Pulse::default(),
            attempts: 0,
            last_error: None,
            id,
            reporter,
        }
    }

    pub fn catch_up(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            self.on_event(event);
        }
    }

    /// Arranges to be woken by the next event.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        while let Poll::Ready(Some(event)) = self.events.poll_recv(context) {
            self.on_event(event);
        }
    }

    fn on_event(&mut self, event: TurnEvent) {
        match &event.kind {
            TurnEventKind::SpawnStarted { .. } | TurnEventKind::SpawnFinished { .. } => {
                self.children.on_event(&event)
            }
            _ if event.depth != self.depth => self.children.on_event(&event),
            TurnEventKind::StepStarted { step } => {
                (self.step, self.phase, self.attempts) = (*step, Phase::Preparing, 0);
                self.reporter.emit(json!({"type": "progress"}));
            }
            TurnEventKind::TextDelta { .. } | TurnEventKind::ReasoningDelta { .. } if self.pulse.is_due() => {
                self.reporter.emit(json!({"type": "progress"}));
            }
            TurnEventKind::ToolExecutionEnd { id, .. } => self.calls.on_end(id),
            TurnEventKind::StationarityNudge => {
                self.notice("Ovo told the model that it is repeating the same calls")
            }
            _ => {}
        }
        match &self.host_events {
            Some(HostEvents::Bus(bus)) => bus.emit(event.agent_id, event.depth, event.kind),
            Some(HostEvents::Channel(sender)) => drop(sender.send(event)),
            None => {}
        }
    }

    /// A message is about to join the conversation.
    pub fn on_message(&mut self, message: &Message) {
        let text = message.text();
        match message.role {
            Role::Assistant => {
                if !text.is_empty() {
                    self.reporter.emit(json!({"type": "reply", "text": text}));
                }
                self.calls.plan(&format!("{}.{}", self.id, self.step), &message.tool_calls);
            }
            Role::Tool => {
                self.calls.on_result(message.tool_call_id.as_ref().map_or("", |id| id.as_str()), &text)
            }
            _ => {}
        }
    }

    /// Returns the key of the call that starts.
    pub fn on_tool_start(&mut self, tool: &str, arguments: &Value) -> Option<String> {
        let call = self.calls.on_start(tool, arguments)?;
        self.children.caller.clone_from(&call);
        Some(call)
    }

    fn notice(&self, text: &str) {
        self.reporter.emit(json!({"type": "notice", "text": text}));
    }

    pub fn on_attempt_failed(&mut self, error: &OvoError) {
        // A sub-agent may share the sampler, and samples while this turn acts.
        if self.phase == Phase::Sampling
            && !self.cancel.is_cancelled()
            && error.code() != ErrorCode::LlmCancelled
        {
            self.attempts += 1;
            self.report_error(error, unique_id(), Some(self.attempts), false);
        }
    }

    pub fn on_error(&mut self, error: &OvoError) {
        self.report_error(error, unique_id(), None, false);
    }

    fn report_error(&mut self, error: &OvoError, key: String, attempt: Option<u32>, fatal: bool) {
        self.reporter.emit(error_event(error, &key, attempt, fatal));
        self.last_error = Some((key, error.to_string()));
    }

    pub fn end(mut self, result: &Result<TurnOutcome, OvoError>) {
        self.catch_up();
        let outcome = match result {
            _ if is_cancel(result) => "cancelled",
            Ok(_) => "completed",
            Err(error) => {
                let same = self.last_error.take().filter(|(_, text)| *text == error.to_string());
                self.report_error(error, same.map_or_else(unique_id, |(key, _)| key), None, true);
                "failed"
            }
        };
        self.children.end_all();
        self.reporter.emit(json!({"type": "turn_ended", "turn": self.id, "outcome": outcome}));
    }
}

pub fn is_cancel(result: &Result<TurnOutcome, OvoError>) -> bool {
    match result {
        Ok(outcome) => outcome.cancelled,
        Err(error) => ovo::TurnAbortReason::from_error(error) == ovo::TurnAbortReason::Cancelled,
    }
}

pub fn error_event(error: &OvoError, key: &str, attempt: Option<u32>, fatal: bool) -> Value {
    json!({
        "type": "error",
        "key": key,
        "code": error.code().as_str(),
        "native_code": error.code().as_str(),
        "message": error.message(),
        "retry": error.retry_class(),
        "http_status": error.http_status(),
        "attempt": attempt,
        "fatal": fatal,
    })
}

pub fn usage_event(usage: &Usage) -> Option<Value> {
    let (input, output) = (u64::from(usage.input_tokens), u64::from(usage.output_tokens));
    (input + output > 0).then(|| {
        json!({"type": "usage", "input_tokens": input, "output_tokens": output, "context_tokens": input + output})
    })
}
