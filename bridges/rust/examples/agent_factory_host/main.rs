//! An Agent Factory host on the scripted model. Each line of stdin is a prompt; see `script.rs` for those
//! that do more than answer.
//!
//!     agent_factory_host SESSION [EVENT_FILE]
//!     agent_factory_host --codes

mod codes;
#[path = "../common/mod.rs"]
mod common;
mod log;
mod script;

use std::sync::Arc;

use af_agent_runtime::{CancellationToken, EventWriter, RunHistory, TurnRequest, failure_events};
use af_agent_session::{DeliveryMode, Event, InteractionResolution, text};
use af_context::{InputId, RequestContext, RunId};
use turnwatch_bridge::AgentFactoryBridge;

use crate::log::Log;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let session =
        std::env::args().nth(1).ok_or("usage: agent_factory_host SESSION [EVENT_FILE] | --codes")?;
    if session == "--codes" {
        codes::print();
        return Ok(());
    }
    let (lines, file) = (common::Lines::of_stdin(), common::event_file()?);
    let log = Arc::new(Log::new(session.parse()?, move |event| common::write_event(file.as_ref(), event)));
    log.append(vec![Event::SessionCreated { profile_revision_id: "example".parse()? }]).await?;
    let bridge = AgentFactoryBridge::open(session.parse()?);
    loop {
        let (prompt, request) = tokio::select! {
            line = lines.next() => match line {
                Some(line) => (line.clone(), request_for(&line, &log).await?),
                None => return Ok(()),
            },
            order = bridge.order() => match bridge.carry_out(order, &*log, context()?).await? {
                Some(request) => (String::new(), request),
                None => continue,
            },
        };
        let runtime = script::runtime_for(&prompt, &lines, Some(log.clone()))?;
        match bridge.run(&runtime, request, &*log, CancellationToken::default()).await {
            Ok(outcome) => println!("end: {}", outcome.status),
            Err(error) => {
                log.append(failure_events(&log.projection(), error.code())).await?;
                println!("end: {error}");
            }
        }
    }
}

/// Queues a prompt. If the run waits for approval, the line is the answer instead: `yes` or anything else.
async fn request_for(line: &str, log: &Log) -> Result<TurnRequest> {
    let projection = log.projection();
    let input_id: InputId = format!("input-{}", projection.last_seq).parse()?;
    let run_id: RunId = projection.active_run_id.unwrap_or(format!("run-{}", projection.last_seq).parse()?);
    let events = match projection.waiting_interaction_id {
        Some(interaction_id) => vec![
            Event::InteractionResolved {
                run_id: run_id.clone(),
                interaction_id: interaction_id.clone(),
                resolution: if line == "yes" {
                    InteractionResolution::Confirmed
                } else {
                    InteractionResolution::Rejected
                },
                payload: serde_json::Value::Null,
            },
            Event::RunResumed { run_id: run_id.clone(), interaction_id },
        ],
        None => vec![Event::InputQueued {
            input_id: input_id.clone(),
            run_id: run_id.clone(),
            mode: DeliveryMode::Followup,
            content: text(line),
            explicit_skill: None,
        }],
    };
    log.append(events).await?;
    Ok(TurnRequest {
        compact: line.ends_with("compaction"),
        context: context()?,
        session_id: log.session.clone(),
        history: RunHistory::from_events(run_id.clone(), &log.load_after(0).await?)?,
        run_id,
        input_id,
        content: text(line),
    })
}

fn context() -> Result<RequestContext> {
    Ok(RequestContext {
        tenant_id: "example".parse()?,
        subject_id: "operator".parse()?,
        request_id: "request".parse()?,
        locale: "en".into(),
        roles: Default::default(),
        entitlements: Default::default(),
    })
}
