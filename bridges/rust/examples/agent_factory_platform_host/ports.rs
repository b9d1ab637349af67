//! What the platform asks of any host: identities, a profile, and a runtime for each run.

use std::sync::Arc;

use af_agent::ModelDescriptor;
use af_agent_platform::{
    AgentProfile, AgentProfileRevision, AgentProfileStore, AgentRuntimeProvider, AgentStore, CapabilityError,
    ResolvedCapabilities, RunCapabilities,
};
use af_agent_runtime::AgentRuntime;
use af_agent_session::{ContentBlock, Event};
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
    let profile = AgentProfile { id: profile, current_revision_id: id.parse()?, archived: false };
    store.create_profile(&owner.tenant_id, &owner.subject_id, profile, revision).await?;
    Ok(id)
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
