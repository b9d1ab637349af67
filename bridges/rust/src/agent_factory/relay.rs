//! Copies the session's log to the spool: each event once, in order.

use std::sync::Mutex;

use af_agent_runtime::EventWriter;
use af_agent_session::{DeliveryMode, Event, RunStatus, SessionEvent, SessionProjection};
use af_context::{InputId, RunId, SessionId};
use serde_json::{Value, json};

use crate::reporter::Pulse;
use crate::{Reporter, lock};

pub struct Relay {
    reporter: Reporter,
    session: SessionId,
    /// The last event relayed. None before the first run: older history is not the bridge's to tell.
    seq: Option<u64>,
    open_run: Option<RunId>,
    /// Those that are queued, each with its run.
    steers: Vec<(InputId, RunId)>,
    pulse: Pulse,
}

impl Relay {
    pub fn new(reporter: Reporter, session: SessionId) -> Self {
        Self { reporter, session, seq: None, open_run: None, steers: Vec::new(), pulse: Pulse::default() }
    }

    pub fn start_after(&mut self, seq: u64) {
        self.seq.get_or_insert(seq);
    }

    /// As `start_after`, with the steers that an earlier process left queued.
    pub fn start_at(&mut self, projection: &SessionProjection) {
        if self.seq.is_none() {
            let steers =
                projection.queued_inputs.iter().filter(|(_, (_, mode))| *mode == DeliveryMode::Steer);
            self.steers = steers.map(|(input, (run, _))| (input.clone(), run.clone())).collect();
        }
        self.start_after(projection.last_seq);
    }

    pub fn steers_for(&self, run: &RunId) -> Vec<InputId> {
        self.steers.iter().filter(|(_, of)| of == run).map(|(input, _)| input.clone()).collect()
    }

    /// Returns false if it stopped at a gap, where somebody else appended to the log.
    pub fn pass(&mut self, events: &[SessionEvent], cancelling: bool) -> bool {
        for event in events {
            match self.seq {
                Some(seq) if event.seq <= seq => continue,
                Some(seq) if event.seq > seq + 1 => return false,
                _ => self.seq = Some(event.seq),
            }
            match &event.event {
                Event::RunStarted { run_id, .. } => self.open_run = Some(run_id.clone()),
                Event::RunFinished { .. } => self.open_run = None,
                Event::InputQueued { input_id, run_id, mode: DeliveryMode::Steer, .. } => {
                    self.steers.push((input_id.clone(), run_id.clone()));
                }
                Event::InputClaimed { input_id, .. } | Event::InputCancelled { input_id, .. } => {
                    self.steers.retain(|(id, _)| id != input_id);
                }
                Event::AssistantDelta { .. } if !self.pulse.is_due() => continue,
                _ => {}
            }
            self.emit(event, cut_short(&event.event, cancelling));
        }
        true
    }

    fn emit(&self, event: &SessionEvent, addition: Option<(&str, Value)>) {
        self.reporter.emit(relayed(event, addition));
    }

    /// After an error the runtime leaves the run open, and its log never holds the error's text.
    pub fn run_failed(&mut self, run: &RunId, code: &str, text: &str) {
        if code == "session_busy" || self.open_run.as_ref().is_some_and(|open| open != run) {
            return self.reporter.error(code, text); // the run that is open goes on
        }
        self.open_run = None;
        for input_id in self.steers_for(run) {
            let dropped =
                Event::InputCancelled { input_id, run_id: run.clone(), error_code: "cancelled".into() };
            self.emit(&SessionEvent::pending(self.session.clone(), dropped), None);
        }
        let end = Event::RunFinished {
            run_id: run.clone(),
            status: RunStatus::Failed,
            error_code: Some(code.into()),
        };
        self.emit(&SessionEvent::pending(self.session.clone(), end), Some(("error", text.into())));
    }
}

/// The spool's account of an event. `addition` is a field for something that the log does not record.
pub fn relayed(envelope: &SessionEvent, addition: Option<(&str, Value)>) -> Value {
    // `Opaque`, an event of a later version, cannot be serialised.
    let mut event =
        serde_json::to_value(&envelope.event).unwrap_or_else(|_| json!({"type": envelope.event_type()}));
    if let Some(fields) = event.as_object_mut() {
        // Each request repeats the whole conversation.
        fields.retain(|name, _| name != "request" && name != "prompt_sections");
        fields.extend(addition.map(|(name, value)| (name.to_owned(), value)));
    }
    json!({
        "type": "session_event",
        "session_id": envelope.session_id,
        "seq": envelope.seq,
        "occurred_at": envelope.occurred_at,
        "event": event,
    })
}

/// Marks a tool's result that follows a cancel: a tool may answer one with an error of its own.
pub fn cut_short(event: &Event, cancelling: bool) -> Option<(&'static str, Value)> {
    (cancelling && matches!(event, Event::ToolResult { .. })).then(|| ("cancelling", true.into()))
}

pub async fn catch_up(relay: &Mutex<Relay>, log: &dyn EventWriter) {
    let Some(seq) = lock(relay).seq else { return };
    match log.load_after(seq).await {
        Ok(events) => drop(lock(relay).pass(&events, false)),
        Err(error) => crate::warn(format_args!("cannot read the session's log: {error}")),
    }
}
