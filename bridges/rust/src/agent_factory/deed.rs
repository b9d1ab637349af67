//! What an order writes to the log of a session that is idle, or that waits for a person.

use af_agent_runtime::cancel_events;
use af_agent_session::{
    ContentBlock, DeliveryMode, Event, InteractionKind, InteractionResolution, SessionEvent,
    SessionProjection, text,
};
use af_context::{InputId, InteractionId, RunId};
use serde_json::{Value, json};

use super::{BUSY, NO_RUN};
use crate::control::{Action, NOT_WAITING, Request};

pub struct Deed {
    pub events: Vec<Event>,
    /// The run that the host should then start, or take up again.
    pub run: Option<RunId>,
}

impl Deed {
    /// The ids are for a new input and a new run. An error is the reason for a refusal.
    pub fn of(
        request: &Request,
        projection: &SessionProjection,
        log: &[SessionEvent],
        (input_id, new_run): (InputId, RunId),
    ) -> Result<Self, String> {
        let queued = |run_id: &RunId, mode| Event::InputQueued {
            input_id,
            run_id: run_id.clone(),
            mode,
            content: if request.action == Action::Compact { Vec::new() } else { text(&request.text) },
            explicit_skill: None,
        };
        let Some(run) = &projection.active_run_id else {
            return match request.action {
                Action::Cancel => Err(NO_RUN.into()),
                Action::Approve | Action::Deny | Action::Answer => Err(NOT_WAITING.into()),
                Action::Steer | Action::Compact => {
                    Ok(Self { events: vec![queued(&new_run, DeliveryMode::Followup)], run: Some(new_run) })
                }
            };
        };
        match (request.action, &projection.waiting_interaction_id) {
            (Action::Compact, _) | (Action::Steer, None) => Err(BUSY.into()),
            (Action::Cancel, None) => Err("the run is in the hands of another worker".into()),
            (_, None) => Err(NOT_WAITING.into()),
            (Action::Cancel, Some(_)) => {
                request.is_for(Some(run))?;
                Ok(Self { events: cancel_events(projection), run: None })
            }
            (Action::Steer, Some(_)) => {
                request.is_for(Some(run))?;
                Ok(Self { events: vec![queued(run, DeliveryMode::Steer)], run: None })
            }
            (_, Some(waiting)) => {
                request.decides(Some(run), |id| *waiting == id)?;
                let (resolution, payload) = resolution(request, is_question(waiting, log))?;
                let (run_id, interaction_id) = (run.clone(), waiting.clone());
                let resumed = Event::RunResumed { run_id: run.clone(), interaction_id: waiting.clone() };
                let resolved = Event::InteractionResolved { run_id, interaction_id, resolution, payload };
                Ok(Self { events: vec![resolved, resumed], run: Some(run.clone()) })
            }
        }
    }
}

/// An approval has no payload, since the runtime would take one for the tool's result and not run the tool.
pub fn resolution(request: &Request, of_question: bool) -> Result<(InteractionResolution, Value), String> {
    match (request.action, of_question) {
        (Action::Approve, false) => Ok((InteractionResolution::Confirmed, Value::Null)),
        (Action::Deny, false) => Ok((InteractionResolution::Rejected, Value::Null)),
        (Action::Answer, true) => {
            let answer = request.answers.iter().flatten().next().unwrap_or(&request.text);
            Ok((InteractionResolution::Answered, json!({"answer": answer})))
        }
        (_, true) => Err("it asked a question, which takes an answer".into()),
        (_, false) => Err("it asks for approval: approve or deny it".into()),
    }
}

fn is_question(interaction: &InteractionId, log: &[SessionEvent]) -> bool {
    log.iter().any(|envelope| {
        matches!(&envelope.event, Event::InteractionRequested { interaction_id, kind: InteractionKind::UserQuestion, .. }
            if interaction_id == interaction)
    })
}

/// The input that a run began with.
pub fn input_of(run: &RunId, log: &[SessionEvent]) -> Option<(InputId, Vec<ContentBlock>)> {
    log.iter().find_map(|envelope| match &envelope.event {
        Event::InputQueued { input_id, run_id, content, .. } if run_id == run => {
            Some((input_id.clone(), content.clone()))
        }
        _ => None,
    })
}
