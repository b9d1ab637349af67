//! What the mock model does for each prompt.

use std::sync::Arc;

use async_trait::async_trait;
use ovo::{
    CompactionOutcome, CompactionStrategy, DynTool, ErrorCode, LlmSampler, Message, MockSampler, OvoError,
    Role, SampleRequest, SampleResponse, TokenThreshold, ToolCall, ToolCallContext, ToolCallId, ToolMetadata,
    ToolResult, TurnOptions,
};
use serde_json::{Value, json};

use crate::common::Lines;

pub fn model_for(prompt: &str, options: &mut TurnOptions) -> Result<Model, OvoError> {
    let mock = MockSampler::new();
    let call = |calls: &[(&str, Value)]| {
        let calls = calls.iter().enumerate().map(|(number, (name, arguments))| ToolCall {
            id: ToolCallId::new(format!("call_{number}")).expect("the id is not blank"),
            name: (*name).into(),
            arguments: arguments.clone(),
        });
        mock.push_tools(Message::assistant_tools(calls.collect()));
    };
    let fail =
        |code, status, message: &str| mock.push_error(OvoError::new(code, message).with_http_status(status));
    let sum = ("calc", json!({"expr": "1+2"}));
    match prompt {
        "tools" => call(&[sum, ("calc", json!({})), ("missing", json!({}))]),
        "hang" => call(&[sum, ("wait", json!({}))]),
        "deaf" => call(&[("wait", json!({"deaf": true}))]),
        "loop" => (0..16).for_each(|_| call(std::slice::from_ref(&sum))),
        "auth" => (0..2).for_each(|_| fail(ErrorCode::LlmAuth, 401, "the key has expired")),
        "retry" => (0..2).for_each(|_| fail(ErrorCode::LlmProvider, 503, "overloaded")),
        "give up" => (0..3).for_each(|_| fail(ErrorCode::LlmProvider, 503, "overloaded")),
        "delegate" | "delegate hang" => {
            call(&[("spawn_agent", json!({"prompt": "Add up", "label": "adder"}))]);
            call(&[if prompt == "delegate" { sum } else { ("wait", json!({})) }]);
            mock.push_text("It is 3.");
        }
        "threshold" => options.compaction = Some(Arc::new(ovo::MaxMessages::new(2)?)),
        "broken compaction" => options.compaction = Some(Arc::new(Broken)),
        "overflow" => {
            options.compaction = Some(Arc::new(TokenThreshold::new(1_000_000, 2)?));
            options.context_window_tokens = Some(4);
        }
        _ => {}
    }
    mock.push_text("Done.");
    Ok(Model { mock, hangs: prompt == "think" })
}

/// The mock, which says what it was given, and which can hang.
pub struct Model {
    mock: MockSampler,
    hangs: bool,
}

#[async_trait]
impl LlmSampler for Model {
    async fn sample(&self, request: SampleRequest) -> Result<SampleResponse, OvoError> {
        let last = request.messages.iter().rfind(|message| message.role == Role::User).map(Message::text);
        println!(
            "model: {} messages, the user's last is {:?}",
            request.messages.len(),
            last.unwrap_or_default()
        );
        if self.hangs {
            request.cancel.cancelled().await;
        }
        self.mock.sample(request).await
    }
}

pub struct Wait(pub Lines);

#[async_trait]
impl DynTool for Wait {
    fn name(&self) -> &str {
        "wait"
    }

    fn description(&self) -> &str {
        "Waits for a line on stdin. With `deaf`, it ignores a cancel."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object"})
    }

    fn metadata(&self) -> ToolMetadata {
        ToolMetadata::read_only()
    }

    async fn call(&self, context: ToolCallContext, arguments: Value) -> Result<ToolResult, OvoError> {
        tokio::select! {
            line = self.0.next() => Ok(ToolResult::text(line.unwrap_or_default())),
            () = context.cancel.cancelled(), if arguments["deaf"] != true => Err(ovo::tools::error::codes::cancelled()),
        }
    }
}

struct Broken;

impl CompactionStrategy for Broken {
    fn name(&self) -> &'static str {
        "broken"
    }

    fn should_compact(&self, _: &[Message], _: u64) -> bool {
        true
    }

    fn compact(&self, _: Vec<Message>) -> Result<CompactionOutcome, OvoError> {
        Err(OvoError::new(ErrorCode::CompactionFailed, "the summariser is down"))
    }
}
