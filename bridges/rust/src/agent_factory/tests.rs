use af_agent::ChatModel;
use af_agent_session::{Event, text};
use af_llm::{CompletionRequest, CompletionResponse, LlmError};
use serde_json::Value;

use super::*;
use crate::testing::Monitor;

#[path = "../../examples/agent_factory_host/log.rs"]
mod log;

#[path = "../../examples/common/mod.rs"]
#[allow(dead_code, reason = "only the script's needs are used")]
mod common;
#[path = "../../examples/agent_factory_host/script.rs"]
mod script;

struct Hangs;

#[async_trait::async_trait]
impl ChatModel for Hangs {
    async fn complete_streaming(
        &self,
        _: &CompletionRequest,
        _: UnboundedSender<(String, bool)>,
    ) -> Result<CompletionResponse, LlmError> {
        std::future::pending().await
    }
}

struct Host {
    monitor: Monitor,
    bridge: AgentFactoryBridge,
    log: log::Log,
    runtime: AgentRuntime,
}

impl Host {
    fn new() -> Self {
        let (monitor, session) = (Monitor::new(), SessionId::parse("s").unwrap());
        Self {
            bridge: AgentFactoryBridge::open_in(monitor.state(), session.clone()),
            log: log::Log::new(session, |_| {}),
            runtime: AgentRuntime::new(Arc::new(Hangs), "test", "Help."),
            monitor,
        }
    }

    /// Sends an action to the idle session, and carries it out as a host would.
    async fn order(&self, action: &str) -> (Option<String>, Option<TurnRequest>) {
        self.send(json!({"action": action, "text": "Stop"})).await
    }

    async fn send(&self, request: Value) -> (Option<String>, Option<TurnRequest>) {
        let context = RequestContext {
            tenant_id: new_id().unwrap(),
            subject_id: new_id().unwrap(),
            request_id: new_id().unwrap(),
            locale: "en".into(),
            roles: Default::default(),
            entitlements: Default::default(),
        };
        let host =
            async { self.bridge.carry_out(self.bridge.order().await, &self.log, context).await.unwrap() };
        tokio::join!(self.monitor.send(request), host)
    }

    async fn run(&self, request: TurnRequest) -> Result<RuntimeOutcome, RuntimeError> {
        self.bridge.run(&self.runtime, request, &self.log, CancellationToken::default()).await
    }
}

#[tokio::test]
async fn a_run_that_the_host_drops_ends_as_cancelled_and_keeps_the_session_busy() {
    let host = Host::new();
    let request = host.order("steer").await.1.unwrap();
    tokio::select! {
        _ = host.run(request) => unreachable!(),
        prepared = host.monitor.first("model_request_prepared") => assert!(prepared.get("request").is_none()),
    }
    assert_eq!(host.monitor.first("run_finished").await["error_code"], "cancelled");
    assert!(host.log.projection().active_run_id.is_some());
    let (refusal, request) = host.order("compact").await;
    assert!(refusal.unwrap().starts_with("session.busy") && request.is_none());
}

#[tokio::test]
async fn a_second_run_fails_as_busy_without_ending_the_first() {
    let host = Host::new();
    let (first, mut second) = (host.order("steer").await.1.unwrap(), host.order("steer").await.1.unwrap());
    let meanwhile = async {
        let id = &host.monitor.first("run_started").await["run_id"];
        second.history =
            RunHistory::from_events(second.run_id.clone(), &host.log.load_after(0).await.unwrap()).unwrap();
        assert!(matches!(host.run(second).await, Err(RuntimeError::SessionBusy)));
        assert_eq!(host.monitor.first("error").await["code"], "session_busy");
        assert_eq!(host.monitor.act("cancel", id).await, None);
    };
    assert_eq!(tokio::join!(host.run(first), meanwhile).0.unwrap().status, "cancelled");
    assert_eq!(host.monitor.first("run_finished").await["status"], "cancelled");
}

#[tokio::test]
async fn an_error_that_the_log_never_sees_is_reported_with_its_text() {
    let host = Host::new();
    let request = TurnRequest { content: text(" "), ..host.order("steer").await.1.unwrap() };
    assert!(host.run(request).await.is_err());
    assert_eq!(host.monitor.first("run_finished").await["error"], "invalid input: text content is required");
}

/// The host's log, which sends the operator's cancel just as the run is parked.
struct CancelsAtTheWait<'a>(&'a Host);

#[async_trait::async_trait]
impl EventWriter for CancelsAtTheWait<'_> {
    async fn append(&self, events: Vec<Event>) -> Result<Vec<SessionEvent>, RuntimeError> {
        if let Some(Event::RunWaiting { run_id, .. }) = events.last() {
            assert_eq!(self.0.monitor.act("cancel", &json!(run_id)).await, None);
        }
        self.0.log.append(events).await
    }

    async fn append_at(&self, seq: u64, events: Vec<Event>) -> Result<Vec<SessionEvent>, RuntimeError> {
        self.0.log.append_at(seq, events).await
    }

    async fn load_after(&self, seq: u64) -> Result<Vec<SessionEvent>, RuntimeError> {
        self.0.log.load_after(seq).await
    }
}

fn host_that_asks() -> Host {
    Host { runtime: script::runtime_for("ask", &common::Lines::channel().1, None).unwrap(), ..Host::new() }
}

#[tokio::test]
async fn a_cancel_that_comes_as_the_run_is_parked_ends_the_wait() {
    let host = host_that_asks();
    let request = host.order("steer").await.1.unwrap();
    let outcome = host
        .bridge
        .run(&host.runtime, request, &CancelsAtTheWait(&host), CancellationToken::default())
        .await
        .unwrap();
    assert_eq!((outcome.status.as_str(), outcome.waiting_interaction_id), ("cancelled", None));
    assert!(host.log.projection().active_run_id.is_none());
}

#[tokio::test]
async fn a_steer_from_the_wait_is_dropped_when_the_approved_run_is_cancelled() {
    let host = host_that_asks();
    let request = host.order("steer").await.1.unwrap();
    let run = request.run_id.clone();
    let asked = host.run(request).await.unwrap().waiting_interaction_id;
    let order = |action| host.send(json!({"action": action, "turn": run, "request": asked, "text": "Stop"}));
    assert!(order("answer").await.0.unwrap().contains("approve or deny"));
    assert_eq!(order("steer").await.0, None);
    let resumed = order("approve").await.1.unwrap();
    assert!(order("approve").await.0.unwrap().contains("no longer waiting"));
    let cancelled = CancellationToken::default();
    cancelled.cancel();
    if let Err(error) = host.bridge.run(&host.runtime, resumed, &host.log, cancelled).await {
        panic!("{error}");
    }
    let projection = host.log.projection();
    assert!(projection.active_run_id.is_none() && projection.queued_inputs.is_empty());
    assert_eq!(host.monitor.first("tool_result").await["is_error"], true);
    assert_eq!(host.monitor.first("run_finished").await["status"], "cancelled");
}
