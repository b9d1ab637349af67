use std::sync::mpsc;
use std::time::Duration;

use ovo::{
    AlwaysDeny, ApprovalDecision, ApprovalGate, ApprovalPolicy, AutoApprove, DynTool, ToolCall,
    ToolCallContext, ToolCallId, ToolMetadata, ToolResult,
};

use super::*;

/// Notes its calls. One with `hang` overruns the tool's time limit.
#[derive(Default)]
struct Tool(Mutex<Vec<Value>>);

#[async_trait]
impl DynTool for Tool {
    fn name(&self) -> &str {
        "tool"
    }

    fn description(&self) -> &str {
        "A tool."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object"})
    }

    fn metadata(&self) -> ToolMetadata {
        let mut metadata = ToolMetadata::default();
        metadata.timeout = Some(Duration::from_millis(1));
        metadata
    }

    async fn call(&self, _: ToolCallContext, arguments: Value) -> Result<ToolResult, OvoError> {
        if arguments == "hang" {
            std::future::pending::<()>().await;
        }
        lock(&self.0).push(arguments);
        Ok(ToolResult::text("ok"))
    }
}

enum Gate {
    Waits,
    AllowsAfterBlocking(Mutex<mpsc::Receiver<()>>),
}

#[async_trait]
impl ApprovalGate for Gate {
    async fn approve(
        &self,
        _: &dyn DynTool,
        _: &ToolMetadata,
        _: &Value,
    ) -> Result<ApprovalDecision, OvoError> {
        match self {
            Self::Waits => std::future::pending().await,
            Self::AllowsAfterBlocking(release) => lock(release).recv().unwrap(),
        }
        Ok(ApprovalDecision::Allow)
    }
}

/// One step whose calls all have the same id. Gives the calls that ran, and what the model was told of each.
async fn step(
    bridge: &OvoBridge,
    gate: impl ApprovalGate + 'static,
    calls: &[&str],
) -> (Vec<Value>, Vec<String>) {
    let (model, tool, mut state) =
        (MockSampler::new(), Arc::new(Tool::default()), VecConversationState::new());
    let call = |text: &&str| ToolCall {
        id: ToolCallId::new("c").unwrap(),
        name: "tool".into(),
        arguments: json!(text),
    };
    model.push_tools(Message::assistant_tools(calls.iter().map(call).collect()));
    model.push_text("Done.");
    let agent = AgentBuilder::named("test").model("mock").instructions("Help.").tools(vec![tool.clone()]);
    let options =
        TurnOptions::default().with_approval(Arc::new(gate)).with_approval_policy(ApprovalPolicy::Always);
    bridge
        .run_turn(&agent.build().unwrap(), &model, &mut state, TurnInput::Text("Go".into()), options)
        .await
        .unwrap();
    let results = state.messages().iter().filter(|message| message.role == Role::Tool);
    (lock(&tool.0).clone(), results.map(Message::text).collect())
}

/// The reason, if it is refused.
async fn decide(monitor: &Monitor, action: &str, text: &str) -> Option<String> {
    let turn = &monitor.first("turn_started").await["turn"];
    let request = monitor.first_where(|line| line["text"] == format!("tool {}", json!(text))).await;
    monitor.send(json!({"action": action, "turn": turn, "request": request["request"]})).await
}

#[tokio::test]
async fn a_gate_that_answers_at_once_asks_nobody_and_each_call_has_its_own_result() {
    let (monitor, bridge) = open();
    assert_eq!(step(&bridge, AlwaysDeny, &["one"]).await.0, [] as [Value; 0]);
    let (ran, told) = step(&bridge, AutoApprove, &["hang", "two"]).await;
    drop(bridge);
    assert_eq!(ran, ["two"]);
    assert_eq!(values(&monitor, "request_opened", "text"), [] as [Value; 0]);
    assert_eq!(values(&monitor, "call_ended", "outcome"), ["denied", "ok", "failed"]);
    let timeout = monitor.first_where(|line| line["outcome"] == "failed").await;
    assert_eq!(timeout["call"], values(&monitor, "call_started", "call")[1]);
    assert_eq!(told[0], format!("error: tool.timeout: {}", timeout["output"].as_str().unwrap()));
}

#[tokio::test]
async fn calls_with_one_id_are_decided_apart_and_once() {
    let (monitor, bridge) = open();
    let bridge = bridge.with_approve();
    let operator = async {
        assert_eq!(decide(&monitor, "approve", "two").await, None);
        assert!(decide(&monitor, "deny", "two").await.unwrap().contains("no longer waiting"));
        assert_eq!(decide(&monitor, "deny", "one").await, None);
    };
    let (ran, told) = tokio::join!(step(&bridge, Gate::Waits, &["one", "two"]), operator).0;
    assert_eq!(ran, ["two"]);
    assert_eq!(told, ["error: tool.approval_denied: approval denied for tool tool", "ok"]);
}

#[tokio::test]
async fn the_operator_overrules_no_gate_unless_the_host_says_so() {
    let (monitor, bridge) = open();
    let operator = async {
        assert!(decide(&monitor, "approve", "one").await.unwrap().contains("with_approve"));
        assert_eq!(decide(&monitor, "deny", "one").await, None);
    };
    assert!(tokio::join!(step(&bridge, Gate::Waits, &["one"]), operator).0.0.is_empty());
    let offered = monitor.first_where(|line| line["agent"].is_object()).await;
    assert_eq!(offered["agent"]["actions"], json!(["cancel", "compact", "steer", "deny", "deny_message"]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_gate_that_blocks_its_thread_shows_and_its_late_yes_starts_nothing_after_a_cancel() {
    let (monitor, bridge) = open();
    let bridge = bridge.with_approve();
    let (release, released) = mpsc::channel();
    let gate = Gate::AllowsAfterBlocking(released.into());
    let host = tokio::spawn(async move { step(&bridge, gate, &["one"]).await });
    assert!(decide(&monitor, "approve", "one").await.unwrap().contains("blocks its thread"));
    let turn = &monitor.first("turn_started").await["turn"];
    assert_eq!(monitor.act("cancel", turn).await, None);
    assert!(monitor.act("steer", turn).await.unwrap().contains("being cancelled"));
    release.send(()).unwrap();
    assert!(host.await.unwrap().0.is_empty());
    assert_eq!(monitor.first("turn_ended").await["outcome"], "cancelled");
    assert_eq!(values(&monitor, "request_closed", "answer"), [Value::Null]);
}
