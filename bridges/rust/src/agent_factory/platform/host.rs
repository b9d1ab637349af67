//! Calling the host from the bridge's own threads.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use af_agent_platform::AgentPlatform;
use af_context::{
    ContextError, RequestContext, RunId, ScheduledContextProvider, SessionId, SubjectId, TenantId,
};
use tokio::runtime::Handle;

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Owner {
    pub tenant: TenantId,
    pub subject: SubjectId,
}

/// What the follower and the socket share of a session.
pub struct Reachable {
    pub owner: Owner,
    /// The run that the operator cancelled, and the last event before they did.
    pub cancelled: Option<(RunId, u64)>,
}

#[derive(Clone)]
pub struct Host {
    pub platform: AgentPlatform,
    pub sessions: Arc<Mutex<HashMap<SessionId, Reachable>>>,
    contexts: Arc<dyn ScheduledContextProvider>,
    runtime: Handle,
}

impl Host {
    pub fn new(
        platform: AgentPlatform,
        contexts: Arc<dyn ScheduledContextProvider>,
        runtime: Handle,
    ) -> Self {
        Self { platform, sessions: Arc::default(), contexts, runtime }
    }

    /// Runs on the host's runtime. Work that outlasts `patience` goes on, so no call is ever left half done.
    pub fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, RecvTimeoutError> {
        let (sender, result) = mpsc::channel();
        self.runtime.spawn(async move { sender.send(work.await).is_ok() });
        result.recv_timeout(patience)
    }

    /// As `run`, for a read: one that takes too long has failed.
    pub fn read<T: Send + 'static, E: Display>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, String> {
        match self.run(patience, async { work.await.map_err(|error| error.to_string()) }) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => {
                Err(format!("the platform gave no answer in {} s", patience.as_secs()))
            }
            Err(RecvTimeoutError::Disconnected) => {
                Err("the host's runtime has stopped, or its task panicked".into())
            }
        }
    }

    /// Never another owner's, whatever the host answers.
    pub async fn context_of(&self, owner: &Owner) -> Result<RequestContext, ContextError> {
        let request = format!("turnwatch-{}", crate::unique_id());
        let request = request.parse().map_err(|_| ContextError::Missing("request_id"))?;
        let context = self.contexts.resolve_scheduled(&owner.tenant, &owner.subject, &request, "en").await?;
        if context.tenant_id != owner.tenant || context.subject_id != owner.subject {
            return Err(ContextError::Rejected("the host gave another owner's context".into()));
        }
        Ok(context)
    }
}
