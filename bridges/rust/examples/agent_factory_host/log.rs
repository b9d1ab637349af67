//! A session log in memory, which keeps the runtime's rules as a real store does.

use std::sync::Mutex;

use af_agent_runtime::{EventWriter, RuntimeError};
use af_agent_session::{Event, SessionEvent, SessionProjection};
use af_context::SessionId;
use async_trait::async_trait;

pub struct Log {
    pub session: SessionId,
    stored: Mutex<(Vec<SessionEvent>, SessionProjection)>,
    on_stored: Box<dyn Fn(&SessionEvent) + Send + Sync>,
}

impl Log {
    pub fn new(session: SessionId, on_stored: impl Fn(&SessionEvent) + Send + Sync + 'static) -> Self {
        Self { session, stored: Mutex::default(), on_stored: Box::new(on_stored) }
    }

    pub fn projection(&self) -> SessionProjection {
        self.stored.lock().unwrap().1.clone()
    }

    fn store(
        &self,
        expected_seq: Option<u64>,
        events: Vec<Event>,
    ) -> Result<Vec<SessionEvent>, RuntimeError> {
        let mut stored = self.stored.lock().unwrap();
        let mut projection = stored.1.clone();
        if expected_seq.is_some_and(|seq| seq != projection.last_seq) {
            return Err(RuntimeError::CompactionConflict);
        }
        let mut added = Vec::new();
        for event in events {
            let event = SessionEvent {
                seq: projection.last_seq + 1,
                ..SessionEvent::pending(self.session.clone(), event)
            };
            projection.apply(&event).map_err(|error| RuntimeError::Event(error.to_string()))?;
            added.push(event);
        }
        added.iter().for_each(&self.on_stored);
        stored.0.extend(added.clone());
        stored.1 = projection;
        Ok(added)
    }
}

#[async_trait]
impl EventWriter for Log {
    async fn append(&self, events: Vec<Event>) -> Result<Vec<SessionEvent>, RuntimeError> {
        self.store(None, events)
    }

    async fn append_at(
        &self,
        expected_seq: u64,
        events: Vec<Event>,
    ) -> Result<Vec<SessionEvent>, RuntimeError> {
        self.store(Some(expected_seq), events)
    }

    async fn load_after(&self, seq: u64) -> Result<Vec<SessionEvent>, RuntimeError> {
        Ok(self.stored.lock().unwrap().0.iter().filter(|event| event.seq > seq).cloned().collect())
    }
}
