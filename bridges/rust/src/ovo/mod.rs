//! The bridge for Ovo.

mod children;
mod compaction;
mod taps;
mod turn;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ovo::{
    Agent, CompactionStrategy, ConversationState, LlmSampler, Message, OvoError, TurnInput, TurnOptions,
    TurnOutcome, TurnRuntime,
};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::compaction::ReportedCompaction;
use self::taps::{Attempts, TappedSampler, TappedState};
use self::turn::Turn;
use crate::control::{Action, Answer, NOT_WAITING, Request};
use crate::link::{Link, Unopened};
use crate::orders::Orders;
use crate::{Order, Reporter, lock};

type Interjections = Arc<tokio::sync::Mutex<tokio::sync::mpsc::UnboundedReceiver<Message>>>;

/// Reports one Ovo conversation to turnwatch, and serves the operator's actions on it.
///
/// ```no_run
/// # async fn host(agent: ovo::Agent, sampler: ovo::MockSampler) -> Result<(), ovo::OvoError> {
/// use ovo::{MaxMessages, TurnInput, TurnOptions, VecConversationState};
///
/// let bridge = turnwatch_bridge::OvoBridge::open("billing").compact_with(MaxMessages::new(20)?);
/// let mut state = VecConversationState::new();
/// let input = TurnInput::Text("Make the tests pass".into());
/// bridge.run_turn(&agent, &sampler, &mut state, input, TurnOptions::default()).await?;
/// # Ok(()) }
/// ```
pub struct OvoBridge {
    shared: Arc<Shared>,
    interjections: Interjections,
    _link: Link,
}

struct Shared {
    session: String,
    reporter: Reporter,
    orders: Orders,
    now: Mutex<Now>,
}

struct Now {
    turn: Option<Turn>,
    own_steers: UnboundedSender<Message>,
    host_steers: Option<UnboundedSender<Message>>,
    manual_strategy: Option<Arc<dyn CompactionStrategy>>,
    compaction_ordered: bool,
}

impl OvoBridge {
    /// `session` is the conversation's id: unique among the user's, and the same after a restart.
    pub fn open(session: impl Into<String>) -> Self {
        Self::open_in(crate::spool::state_folder(), session.into())
    }

    fn open_in(state: Option<PathBuf>, session: String) -> Self {
        let unopened = Unopened::new();
        let (own_steers, interjections) = unbounded_channel();
        let now = Now {
            turn: None,
            own_steers,
            host_steers: None,
            manual_strategy: None,
            compaction_ordered: false,
        };
        let shared = Arc::new(Shared {
            session: session.clone(),
            reporter: unopened.reporter.clone(),
            orders: Orders::default(),
            now: Mutex::new(now),
        });
        let particulars = json!({
            "blind": ["approvals", "tool output while it runs"],
            "warnings": {
                "cancel": "A tool that ignores its cancellation token keeps the turn open.",
                "compact": "In a running turn, this waits for the next step.",
            },
        });
        let served = shared.clone();
        let link = unopened.open(state, ("ovo", session), particulars, move |request| served.act(request));
        Self { shared, interjections: Arc::new(interjections.into()), _link: link }
    }

    /// The strategy that a manual compaction applies. Without one, compacting is refused.
    #[must_use]
    pub fn compact_with(self, strategy: impl CompactionStrategy + 'static) -> Self {
        lock(&self.shared.now).manual_strategy = Some(Arc::new(strategy));
        self
    }

    /// For a host that sets `TurnOptions::interject_rx` itself: the sender of that channel.
    #[must_use]
    pub fn steer_through(self, sender: UnboundedSender<Message>) -> Self {
        lock(&self.shared.now).host_steers = Some(sender);
        self
    }

    /// For the session's title, and for errors from outside a turn.
    pub fn reporter(&self) -> &Reporter {
        &self.shared.reporter
    }

    /// Wraps the sampler that goes inside a `RetryingSampler`, so that each failed attempt shows.
    pub fn attempts<S: LlmSampler>(&self, sampler: Arc<S>) -> impl LlmSampler + use<S> {
        Attempts { inner: sampler, shared: self.shared.clone() }
    }

    /// Runs a turn as `TurnRuntime::run` does, one at a time. The host's own events, cancellation token and
    /// strategy in `options` go on working.
    pub async fn run_turn(
        &self,
        agent: &Agent,
        sampler: &dyn LlmSampler,
        state: &mut dyn ConversationState,
        input: TurnInput,
        mut options: TurnOptions,
    ) -> Result<TurnOutcome, OvoError> {
        let shared = &self.shared;
        if lock(&shared.now).turn.is_some() {
            crate::warn("a turn is not reported, as another is running: open a bridge for each conversation");
            return TurnRuntime::new().run(agent, sampler, state, input, options).await;
        }
        let turn = Turn::begin(shared, agent, &input, &mut options);
        lock(&shared.now).turn = Some(turn);
        let _ends_if_dropped = Ending(shared);
        options.interject_rx.get_or_insert_with(|| self.interjections.clone());
        options.compaction =
            Some(Arc::new(ReportedCompaction::new(shared.clone(), options.compaction.take())));
        let sampler = TappedSampler { inner: sampler, shared };
        let mut tapped = TappedState { inner: state, shared };
        let runtime = TurnRuntime::new();
        let result = tokio::select! {
            biased;
            result = runtime.run(agent, &sampler, &mut tapped, input, options) => result,
            never = std::future::poll_fn(|context| {
                shared.with_turn(|turn| turn.poll(context));
                std::task::Poll::<std::convert::Infallible>::Pending
            }) => match never {},
        };
        let turn = lock(&shared.now).turn.take();
        if let Some(turn) = turn {
            turn.end(&result);
        }
        compaction::compact_if_ordered(shared, state); // the turn had no further step
        result
    }

    /// Waits for an action on the idle session. Safe to use in `select!`.
    pub async fn order(&self) -> Order {
        self.shared.orders.next().await
    }

    /// Compacts `state`, or returns the operator's message, which the host should run as the next turn.
    pub fn carry_out(&self, order: Order, state: &mut dyn ConversationState) -> Option<String> {
        order.answer(Ok(()));
        if order.request.action == Action::Steer {
            return Some(order.request.text);
        }
        lock(&self.shared.now).compaction_ordered = true;
        compaction::compact_if_ordered(&self.shared, state);
        None
    }
}

impl Shared {
    /// Gives the running turn, once it has seen every event that Ovo sent so far.
    fn with_turn<T>(&self, use_it: impl FnOnce(&mut Turn) -> T) -> Option<T> {
        lock(&self.now).turn.as_mut().map(|turn| {
            turn.catch_up();
            use_it(turn)
        })
    }

    fn act(&self, request: Request) -> Answer {
        let mut now = lock(&self.now);
        request.is_for(now.turn.as_ref().map(|turn| turn.id.as_str()))?;
        match (request.action, &now.turn) {
            (Action::Approve | Action::Deny | Action::Answer, _) => return Err(NOT_WAITING.into()),
            (Action::Cancel, None) => return Err("no turn is running".into()),
            (Action::Cancel, Some(turn)) => turn.cancel.cancel(),
            (Action::Compact, _) if now.manual_strategy.is_none() => {
                return Err("the host gave no strategy for it: see OvoBridge::compact_with".into());
            }
            (Action::Compact, _) if now.compaction_ordered => {
                return Err("a compaction already waits for the turn's next step".into());
            }
            (Action::Compact, Some(_)) => now.compaction_ordered = true,
            (Action::Steer, Some(turn)) => {
                let sender =
                    if turn.host_interjects { now.host_steers.as_ref() } else { Some(&now.own_steers) };
                let sender =
                    sender.ok_or("the host has its own channel for this: see OvoBridge::steer_through")?;
                sender.send(Message::user(&request.text)).map_err(|_| "the host's channel is closed")?;
                self.reporter.emit(json!({"type": "steer", "status": "queued", "text": request.text}));
            }
            (Action::Compact | Action::Steer, None) => {
                drop(now);
                return self.orders.offer(request);
            }
        }
        Ok(())
    }
}

/// Ends the turn when the host drops its future, or a tool panics.
struct Ending<'a>(&'a Shared);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let mut now = lock(&self.0.now);
        if let Some(turn) = now.turn.take() {
            turn.abandon();
            if std::mem::take(&mut now.compaction_ordered) {
                self.0
                    .reporter
                    .emit(json!({"type": "compaction_ended", "outcome": "cancelled", "trigger": "manual"}));
            }
        }
    }
}

#[cfg(test)]
mod tests;
