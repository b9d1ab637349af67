//! A host on `af-agent-platform` and Postgres, with the scripted model of `agent_factory_host`.
//!
//!     agent_factory_platform_host TENANT_URL WORKER_URL [URL_FOR_THE_BRIDGE]
//!
//! Each line of stdin is a command, and is answered on stdout:
//!
//!     new TENANT                   creates a session. The tenants `private` and `mistaken` get no context
//!     say TENANT SESSION PROMPT    starts a run
//!     child TENANT SESSION PROMPT  gives the session's active run a child
//!     fork TENANT SESSION
//!     delete TENANT SESSION
//!     go                           ends a `wait` tool

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "the platform keeps its events in Postgres")]
mod common;
mod ports;
#[path = "../agent_factory_host/script.rs"]
mod script;

use std::sync::Arc;
use std::time::Duration;

use af_agent_platform::{AgentPlatform, AgentPlatformDependencies, PassthroughCapabilities};
use af_agent_session::{DeliveryMode, text};
use af_agent_store::PgAgentStore;
use turnwatch_bridge::PlatformBridge;

use crate::common::Lines;
use crate::ports::{Contexts, Runtimes, context_of, new_child, new_id, new_profile};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, tenant_url, worker_url, other @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: agent_factory_platform_host TENANT_URL WORKER_URL [URL_FOR_THE_BRIDGE]".into());
    };
    let store = Arc::new(PgAgentStore::connect_with_roles(tenant_url, worker_url, 4).await?);
    store.migrate().await?;
    let ((go, releases), contexts) = (Lines::channel(), Arc::new(Contexts));
    let platform = AgentPlatform::new(AgentPlatformDependencies {
        store: store.clone(),
        profiles: store.clone(),
        memory: store.clone(),
        usage: store.clone(),
        runtimes: Arc::new(Runtimes { store: store.clone(), releases }),
        capabilities: Arc::new(PassthroughCapabilities),
        attachments: None,
        contexts: contexts.clone(),
    });

    let _bridge = PlatformBridge::start(platform.clone(), contexts, other.first().unwrap_or(worker_url));

    tokio::spawn(recover(platform.clone()));
    let lines = Lines::of_stdin();
    while let Some(line) = lines.next().await {
        let done = match line.as_str() {
            "go" => go.send(line).map(|()| String::new()).map_err(Into::into),
            _ => obey(&line, &platform, &store).await,
        };
        println!("done: {}", done.unwrap_or_else(|error| format!("error: {error}")));
    }
    Ok(())
}

/// Every host on the platform does this, for runs that were queued or whose worker died.
async fn recover(platform: AgentPlatform) {
    loop {
        if let Err(error) = platform.recover_once("example", 60).await {
            println!("recovery: {error}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Returns the id of the session or run that it made.
async fn obey(line: &str, platform: &AgentPlatform, store: &PgAgentStore) -> Result<String> {
    let [command, tenant, rest @ ..] = &line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
        return Err("a command needs a tenant".into());
    };
    let context = context_of(tenant)?;
    Ok(match (*command, rest) {
        ("new", []) => {
            platform.create_session(&context, &new_profile(store, &context).await?).await?.id.into_string()
        }
        ("say", [session, prompt]) => {
            let mode = DeliveryMode::Followup;
            platform
                .submit_input(&context, session, text(*prompt), mode, None, &new_id())
                .await?
                .run_id
                .into_string()
        }
        ("child", [session, prompt]) => new_child(store, &context, session, prompt).await?,
        ("fork", [session]) => platform.fork_session(&context, session, 0).await?.id.into_string(),
        ("delete", [session]) => platform.delete_session(&context, session).await.map(|()| String::new())?,
        _ => return Err("no such command".into()),
    })
}
