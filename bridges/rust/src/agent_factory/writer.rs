//! The host's `EventWriter` for one run, with everything that passes through it relayed.

use af_agent_runtime::{CancellationToken, EventWriter, RuntimeError};
use af_agent_session::{DeliveryMode, Event, RunStatus, SessionEvent, text};
use af_context::{InputId, RunId};
use async_trait::async_trait;
use serde_json::json;
use tokio::sync::Mutex;

use super::{Shared, new_id, relay};
use crate::lock;

pub(super) struct RelayingWriter<'a> {
    shared: &'a Shared,
    log: &'a dyn EventWriter,
    run: RunId,
    cancel: CancellationToken,
    /// The steers that the run has not claimed. Held while appending, so none slips in unseen.
    unclaimed: Mutex<Vec<InputId>>,
}

impl<'a> RelayingWriter<'a> {
    pub fn new(shared: &'a Shared, log: &'a dyn EventWriter, run: RunId, cancel: CancellationToken) -> Self {
        // A run that has waited for a person may come back with steers from before.
        let unclaimed = Mutex::new(lock(&shared.relay).steers_for(&run));
        Self { shared, log, run, cancel, unclaimed }
    }

    pub async fn steer(&self, message: String) {
        if let Err(error) = self.queue(&message).await {
            let reporter = &self.shared.reporter;
            reporter.emit(json!({"type": "steer", "status": "dropped", "text": message}));
            reporter.emit(json!({"type": "notice", "text": format!("The steer was not queued: {error}")}));
        }
    }

    async fn queue(&self, message: &str) -> Result<(), RuntimeError> {
        let mut unclaimed = self.unclaimed.lock().await;
        let input_id: InputId = new_id()?;
        let queued = Event::InputQueued {
            input_id: input_id.clone(),
            run_id: self.run.clone(),
            mode: DeliveryMode::Steer,
            content: text(message),
            explicit_skill: None,
        };
        self.relayed(self.log.append(vec![queued]).await?).await;
        unclaimed.push(input_id);
        Ok(())
    }

    async fn relayed(&self, events: Vec<SessionEvent>) -> Vec<SessionEvent> {
        let in_order = lock(&self.shared.relay).pass(&events, self.cancel.is_cancelled());
        if !in_order {
            relay::catch_up(&self.shared.relay, self.log).await;
        }
        events
    }
}

#[async_trait]
impl EventWriter for RelayingWriter<'_> {
    async fn append(&self, events: Vec<Event>) -> Result<Vec<SessionEvent>, RuntimeError> {
        let mut unclaimed = self.unclaimed.lock().await;
        let mut withdrawals = Vec::new();
        for event in &events {
            match event {
                Event::InputClaimed { input_id, .. } | Event::InputCancelled { input_id, .. } => {
                    unclaimed.retain(|id| id != input_id);
                }
                // The log lets no run finish over a queued input. One that has an answer goes back for the
                // steer, but one that is cancelled or at its limit would fail instead.
                Event::RunFinished { status, .. } if *status != RunStatus::Completed => {
                    withdrawals.extend(unclaimed.drain(..).map(|input_id| Event::InputCancelled {
                        input_id,
                        run_id: self.run.clone(),
                        error_code: "cancelled".into(),
                    }));
                }
                _ => {}
            }
        }
        withdrawals.extend(events);
        Ok(self.relayed(self.log.append(withdrawals).await?).await)
    }

    async fn append_at(
        &self,
        expected_seq: u64,
        events: Vec<Event>,
    ) -> Result<Vec<SessionEvent>, RuntimeError> {
        Ok(self.relayed(self.log.append_at(expected_seq, events).await?).await)
    }

    async fn load_after(&self, seq: u64) -> Result<Vec<SessionEvent>, RuntimeError> {
        Ok(self.relayed(self.log.load_after(seq).await?).await)
    }

    async fn last_seq(&self) -> Result<u64, RuntimeError> {
        self.log.last_seq().await
    }
}
