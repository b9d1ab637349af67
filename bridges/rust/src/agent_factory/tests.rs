use af_agent::ChatModel;
use af_llm::{CompletionRequest, CompletionResponse, LlmError};
use serde_json::Value;

use super::*;
use crate::testing::Monitor;

#[path = "../../examples/agent_factory_host/log.rs"]
mod log;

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
        tokio::join!(self.monitor.act(action, &Value::Null), host)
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
