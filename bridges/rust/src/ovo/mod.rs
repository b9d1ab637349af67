//! The bridge for Ovo.

mod approvals;
mod calls;
mod children;
mod compaction;
mod steers;
mod taps;
mod turn;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ovo::{
    Agent, CompactionStrategy, ConversationState, ErrorCode, LlmSampler, Message, OvoError, Role, TurnInput,
    TurnOptions, TurnOutcome, TurnRuntime,
};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use self::approvals::ReportedGate;
use self::compaction::ReportedCompaction;
use self::steers::Steers;
use self::taps::{Attempts, TappedSampler, TappedState, with_tapped_tools};
use self::turn::{Phase, Turn, is_cancel};
use crate::control::{Action, Answer, NOT_WAITING, Request};
use crate::link::{Link, Unopened};
use crate::orders::Orders;
use crate::{Order, Reporter, lock};

const ACTIONS: [&str; 6] = ["cancel", "compact", "steer", "approve", "deny", "deny_message"];
const GATE_ALONE: &str = "only the host's gate may approve, unless its bridge has OvoBridge::with_approve";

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
    steers: Steers,
    operator_approves: bool,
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
        let now = Now {
            turn: None,
            steers: Steers::new(unopened.reporter.clone()),
            operator_approves: false,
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
            "actions": ACTIONS,
            "blind": ["tool output while it runs"],
            "warnings": {
                "approve": "This overrules the host's own gate, which has not decided yet.",
                "cancel": "A tool that ignores its cancellation token keeps the turn open.",
                "compact": "In a running turn, this waits for the next step.",
            },
        });
        let actions: Vec<_> = ACTIONS.into_iter().filter(|action| *action != "approve").collect();
        shared.reporter.emit(json!({"type": "session", "agent": {"actions": actions, "hint": GATE_ALONE}}));
        let served = shared.clone();
        let link = unopened.open(state, ("ovo", session), particulars, move |request| served.act(request));
        Self { shared, _link: link }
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
        lock(&self.shared.now).steers.hosts_sender = Some(sender);
        self
    }

    /// Lets the operator allow a call that the host's `ApprovalGate` has not decided yet, which overrules the
    /// gate. Without it they can only deny the call or cancel.
    #[must_use]
    pub fn with_approve(self) -> Self {
        lock(&self.shared.now).operator_approves = true;
        self.shared.reporter.emit(json!({"type": "session", "agent": {"actions": ACTIONS}}));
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

    /// Runs a turn as `TurnRuntime::run` does, one at a time. The host's own events, cancellation token,
    /// strategy and gate in `options` go on working. If the operator decides first, the gate's future is dropped.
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
        lock(&shared.now).begin_turn(turn, &mut options);
        let _ends_if_dropped = Ending(shared);
        let cancel = options.cancel.clone();
        options.approval = Arc::new(ReportedGate { hosts: options.approval, shared: shared.clone(), cancel });
        options.compaction =
            Some(Arc::new(ReportedCompaction::new(shared.clone(), options.compaction.take())));
        let agent = with_tapped_tools(agent, shared);
        let sampler = TappedSampler { inner: sampler, shared };
        let mut tapped = TappedState { inner: state, shared };
        let runtime = TurnRuntime::new();
        let result = tokio::select! {
            biased;
            result = runtime.run(&agent, &sampler, &mut tapped, input, options) => result,
            never = std::future::poll_fn(|context| {
                shared.with_turn(|turn| turn.poll(context));
                std::task::Poll::<std::convert::Infallible>::Pending
            }) => match never {},
        };
        lock(&shared.now).end_turn(&result);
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

impl Now {
    fn begin_turn(&mut self, turn: Turn, options: &mut TurnOptions) {
        self.turn = Some(turn);
        self.steers.begin_turn(&mut options.interject_rx);
    }

    fn end_turn(&mut self, result: &Result<TurnOutcome, OvoError>) {
        if let Some(turn) = self.turn.take() {
            self.steers.end_turn(turn.cancel.is_cancelled() || is_cancel(result));
            turn.end(result);
        }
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

    /// A message is about to join the conversation.
    fn on_message(&self, message: &Message) {
        let phase = self.with_turn(|turn| {
            turn.on_message(message);
            turn.phase
        });
        if message.role == Role::User && phase == Some(Phase::Preparing) {
            lock(&self.now).steers.on_delivered(&message.text());
        }
    }

    fn act(&self, request: Request) -> Answer {
        let mut held = lock(&self.now);
        let now = &mut *held;
        request.is_for(now.turn.as_ref().map(|turn| turn.id.as_str()))?;
        match (request.action, &mut now.turn) {
            (Action::Cancel, None) => return Err("no turn is running".into()),
            (Action::Cancel, Some(turn)) => turn.cancel.cancel(),
            (Action::Compact, _) if now.manual_strategy.is_none() => {
                return Err("the host gave no strategy for it: see OvoBridge::compact_with".into());
            }
            (Action::Compact, _) if now.compaction_ordered => {
                return Err("a compaction already waits for the turn's next step".into());
            }
            (Action::Compact, Some(_)) => now.compaction_ordered = true,
            (Action::Answer, _) | (Action::Approve | Action::Deny, None) => return Err(NOT_WAITING.into()),
            (Action::Approve, _) if !now.operator_approves => return Err(GATE_ALONE.into()),
            (_, Some(turn)) if turn.cancel.is_cancelled() => return Err("the turn is being cancelled".into()),
            (Action::Approve | Action::Deny, Some(turn)) => turn.approvals.decide(&request, &turn.id)?,
            (Action::Steer, Some(_)) => now.steers.queue(request.text)?,
            (Action::Compact | Action::Steer, None) => {
                drop(held);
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
        if now.turn.is_none() {
            return;
        }
        now.end_turn(&Err(match std::thread::panicking() {
            true => OvoError::new(ErrorCode::Internal, "the turn panicked"),
            false => OvoError::runtime_cancelled("the host dropped the turn"),
        }));
        if std::mem::take(&mut now.compaction_ordered) {
            self.0
                .reporter
                .emit(json!({"type": "compaction_ended", "outcome": "cancelled", "trigger": "manual"}));
        }
    }
}

#[cfg(test)]
mod tests;
