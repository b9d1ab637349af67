//! What the platform asks of any host: identities, a profile, and a runtime for each run.

use std::sync::Arc;

use af_agent::ModelDescriptor;
use af_agent_platform::{
    AgentProfile, AgentProfileRevision, AgentProfileStore, AgentRuntimeProvider, AgentStore, CapabilityError,
    ChildRunRequest, ResolvedCapabilities, RunCapabilities, RunRecord,
};
use af_agent_runtime::AgentRuntime;
use af_agent_session::{ContentBlock, DeliveryMode, Event, text};
use af_agent_store::PgAgentStore;
use af_context::{ContextError, RequestContext, RequestId, ScheduledContextProvider, SubjectId, TenantId};
use async_trait::async_trait;
use serde_json::json;

use crate::common::Lines;
use crate::{Result, script};

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Each tenant has one user.
pub fn context_of(tenant: &str) -> Result<RequestContext> {
    Ok(RequestContext {
        tenant_id: tenant.parse()?,
        subject_id: "user".parse()?,
        request_id: new_id().parse()?,
        locale: "en".into(),
        roles: Default::default(),
        entitlements: Default::default(),
    })
}

pub struct Contexts;

#[async_trait]
impl ScheduledContextProvider for Contexts {
    async fn resolve_scheduled(
        &self,
        tenant: &TenantId,
        _: &SubjectId,
        _: &RequestId,
        _: &str,
    ) -> std::result::Result<RequestContext, ContextError> {
        let context = match tenant.as_str() {
            "private" => Err("this tenant is not to be watched".into()),
            "mistaken" => context_of("acme"),
            tenant => context_of(tenant),
        };
        context.map_err(|error| ContextError::Rejected(error.to_string()))
    }
}

/// Returns the id of its revision.
pub async fn new_profile(store: &PgAgentStore, owner: &RequestContext) -> Result<String> {
    let (profile, revision) = profile()?;
    let id = revision.id.to_string();
    store.create_profile(&owner.tenant_id, &owner.subject_id, profile, revision).await?;
    Ok(id)
}

/// What a host's sub-agent provider stores. Returns the child's id. `recover_once` starts its run.
pub async fn new_child(
    store: &PgAgentStore,
    owner: &RequestContext,
    parent: &str,
    prompt: &str,
) -> Result<String> {
    let parents_run = store.latest_session_run(owner, parent).await?;
    let run = RunRecord {
        id: new_id().parse()?,
        session_id: new_id().parse()?,
        input_id: new_id().parse()?,
        status: "queued".into(),
        effective_options: None,
        usage_reservation_id: String::new(),
        lease_owner: None,
        lease_expires_at: None,
        ..parents_run.clone()
    };
    let input = Event::InputQueued {
        input_id: run.input_id.clone(),
        run_id: run.id.clone(),
        mode: DeliveryMode::Followup,
        content: text(prompt),
        explicit_skill: None,
    };
    let (profile, profile_revision) = profile()?;
    let request = ChildRunRequest {
        parent_session_id: parents_run.session_id,
        parent_run_id: parents_run.id,
        child_session_id: run.session_id.clone(),
        profile,
        profile_revision,
        provider: "example".into(),
        continuable: true,
        input,
        run,
    };
    Ok(store.create_child_run(owner, request).await?.session_id.into_string())
}

fn profile() -> Result<(AgentProfile, AgentProfileRevision)> {
    let (profile, id) = (new_id(), new_id());
    let off = json!({"enabled": false, "providers": []});
    let revision = serde_json::from_value(json!({
        "id": id, "profile_id": profile, "revision": 1,
        "name": "Example", "avatar": "", "description": "", "persona": "Helpful", "purpose": "Help",
        "output_policy": null, "reasoning_policy": "low",
        "model_policy": {"preferred": "scripted", "allowed": ["scripted"]},
        "limits": {"max_steps": 8, "max_tool_calls": 24, "max_tokens": 64000},
        "tool_policy": {"allow_all": true, "allowed": [], "require_confirmation": []},
        "skills": {}, "skill_packs": {}, "plugins": {}, "knowledge_bindings": [],
        "memory": {"mode": "disabled"}, "subagent": off, "collaboration": off,
        "runtime_manifest": {"system_prompt": "Help.", "tool_catalog_hash": "example"},
    }))?;
    Ok((AgentProfile { id: profile, current_revision_id: id.parse()?, archived: false }, revision))
}

pub struct Runtimes {
    pub store: Arc<PgAgentStore>,
    pub releases: Lines,
}

impl Runtimes {
    /// The run's prompt chooses its script. A run that has waited for a person is past that.
    async fn scripted(&self, context: &RequestContext, session: &str, run: &str) -> Result<AgentRuntime> {
        let mut prompt = String::new();
        for envelope in self.store.load_events(context, session, 0).await? {
            match envelope.event {
                Event::InputQueued { run_id, content, .. } if run_id == run => {
                    if let Some(ContentBlock::Text { text }) = content.first() {
                        prompt.clone_from(text);
                    }
                }
                Event::RunResumed { run_id, .. } if run_id == run => prompt.clear(),
                _ => {}
            }
        }
        Ok(script::runtime_for(&prompt, &self.releases, None)?)
    }
}

#[async_trait]
impl AgentRuntimeProvider for Runtimes {
    async fn run_capabilities(
        &self,
        _: &RequestContext,
    ) -> std::result::Result<RunCapabilities, CapabilityError> {
        let model = ModelDescriptor {
            id: "scripted".into(),
            provider: "example".into(),
            reasoning_efforts: ["low".into()].into(),
            input_modalities: ["text".into()].into(),
        };
        Ok(RunCapabilities { models: vec![model], ..RunCapabilities::default() })
    }

    async fn build(
        &self,
        context: &RequestContext,
        session: &str,
        run: &str,
        _: &AgentProfileRevision,
        _: ResolvedCapabilities,
        _: Option<&str>,
    ) -> std::result::Result<AgentRuntime, CapabilityError> {
        let runtime = self.scripted(context, session, run).await;
        runtime.map_err(|error| CapabilityError::InvalidProfile(error.to_string()))
    }
}
