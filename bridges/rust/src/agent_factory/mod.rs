//! The bridge for Agent Factory. Its log tells nearly everything, so the events are relayed as they are.

mod deed;
#[cfg(feature = "agent-factory-platform")]
pub mod platform;
mod relay;
mod writer;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use af_agent_runtime::{
    AgentRuntime, CancellationToken, EventWriter, RunHistory, RuntimeError, RuntimeOutcome, TurnRequest,
    cancel_events,
};
use af_agent_session::{RunStatus, SessionEvent, SessionProjection};
use af_context::{RequestContext, RunId, SessionId};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::deed::{Deed, input_of};
use self::relay::Relay;
use self::writer::RelayingWriter;
use crate::control::{Action, Answer, NOT_WAITING, Request};
use crate::link::{Link, Unopened};
use crate::orders::Orders;
use crate::{Order, Reporter, lock};

const BUSY: &str = "session.busy: the session already has an active run";
const NO_RUN: &str = "no run is active";
const STEER_WARNING: &str = "This cuts short a model call that is under way.";
const RUNTIME: &str = "agent-factory";
const EXTENSION: &str = "agent-factory/bridge";
const ACTIONS: [&str; 6] = ["cancel", "compact", "steer", "approve", "deny", "answer"];

/// Reports one Agent Factory session to turnwatch, and serves the operator's actions on it.
///
/// ```no_run
/// # use af_agent_runtime::*;
/// # async fn host(runtime: AgentRuntime, request: TurnRequest, log: &dyn EventWriter) -> Result<(), RuntimeError> {
/// let bridge = turnwatch_bridge::AgentFactoryBridge::open(request.session_id.clone());
/// bridge.run(&runtime, request, log, CancellationToken::default()).await?;
/// # Ok(()) }
/// ```
pub struct AgentFactoryBridge {
    shared: Arc<Shared>,
    _link: Link,
}

struct Shared {
    session: SessionId,
    reporter: Reporter,
    orders: Orders,
    relay: Mutex<Relay>,
    running: Mutex<Option<Running>>,
}

struct Running {
    id: RunId,
    cancel: CancellationToken,
    /// None in a manual compaction, which a steer would make fail.
    steers: Option<UnboundedSender<String>>,
}

impl AgentFactoryBridge {
    /// Opens the bridge for one session. Keep it for as long as the session should take actions.
    pub fn open(session: SessionId) -> Self {
        Self::open_in(crate::spool::state_folder(), session)
    }

    fn open_in(state: Option<PathBuf>, session: SessionId) -> Self {
        let unopened = Unopened::new();
        let shared = Arc::new(Shared {
            session: session.clone(),
            reporter: unopened.reporter.clone(),
            orders: Orders::default(),
            relay: Mutex::new(Relay::new(unopened.reporter.clone(), session.clone())),
            running: Mutex::default(),
        });
        let particulars = json!({
            "extension": EXTENSION,
            "actions": ACTIONS,
            "warnings": {"steer": STEER_WARNING},
        });
        let served = shared.clone();
        let names = (RUNTIME, session.into_string());
        Self { shared, _link: unopened.open(state, names, particulars, move |request| served.act(request)) }
    }

    /// For the session's title, and for errors from outside a run.
    pub fn reporter(&self) -> &Reporter {
        &self.shared.reporter
    }

    /// Runs as `AgentRuntime::run` does. On an error the host still has to close the run in its log.
    pub async fn run(
        &self,
        runtime: &AgentRuntime,
        request: TurnRequest,
        log: &dyn EventWriter,
        cancellation: CancellationToken,
    ) -> Result<RuntimeOutcome, RuntimeError> {
        let shared = &*self.shared;
        // A child token, since the host's may stand for more than this run.
        let (id, cancel) = (request.run_id.clone(), cancellation.child());
        let (sender, mut steers) = unbounded_channel();
        let running =
            Running { id: id.clone(), cancel: cancel.clone(), steers: (!request.compact).then_some(sender) };
        let Some(mut ending) = Ending::begin(shared, running) else {
            let result = runtime.run(request, log, cancellation).await;
            return result.inspect_err(|error| shared.reporter.error(error.code(), &error.to_string()));
        };
        lock(&shared.relay).start_after(request.history.last_seq());
        self.catch_up(log).await;
        let writer = RelayingWriter::new(shared, log, id.clone(), cancel.clone());
        let run = async {
            let result = runtime.run(request, &writer, cancel.clone()).await;
            ending.stop_actions();
            result
        };
        let steer = async {
            while let Some(text) = steers.recv().await {
                writer.steer(text).await;
            }
        };
        let (mut result, ()) = tokio::join!(run, steer);
        // The runtime parks a run even though it was cancelled a moment before.
        if cancel.is_cancelled()
            && !cancellation.is_cancelled()
            && let Ok(outcome) = result
        {
            result = end_wait(outcome, &writer).await;
        }
        ending.settled = true;
        if let Err(error) = &result {
            lock(&shared.relay).run_failed(&id, error.code(), &error.to_string());
        }
        result
    }

    /// Reports what the host appended outside a run, such as a title or an answer. The next run does so too.
    pub async fn catch_up(&self, log: &dyn EventWriter) {
        relay::catch_up(&self.shared.relay, log).await;
    }

    /// Waits for an action on a session that is idle, or that waits for a person. Safe to use in `select!`.
    pub async fn order(&self) -> Order {
        self.shared.orders.next().await
    }

    /// Writes the order to the log. The host should run a request that comes back: a new run, or one that
    /// has got its answer and goes on.
    pub async fn carry_out(
        &self,
        order: Order,
        log: &dyn EventWriter,
        context: RequestContext,
    ) -> Result<Option<TurnRequest>, RuntimeError> {
        let result = self.write_order(&order, log, context).await;
        order.answer(result.as_ref().map(|_| ()).map_err(ToString::to_string));
        self.catch_up(log).await;
        result
    }

    async fn write_order(
        &self,
        order: &Order,
        log: &dyn EventWriter,
        context: RequestContext,
    ) -> Result<Option<TurnRequest>, RuntimeError> {
        let mut events = log.load_after(0).await?;
        let projection = replay(&events)?;
        lock(&self.shared.relay).start_at(&projection);
        let deed = match Deed::of(&order.request, &projection, &events, (new_id()?, new_id()?)) {
            Ok(deed) => deed,
            Err(reason) => {
                order.answer(Err(reason));
                return Ok(None);
            }
        };
        events.extend(log.append_at(projection.last_seq, deed.events).await?);
        let Some(run_id) = deed.run else { return Ok(None) };
        let (input_id, content) = input_of(&run_id, &events)
            .ok_or_else(|| RuntimeError::Invariant(format!("the log has no input for run {run_id}")))?;
        let history = RunHistory::from_events(run_id.clone(), &events)?;
        let (compact, session_id) = (order.request.action == Action::Compact, self.shared.session.clone());
        Ok(Some(TurnRequest { compact, context, session_id, run_id, input_id, content, history }))
    }
}

async fn end_wait(
    mut outcome: RuntimeOutcome,
    log: &dyn EventWriter,
) -> Result<RuntimeOutcome, RuntimeError> {
    if outcome.waiting_interaction_id.take().is_some() {
        log.append(cancel_events(&replay(&log.load_after(0).await?)?)).await?;
        outcome.status = RunStatus::Cancelled.as_str().into();
    }
    Ok(outcome)
}

fn replay(events: &[SessionEvent]) -> Result<SessionProjection, RuntimeError> {
    SessionProjection::replay_facts(events).map_err(|error| RuntimeError::Invariant(error.to_string()))
}

fn new_id<Id: std::str::FromStr<Err: ToString>>() -> Result<Id, RuntimeError> {
    uuid::Uuid::new_v4()
        .to_string()
        .parse()
        .map_err(|error: Id::Err| RuntimeError::Invariant(error.to_string()))
}

impl Shared {
    fn act(&self, request: Request) -> Answer {
        let running = lock(&self.running);
        let Some(run) = &*running else {
            drop(running);
            return self.orders.offer(request);
        };
        request.is_for(Some(&run.id))?;
        match (request.action, &run.steers) {
            (Action::Cancel, _) => run.cancel.cancel(),
            (Action::Approve | Action::Deny | Action::Answer, _) => return Err(NOT_WAITING.into()),
            (Action::Steer, Some(steers)) => steers.send(request.text).map_err(|_| "that turn is over")?,
            (Action::Steer, None) | (Action::Compact, _) => return Err(BUSY.into()),
        }
        Ok(())
    }
}

/// Holds the session for one run, and ends the run when the host drops its future or a tool panics.
struct Ending<'a> {
    shared: &'a Shared,
    id: RunId,
    settled: bool,
}

impl<'a> Ending<'a> {
    fn begin(shared: &'a Shared, run: Running) -> Option<Self> {
        let mut running = lock(&shared.running);
        running.is_none().then(|| Self { shared, id: running.insert(run).id.clone(), settled: false })
    }

    fn stop_actions(&self) {
        lock(&self.shared.running).take_if(|run| run.id == self.id);
    }
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.stop_actions();
        if !self.settled {
            let (code, text) =
                if std::thread::panicking() { ("internal", "the run panicked") } else { ("cancelled", "") };
            lock(&self.shared.relay).run_failed(&self.id, code, text);
        }
    }
}

#[cfg(test)]
mod tests;
