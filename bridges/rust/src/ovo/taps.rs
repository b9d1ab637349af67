//! Wrappers that see what Ovo's events leave out: texts, arguments, results, tokens and failed attempts.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use ovo::{
    Agent, ConversationState, DynTool, ErrorCode, LlmSampler, Message, OvoError, SampleEvent, SampleRequest,
    SampleResponse, SampleStream, SharedTool, ToolCallContext, ToolDefinition, ToolMetadata, ToolRegistry,
    ToolResult, ToolStream, drain_with_progress, is_empty_response, with_progress,
};
use serde_json::Value;

use super::Shared;
use super::turn::{Phase, usage_event};

pub(super) struct TappedState<'a> {
    pub inner: &'a mut dyn ConversationState,
    pub shared: &'a Shared,
}

impl ConversationState for TappedState<'_> {
    fn messages(&self) -> &[Message] {
        self.inner.messages()
    }

    fn append(&mut self, message: Message) {
        self.shared.on_message(&message);
        self.inner.append(message);
    }

    fn replace(&mut self, messages: Vec<Message>) {
        self.inner.replace(messages);
    }

    fn token_estimate(&self) -> u64 {
        self.inner.token_estimate()
    }
}

pub(super) struct TappedSampler<'a> {
    pub inner: &'a dyn LlmSampler,
    pub shared: &'a Shared,
}

impl TappedSampler<'_> {
    async fn sampling<T>(&self, call: impl Future<Output = T>) -> T {
        self.shared.with_turn(|turn| turn.phase = Phase::Sampling);
        let result = call.await;
        self.shared.with_turn(|turn| turn.phase = Phase::Acting);
        result
    }
}

#[async_trait]
impl LlmSampler for TappedSampler<'_> {
    async fn sample(&self, request: SampleRequest) -> Result<SampleResponse, OvoError> {
        let response = self.sampling(self.inner.sample(request)).await?;
        if let Some(event) = usage_event(&response.usage) {
            self.shared.reporter.emit(event);
        }
        Ok(response)
    }

    async fn sample_stream(&self, request: SampleRequest) -> Result<SampleStream, OvoError> {
        let stream = self.sampling(self.inner.sample_stream(request)).await?;
        let reporter = self.shared.reporter.clone();
        Ok(Box::pin(stream.inspect(move |event| {
            if let SampleEvent::Usage(usage) = event
                && let Some(event) = usage_event(usage)
            {
                reporter.emit(event);
            }
        })))
    }
}

/// The same agent, with tools that tell their results as soon as they have them.
pub(super) fn with_tapped_tools(agent: &Agent, shared: &Arc<Shared>) -> Agent {
    let tools = agent.tools().names().into_iter().filter_map(|name| agent.tools().get(&name));
    let tapped = tools.map(|inner| Arc::new(TappedTool { inner, shared: shared.clone() }) as SharedTool);
    let registry = ToolRegistry::from_tools(tapped.collect());
    Agent::new(agent.definition().clone(), agent.system_prompt().into(), Arc::new(registry))
}

struct TappedTool {
    inner: SharedTool,
    shared: Arc<Shared>,
}

#[async_trait]
impl DynTool for TappedTool {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn description(&self) -> &str {
        self.inner.description()
    }

    fn parameters(&self) -> Value {
        self.inner.parameters()
    }

    fn metadata(&self) -> ToolMetadata {
        self.inner.metadata()
    }

    fn definition(&self) -> ToolDefinition {
        self.inner.definition()
    }

    async fn call(&self, context: ToolCallContext, arguments: Value) -> Result<ToolResult, OvoError> {
        self.inner.call(context, arguments).await
    }

    /// Ovo too reads the whole stream before it uses any of it.
    async fn execute(&self, context: ToolCallContext, arguments: Value) -> ToolStream {
        let call = self.shared.with_turn(|turn| turn.on_tool_start(self.name(), &arguments)).flatten();
        let stream = self.inner.execute(context, arguments).await;
        let Some(call) = call else { return stream };
        let (shared, key) = (self.shared.clone(), call.clone());
        let watched = stream.inspect(move |item| {
            if !item.is_terminal() {
                shared.with_turn(|turn| turn.calls.on_progress(&key));
            }
        });
        let (progress, result) = drain_with_progress(Box::pin(watched)).await;
        self.shared.with_turn(|turn| turn.calls.on_returned(&call, &result));
        with_progress(progress, || async { result })
    }
}

pub(super) struct Attempts<S> {
    pub inner: Arc<S>,
    pub shared: Arc<Shared>,
}

impl<S> Attempts<S> {
    fn failed(&self, error: &OvoError) {
        self.shared.with_turn(|turn| turn.on_attempt_failed(error));
    }
}

#[async_trait]
impl<S: LlmSampler> LlmSampler for Attempts<S> {
    async fn sample(&self, request: SampleRequest) -> Result<SampleResponse, OvoError> {
        let response = self.inner.sample(request).await.inspect_err(|error| self.failed(error))?;
        if is_empty_response(&response.message) {
            // As `RetryingSampler` words it, so that its last attempt is not counted twice.
            self.failed(&OvoError::new(ErrorCode::LlmEmptyResponse, "empty model response"));
        }
        Ok(response)
    }

    async fn sample_stream(&self, request: SampleRequest) -> Result<SampleStream, OvoError> {
        self.inner.sample_stream(request).await.inspect_err(|error| self.failed(error))
    }
}
