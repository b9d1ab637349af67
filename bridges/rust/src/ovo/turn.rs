//! One turn, told from Ovo's events together with what passes through the conversation and the sampler.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures_timer::Delay;
use ovo::{
    Agent, ErrorCode, EventBus, Message, OvoError, Role, TurnEvent, TurnEventKind, TurnInput, TurnOptions,
    TurnOutcome, Usage,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::children::Children;
use crate::reporter::Pulse;
use crate::{Reporter, unique_id};

/// Ovo hands over a step's results only when all its calls have ended. One that ended this long ago is
/// closed without its result, so that it does not look hung beside one that is.
const WAIT_FOR_RESULT: Duration = Duration::from_secs(1);

enum HostEvents {
    Bus(EventBus),
    Channel(UnboundedSender<TurnEvent>),
}

#[derive(PartialEq)]
pub enum Phase {
    Preparing,
    Sampling,
    Acting,
}

struct Call {
    id: String,
    ended_in_error: Option<bool>,
    closed: bool,
}

pub struct Turn {
    pub id: String,
    pub cancel: CancellationToken,
    pub host_interjects: bool,
    pub phase: Phase,
    reporter: Reporter,
    events: UnboundedReceiver<TurnEvent>,
    host_events: Option<HostEvents>,
    depth: Option<u32>,
    step: u32,
    calls: Vec<Call>,
    /// Not tokio's timer, which panics in a host that has not enabled it.
    result_overdue: Option<Delay>,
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
            host_interjects: options.interject_rx.is_some(),
            phase: Phase::Acting,
            events,
            host_events: options.events.take().map(HostEvents::Bus).or(host_channel),
            depth: options.spawn_depth,
            step: 0,
            calls: Vec::new(),
            result_overdue: None,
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

    /// Arranges to be woken by the next event, or when a result is overdue.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        while let Poll::Ready(Some(event)) = self.events.poll_recv(context) {
            self.on_event(event);
        }
        if self.calls.iter().all(|call| call.closed || call.ended_in_error.is_none()) {
            self.result_overdue = None;
            return;
        }
        let timer = self.result_overdue.get_or_insert_with(|| Delay::new(WAIT_FOR_RESULT));
        if timer.poll_unpin(context).is_ready() {
            self.result_overdue = None;
            self.close_ended_calls();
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
                self.calls.clear();
                self.reporter.emit(json!({"type": "progress"}));
            }
            TurnEventKind::TextDelta { .. } | TurnEventKind::ReasoningDelta { .. } if self.pulse.is_due() => {
                self.reporter.emit(json!({"type": "progress"}));
            }
            TurnEventKind::ToolExecutionStart { id, .. } => {
                self.children.caller = self.call_key(id);
                self.reporter.emit(json!({"type": "progress", "call": self.call_key(id)}));
            }
            TurnEventKind::ToolExecutionEnd { id, is_error, .. } => {
                if let Some(call) = self.calls.iter_mut().find(|call| call.id == *id) {
                    call.ended_in_error = Some(*is_error);
                }
            }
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
            Role::User if self.phase == Phase::Preparing => {
                self.reporter.emit(json!({"type": "steer", "text": text}))
            }
            Role::Assistant => {
                if !text.is_empty() {
                    self.reporter.emit(json!({"type": "reply", "text": text}));
                }
                for call in &message.tool_calls {
                    self.calls.push(Call { id: call.id.to_string(), ended_in_error: None, closed: false });
                    self.reporter.emit(json!({
                        "type": "call_started",
                        "call": self.call_key(call.id.as_str()),
                        "tool": call.name,
                        "summary": summary(&call.arguments),
                        "arguments": call.arguments.to_string(),
                    }));
                }
            }
            Role::Tool => self.on_result(message.tool_call_id.as_ref().map_or("", |id| id.as_str()), &text),
            _ => {}
        }
    }

    fn on_result(&mut self, id: &str, text: &str) {
        let Some(call) = self.calls.iter().find(|call| call.id == id) else { return };
        // A call that Ovo refused has no end event.
        let failed = call.ended_in_error.unwrap_or(true);
        if call.closed {
            if failed {
                self.notice(&format!("The call that failed earlier gave: {text}"));
            }
            return;
        }
        let coded = text.strip_prefix("error: ").and_then(|rest| rest.split_once(": "));
        let coded = coded.filter(|(code, _)| failed && is_code(code));
        let (code, output) = coded.map_or((None, text), |(code, message)| (Some(code), message));
        self.close_call(id, failed, code, output);
    }

    fn close_ended_calls(&mut self) {
        // The step makes each output differ: results that are not known must not count as a loop.
        let output = format!("No result yet: other calls of step {} are still running", self.step);
        let open = self.calls.iter().filter(|call| !call.closed);
        let ended: Vec<_> = open.filter_map(|call| Some((call.id.clone(), call.ended_in_error?))).collect();
        for (id, failed) in ended {
            self.close_call(&id, failed, None, &output);
        }
    }

    fn close_call(&mut self, id: &str, failed: bool, code: Option<&str>, output: &str) {
        self.calls.iter_mut().filter(|call| call.id == id).for_each(|call| call.closed = true);
        let outcome = match code {
            _ if !failed => "ok",
            Some("tool.denied" | "tool.approval_denied") => "denied",
            _ if code == Some("tool.cancelled") || self.cancel.is_cancelled() => "cancelled",
            _ => "failed",
        };
        let call = self.call_key(id);
        self.reporter.emit(
            json!({"type": "call_ended", "call": call, "outcome": outcome, "code": code, "output": output}),
        );
    }

    /// Models repeat their call ids from step to step.
    fn call_key(&self, id: &str) -> String {
        format!("{}.{}.{id}", self.id, self.step)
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
            Ok(outcome) if outcome.cancelled => "cancelled",
            Ok(_) => "completed",
            Err(error) if ovo::TurnAbortReason::from_error(error) == ovo::TurnAbortReason::Cancelled => {
                "cancelled"
            }
            Err(error) => {
                let same = self.last_error.take().filter(|(_, text)| *text == error.to_string());
                self.report_error(error, same.map_or_else(unique_id, |(key, _)| key), None, true);
                "failed"
            }
        };
        self.children.end_all();
        self.reporter.emit(json!({"type": "turn_ended", "turn": self.id, "outcome": outcome}));
    }

    pub fn abandon(self) {
        self.end(&Err(match std::thread::panicking() {
            true => OvoError::new(ErrorCode::Internal, "the turn panicked"),
            false => OvoError::runtime_cancelled("the host dropped the turn"),
        }));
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

fn is_code(text: &str) -> bool {
    text == "internal"
        || (text.contains('.') && text.bytes().all(|c| c.is_ascii_lowercase() || b"._".contains(&c)))
}

fn summary(arguments: &Value) -> Option<&str> {
    ["command", "path", "pattern", "prompt"].iter().find_map(|key| arguments.get(key)?.as_str())
}
