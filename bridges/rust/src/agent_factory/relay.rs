//! Copies the session's log to the spool: each event once, in order.

use std::sync::Mutex;

use af_agent_runtime::EventWriter;
use af_agent_session::{Event, RunStatus, SessionEvent};
use af_context::{RunId, SessionId};
use serde_json::{Value, json};

use crate::reporter::Pulse;
use crate::{Reporter, lock};

pub struct Relay {
    reporter: Reporter,
    session: SessionId,
    /// The last event relayed. None before the first run: older history is not the bridge's to tell.
    seq: Option<u64>,
    open_run: Option<RunId>,
    pulse: Pulse,
}

impl Relay {
    pub fn new(reporter: Reporter, session: SessionId) -> Self {
        Self { reporter, session, seq: None, open_run: None, pulse: Pulse::default() }
    }

    pub fn start_after(&mut self, seq: u64) {
        self.seq.get_or_insert(seq);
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
                Event::AssistantDelta { .. } if !self.pulse.is_due() => continue,
                _ => {}
            }
            let cut_short = cancelling && matches!(event.event, Event::ToolResult { .. });
            self.emit(event, cut_short.then_some(("cancelling", true.into())));
        }
        true
    }

    /// `addition` is a field for something that the log does not record.
    fn emit(&self, envelope: &SessionEvent, addition: Option<(&str, Value)>) {
        // `Opaque`, an event of a later version, cannot be serialised.
        let mut event =
            serde_json::to_value(&envelope.event).unwrap_or_else(|_| json!({"type": envelope.event_type()}));
        if let Some(fields) = event.as_object_mut() {
            // Each request repeats the whole conversation.
            fields.retain(|name, _| name != "request" && name != "prompt_sections");
            fields.extend(addition.map(|(name, value)| (name.to_owned(), value)));
        }
        self.reporter.emit(json!({
            "type": "session_event",
            "session_id": self.session,
            "seq": envelope.seq,
            "occurred_at": envelope.occurred_at,
            "event": event,
        }));
    }

    /// After an error the runtime leaves the run open, and its log never holds the error's text.
    pub fn run_failed(&mut self, run: &RunId, code: &str, text: &str) {
        if code == "session_busy" || self.open_run.as_ref().is_some_and(|open| open != run) {
            return self.reporter.error(code, text); // the run that is open goes on
        }
        self.open_run = None;
        let end = Event::RunFinished {
            run_id: run.clone(),
            status: RunStatus::Failed,
            error_code: Some(code.into()),
        };
        self.emit(&SessionEvent::pending(self.session.clone(), end), Some(("error", text.into())));
    }
}

pub async fn catch_up(relay: &Mutex<Relay>, log: &dyn EventWriter) {
    let Some(seq) = lock(relay).seq else { return };
    match log.load_after(seq).await {
        Ok(events) => drop(lock(relay).pass(&events, false)),
        Err(error) => crate::warn(format_args!("cannot read the session's log: {error}")),
    }
}
