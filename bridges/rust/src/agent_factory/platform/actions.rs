//! The operator's actions, as calls to the platform in the name of the session's owner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use af_agent_platform::{AgentStoreError, PlatformError};
use af_agent_session::{DeliveryMode, InteractionKind, InteractionResolution, text};
use af_context::{InteractionId, RequestContext, RunId, SessionId};
use serde_json::Value;

use super::host::{Host, Owner};
use crate::agent_factory::deed::resolution;
use crate::agent_factory::{BUSY, NO_RUN};
use crate::control::{Action, Answer, NOT_WAITING, Request};
use crate::{lock, warn};

/// For the check, and again for the call. Together they are less than the five seconds that turnwatch waits.
const PATIENCE: Duration = Duration::from_secs(2);
const TRIES: u32 = 6;

enum Call {
    Cancel { run: RunId, after: u64 },
    Submit(DeliveryMode),
    Compact,
    Resolve(InteractionId, InteractionResolution, Value),
}

struct Errand {
    host: Host,
    session: SessionId,
    owner: Owner,
    request: Request,
    /// The same for each try, so that an input is taken once even if the answer to an earlier try was lost.
    key: String,
}

/// A refusal means that nothing was done, or will be. When that is not certain, the log is left to tell.
pub fn act(host: &Host, request: Request) -> Answer {
    let session: SessionId = request.session.parse().map_err(|_| "the action names no session")?;
    let owner = lock(&host.sessions).get(&session).map(|reachable| reachable.owner.clone());
    let owner = owner.ok_or("this host does not follow that session")?;
    let key = format!("turnwatch-{}", crate::unique_id());
    let errand = Arc::new(Errand { host: host.clone(), session, owner, request, key });
    let checking = errand.clone();
    let checked = host.read(PATIENCE, async move { checking.check().await })?;
    host.run(PATIENCE, async move { errand.carry_out(checked).await }).unwrap_or(Ok(()))
}

impl Errand {
    /// The call to make, if the session is still as the operator saw it.
    async fn check(&self) -> Result<(RequestContext, Call), String> {
        let (platform, request) = (&self.host.platform, &self.request);
        let context = self.host.context_of(&self.owner).await.map_err(|error| error.to_string())?;
        let session =
            platform.get_session(&context, &self.session).await.map_err(|error| error.to_string())?;
        let active = session.active_run_id;
        request.is_for(active.as_deref())?;
        let call = match (request.action, active) {
            (Action::Cancel, Some(run)) => Call::Cancel { run, after: session.last_event_seq },
            (Action::Cancel, None) => return Err(NO_RUN.into()),
            (Action::Steer, Some(_)) => Call::Submit(DeliveryMode::Steer),
            (Action::Steer, None) => Call::Submit(DeliveryMode::Followup),
            // The platform would queue it, to run at a time that nobody chose.
            (Action::Compact, Some(_)) => return Err(BUSY.into()),
            (Action::Compact, None) => Call::Compact,
            (Action::Approve | Action::Deny | Action::Answer, active) => {
                let pending =
                    platform.list_interactions(&context, &self.session, Some("pending"), 200, None).await;
                let pending = pending.map_err(|error| error.to_string())?;
                let named = |id: &str| {
                    pending.iter().find(|each| each.id == id && Some(&each.run_id) == active.as_ref())
                };
                let id = request.decides(active.as_deref(), |id| named(id).is_some())?;
                let interaction = named(id).ok_or(NOT_WAITING)?;
                let (resolution, payload) =
                    resolution(request, interaction.kind == InteractionKind::UserQuestion.as_str())?;
                self.let_worker_go(&context, &interaction.run_id).await.map_err(|error| error.to_string())?;
                Call::Resolve(interaction.id.clone(), resolution, payload)
            }
        };
        Ok((context, call))
    }

    /// A request shows just before its worker gives up the run's lease. The platform would resume the run under
    /// that lease, and then lose it. A dead worker never gives it up, so this waits only a moment.
    async fn let_worker_go(&self, context: &RequestContext, run: &RunId) -> Result<(), PlatformError> {
        let deadline = Instant::now() + PATIENCE / 2;
        while self.host.platform.get_run(context, &self.session, run).await?.lease_owner.is_some()
            && Instant::now() < deadline
        {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Ok(())
    }

    async fn carry_out(&self, (mut context, mut call): (RequestContext, Call)) -> Answer {
        let mut may_have_landed = false;
        for attempt in 1.. {
            let Err(error) = self.send(&context, &call).await else { break };
            let passes = matches!(
                error,
                PlatformError::Store(AgentStoreError::Conflict(_) | AgentStoreError::Unavailable(_))
            );
            may_have_landed |= !is_refusal(&error, &call);
            if !passes || attempt == TRIES {
                warn(format_args!("an action on session {} failed: {error}", self.session));
                return if may_have_landed { Ok(()) } else { Err(error.to_string()) };
            }
            tokio::time::sleep(Duration::from_millis(10 << attempt)).await;
            match self.check().await {
                Ok(checked) => (context, call) = checked,
                Err(_) if may_have_landed => break,
                Err(reason) => return Err(reason),
            }
        }
        Ok(())
    }

    async fn send(&self, context: &RequestContext, call: &Call) -> Result<(), PlatformError> {
        let (platform, session, key) = (&self.host.platform, &self.session, &self.key);
        match call {
            Call::Cancel { run, after } => {
                if let Some(reachable) = lock(&self.host.sessions).get_mut(session) {
                    reachable.cancelled = Some((run.clone(), *after));
                }
                platform.cancel_run(context, session, run).await.map(drop)
            }
            Call::Submit(mode) => platform
                .submit_input(context, session, text(&self.request.text), *mode, None, key)
                .await
                .map(drop),
            Call::Compact => platform.compact_session(context, session, key).await.map(drop),
            Call::Resolve(id, resolution, payload) => {
                platform.resolve_interaction(context, id, *resolution, payload.clone()).await.map(drop)
            }
        }
    }
}

/// Whether the error shows that the call had no effect.
fn is_refusal(error: &PlatformError, call: &Call) -> bool {
    match (call, error) {
        (_, PlatformError::Store(AgentStoreError::Unavailable(_)) | PlatformError::Dependency(_)) => false,
        // The platform stores a cancel before its other steps, and an answer before it reserves usage.
        (Call::Cancel { .. }, _) | (Call::Resolve(..), PlatformError::Usage(_)) => false,
        _ => true,
    }
}
