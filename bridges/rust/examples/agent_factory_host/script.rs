//! What the scripted model does for each prompt. One that ends in "compaction" is a manual compaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use af_agent::testing::ScriptedModel;
use af_agent::{
    ChatModel, Hook, HookDecision, Tool, ToolExecutionContext, ToolExecutionOwner, ToolMeta, ToolRegistry,
    ToolRiskClass,
};
use af_agent_runtime::{AgentRuntime, EventWriter, RuntimeLimits};
use af_agent_session::{ApprovalMode, Event, SessionMetadata, SessionProjection};
use af_llm::{
    ChatMessage, CompletionRequest, CompletionResponse, FinishReason, FunctionCall, LlmError, Role, ToolCall,
};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::common::Lines;

type Step = Result<CompletionResponse, LlmError>;

pub fn runtime_for(
    prompt: &str,
    lines: &Lines,
    log: Option<Arc<dyn EventWriter>>,
) -> Result<AgentRuntime, String> {
    let say = |text: &str| Ok(ScriptedModel::response(ChatMessage::assistant(text)));
    let fail = |status, code: &str| {
        Err(LlmError::Api { status, body: json!({"error": {"code": code}}).to_string() })
    };
    let mut limits = RuntimeLimits::default();
    let mut steps = match prompt {
        "tools" => vec![call(&[
            ("calc", json!({"add": [1, 2]})),
            ("calc", json!({"add": []})),
            ("missing", json!({"x": 1})),
        ])],
        "hang" => vec![call(&[("wait", json!({}))])],
        "deaf" => vec![call(&[("wait", json!({"deaf": true}))])],
        "ask" => vec![call(&[("publish", json!({"path": "report.md"}))])],
        "hook" => vec![call(&[("calc", json!({"add": [40, 2], "check": true}))])],
        "hook much" => vec![call(&[("calc", json!({"check": true, "text": "word ".repeat(8000)}))])],
        "question" => {
            vec![call(&[("calc", json!({"question": "Which colour?", "options": ["Red", "Blue"]}))])]
        }
        "auth" | "broken compaction" => vec![fail(401, "invalid_api_key")],
        "retry" => vec![fail(429, "slow_down"), fail(503, "overloaded")],
        "give up" => (0..3).map(|_| fail(503, "overloaded")).collect(),
        "overflow" => vec![fail(400, "context_length_exceeded"), say("A summary.")],
        "overflow twice" => vec![
            fail(400, "context_length_exceeded"),
            say("A summary."),
            fail(400, "context_length_exceeded"),
        ],
        "filter" => vec![say("No.").map(|mut response| {
            response.choices[0].finish_reason = Some(FinishReason::ContentFilter);
            response
        })],
        "limit" => {
            limits.max_tokens = 10;
            Vec::new()
        }
        _ => Vec::new(),
    };
    steps.push(say("Done."));
    let model = Model {
        script: ScriptedModel::new(steps),
        hangs: AtomicBool::new(prompt == "think"),
        meddles_with: log.filter(|_| prompt == "conflicting compaction"),
    };
    let mut tools = ToolRegistry::new();
    for name in ["calc", "wait", "publish"] {
        tools.register(Arc::new(ExampleTool { name, lines: lines.clone() }))?;
    }
    let runtime = AgentRuntime::new(Arc::new(model), "scripted", "Help.");
    Ok(runtime
        .with_hooks(vec![Arc::new(Asks)])
        .with_tools(tools)
        .with_limits(limits)
        .with_approval_mode(ApprovalMode::ConfirmChanges))
}

fn call(calls: &[(&str, Value)]) -> Step {
    let calls = calls.iter().map(|(name, arguments)| ToolCall {
        id: uuid::Uuid::new_v4().to_string().parse().expect("the id is not blank"),
        kind: "function".into(),
        function: FunctionCall { name: (*name).into(), arguments: arguments.to_string() },
    });
    Ok(ScriptedModel::response(ChatMessage {
        tool_calls: Some(calls.collect()),
        ..ChatMessage::assistant("")
    }))
}

/// The scripted model, which says what it was given. It can hang once, or change the log while it answers.
struct Model {
    script: ScriptedModel,
    hangs: AtomicBool,
    meddles_with: Option<Arc<dyn EventWriter>>,
}

#[async_trait]
impl ChatModel for Model {
    async fn complete_streaming(
        &self,
        request: &CompletionRequest,
        deltas: UnboundedSender<(String, bool)>,
    ) -> Step {
        let last = request.messages.iter().rfind(|message| message.role == Role::User);
        let last = last.and_then(|message| message.content.as_deref()).unwrap_or_default();
        println!("model: {} messages, the user's last is {:?}", request.messages.len(), last);
        if self.hangs.swap(false, Ordering::SeqCst) {
            std::future::pending::<()>().await;
        }
        if let Some(log) = &self.meddles_with {
            let old = SessionProjection::replay(&log.load_after(0).await.expect("the log is read"))
                .expect("the log is valid")
                .metadata;
            let metadata = SessionMetadata { title: "Renamed".into(), version: old.version + 1, ..old };
            log.append(vec![Event::SessionMetadataUpdated { metadata }]).await.expect("the title is valid");
        }
        self.script.complete_streaming(request, deltas).await
    }
}

/// Puts a call with a `question` to a person, and has one with `check` approved, in a payload of its own.
struct Asks;

#[async_trait]
impl Hook for Asks {
    async fn before_tool(&self, context: &ToolExecutionContext, _: &str, arguments: &Value) -> HookDecision {
        if arguments["question"].is_string() {
            HookDecision::WaitForInput { kind: "question".into(), payload: arguments.clone() }
        } else if arguments["check"] == true && context.interaction_resolution.is_none() {
            HookDecision::WaitForInput { kind: "action".into(), payload: json!({"policy": "four eyes"}) }
        } else {
            HookDecision::Continue
        }
    }
}

/// `calc` adds, `publish` needs approval, and `wait` waits for a line on stdin: with `deaf`, even if cancelled.
struct ExampleTool {
    name: &'static str,
    lines: Lines,
}

#[async_trait]
impl Tool for ExampleTool {
    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        self.name
    }

    fn parameters(&self) -> Value {
        json!({"type": "object"})
    }

    fn output_schema(&self) -> Value {
        json!({})
    }

    fn meta(&self) -> ToolMeta {
        ToolMeta {
            core: true,
            timeout_secs: 3600,
            risk_class: if self.name == "publish" {
                ToolRiskClass::ConfirmedWrite
            } else {
                ToolRiskClass::Read
            },
            execution_owner: ToolExecutionOwner::Runtime,
            ..ToolMeta::default()
        }
    }

    async fn call(&self, arguments: Value) -> Result<Value, String> {
        println!("tool: {}", self.name);
        match (self.name, arguments["add"].as_array()) {
            ("wait", _) => Ok(json!(self.lines.next().await)),
            ("calc", Some(terms)) if !terms.is_empty() => {
                Ok(json!(terms.iter().filter_map(Value::as_i64).sum::<i64>()))
            }
            ("calc", _) => Err("nothing to add".into()),
            _ => Ok(json!("published")),
        }
    }

    async fn call_with_context(
        &self,
        context: &ToolExecutionContext,
        arguments: Value,
    ) -> Result<Value, String> {
        let listens = arguments["deaf"] != true;
        tokio::select! {
            result = self.call(arguments) => result,
            () = context.cancellation.cancelled(), if listens => Err("stopped early".into()),
        }
    }
}
