//! What the mock model does for each prompt.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use ovo::{
    CompactionOutcome, CompactionStrategy, ErrorCode, InProcessHost, LlmSampler, Message, MockSampler,
    OvoError, Role, SampleRequest, SampleResponse, SampleStream, SharedTool, TokenThreshold, ToolCall,
    ToolCallId, TurnOptions, response_to_stream,
};
use serde_json::{Value, json};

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
    let spawn = ("spawn_agent", json!({"prompt": "Add up", "label": "adder"}));
    let shell = |command| ("shell", json!({"command": command}));
    match prompt {
        "deploy" => call(&[("shell", json!({"command": "make deploy", "stdin": "yes\n".repeat(20_000)}))]),
        "release" => call(&[shell("git tag v2"), shell("git push"), shell("cargo publish")]),
        "fail early" => call(&[("missing", json!({})), ("calc", json!({})), ("wait", json!({}))]),
        "no budget" | "too deep" => call(&[spawn]),
        "too many" => {
            call(&[spawn.clone(), spawn]);
            call(&[("wait", json!({}))]);
            mock.push_text("It is 3.");
        }
        "no such agent" => call(&[("spawn_agent", json!({"prompt": "Add up", "agent_type": "nobody"}))]),
        "tools" => call(&[sum, ("calc", json!({})), ("missing", json!({}))]),
        "hang" => call(&[sum, ("wait", json!({}))]),
        "deaf" => call(&[("wait", json!({"deaf": true}))]),
        "loop" => (0..16).for_each(|_| call(std::slice::from_ref(&sum))),
        "auth" => (0..2).for_each(|_| fail(ErrorCode::LlmAuth, 401, "the key has expired")),
        "retry" => (0..2).for_each(|_| fail(ErrorCode::LlmProvider, 503, "overloaded")),
        "give up" => (0..3).for_each(|_| fail(ErrorCode::LlmProvider, 503, "overloaded")),
        "delegate" | "delegate hang" => {
            call(&[spawn]);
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
    Ok(Model { mock, hangs: prompt == "think", stalls: prompt == "stall" })
}

pub fn spawner_for(prompt: &str, model: Arc<Model>, tools: Vec<SharedTool>) -> InProcessHost {
    let host = InProcessHost::new(model, tools);
    match prompt {
        "no budget" => host.with_agent_budget(0),
        "too deep" => host.with_max_spawn_depth(Some(0)),
        "too many" => host.with_max_concurrent_children(Some(1)),
        _ => host,
    }
}

/// The mock, which says what it was given, and which can hang.
pub struct Model {
    mock: MockSampler,
    hangs: bool,
    stalls: bool,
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
        if let Some(result) = request.messages.last().filter(|message| message.role == Role::Tool) {
            println!("last result: {:?}", result.text());
        }
        if self.hangs {
            request.cancel.cancelled().await;
        }
        self.mock.sample(request).await
    }

    async fn sample_stream(&self, request: SampleRequest) -> Result<SampleStream, OvoError> {
        let events = response_to_stream(self.sample(request).await?);
        Ok(if self.stalls { Box::pin(events.take(1).chain(stream::pending())) } else { events })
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
