//! Wrappers that see what Ovo's events leave out: texts, arguments, results, tokens and failed attempts.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use ovo::{
    ConversationState, ErrorCode, LlmSampler, Message, OvoError, SampleEvent, SampleRequest, SampleResponse,
    SampleStream, is_empty_response,
};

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
        self.shared.with_turn(|turn| turn.on_message(&message));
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
