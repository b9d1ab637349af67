//! Ovo has no call to compact now, and no event for an attempt that starts, fails or changes nothing.
//! A strategy wrapped around the host's supplies both.

use std::sync::{Arc, Mutex};

use ovo::{
    CompactionOutcome, CompactionStrategy, ConversationState, Message, OvoError, estimate_conversation_tokens,
};
use serde_json::json;

use super::Shared;
use super::turn::error_event;
use crate::lock;

enum Due {
    Manual(Arc<dyn CompactionStrategy>),
    Threshold,
}

pub(super) struct ReportedCompaction {
    shared: Arc<Shared>,
    hosts: Option<Arc<dyn CompactionStrategy>>,
    /// Set when Ovo asked first. It skips the question when the context overflows.
    due: Mutex<Option<Due>>,
}

impl ReportedCompaction {
    pub fn new(shared: Arc<Shared>, hosts: Option<Arc<dyn CompactionStrategy>>) -> Self {
        Self { shared, hosts, due: Mutex::default() }
    }

    fn unchanged(&self, messages: Vec<Message>) -> CompactionOutcome {
        CompactionOutcome { messages, changed: false, strategy: self.name() }
    }
}

impl CompactionStrategy for ReportedCompaction {
    fn name(&self) -> &'static str {
        match (&*lock(&self.due), &self.hosts) {
            (Some(Due::Manual(strategy)), _) | (_, Some(strategy)) => strategy.name(),
            _ => "none",
        }
    }

    fn should_compact(&self, messages: &[Message], token_estimate: u64) -> bool {
        let routine =
            || self.hosts.as_ref().is_some_and(|hosts| hosts.should_compact(messages, token_estimate));
        let due = take_order(&self.shared).map(Due::Manual).or_else(|| routine().then_some(Due::Threshold));
        let compacts = due.is_some();
        *lock(&self.due) = due;
        compacts
    }

    fn compact(&self, messages: Vec<Message>) -> Result<CompactionOutcome, OvoError> {
        let due = lock(&self.due).take();
        match (due, &self.hosts) {
            // The operator's attempt has been reported. Its failure must not end the turn.
            (Some(Due::Manual(strategy)), _) => attempt(&self.shared, &*strategy, "manual", messages.clone())
                .or_else(|_reported| Ok(self.unchanged(messages))),
            (Some(Due::Threshold), Some(hosts)) => attempt(&self.shared, &**hosts, "threshold", messages),
            (None, Some(hosts)) => {
                let message = format!("About {} tokens do not fit", estimate_conversation_tokens(&messages));
                self.shared.reporter.error("llm.context_overflow", &message);
                attempt(&self.shared, &**hosts, "overflow", messages)
            }
            (_, None) => Ok(self.unchanged(messages)),
        }
    }
}

fn take_order(shared: &Shared) -> Option<Arc<dyn CompactionStrategy>> {
    let mut now = lock(&shared.now);
    std::mem::take(&mut now.compaction_ordered).then(|| now.manual_strategy.clone()).flatten()
}

pub(super) fn compact_if_ordered(shared: &Shared, state: &mut dyn ConversationState) {
    if let Some(strategy) = take_order(shared)
        && let Ok(outcome) = attempt(shared, &*strategy, "manual", state.messages().to_vec())
        && outcome.changed
    {
        state.replace(outcome.messages);
    }
}

fn attempt(
    shared: &Shared,
    strategy: &dyn CompactionStrategy,
    trigger: &str,
    messages: Vec<Message>,
) -> Result<CompactionOutcome, OvoError> {
    let reporter = &shared.reporter;
    let before = estimate_conversation_tokens(&messages);
    reporter.emit(json!({"type": "compaction_started", "trigger": trigger, "tokens_before": before}));
    let result = strategy.compact(messages);
    let (outcome, after) = match &result {
        Ok(outcome) if outcome.changed => ("ok", Some(estimate_conversation_tokens(&outcome.messages))),
        Ok(_) => ("skipped", None),
        Err(error) => {
            if shared.with_turn(|turn| turn.on_error(error)).is_none() {
                reporter.emit(error_event(error, &crate::unique_id(), None, false));
            }
            ("failed", None)
        }
    };
    reporter.emit(json!({"type": "compaction_ended", "outcome": outcome, "tokens_after": after}));
    result
}
