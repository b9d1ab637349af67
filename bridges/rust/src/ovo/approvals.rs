//! Ovo has no event for a call that waits for approval. A gate wrapped around the host's reports the wait,
//! and lets the operator or a cancel end it.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::FutureExt;
use futures_timer::Delay;
use ovo::tools::approval::denied_error;
use ovo::tools::error::codes;
use ovo::{ApprovalDecision, ApprovalGate, DynTool, ErrorCode, OvoError, ToolMetadata};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::calls::main_argument;
use crate::Reporter;
use crate::control::{Action, Answer, NOT_WAITING, Request};

/// A gate that answers sooner applies a rule, and needs nobody.
const GRACE: Duration = Duration::from_millis(250);

type Verdict = Result<ApprovalDecision, OvoError>;

struct Wait {
    tool: String,
    arguments: Value,
    shown: bool,
    /// Taken by the operator's decision, of which there is only one.
    operator: Option<oneshot::Sender<Verdict>>,
    /// Since when the host's gate has held its thread, as one does that reads stdin.
    polled_since: Option<Instant>,
}

/// The calls at the gate. A call's key is also its request's id.
pub struct Approvals {
    waits: HashMap<String, Wait>,
    cwd: Option<String>,
    reporter: Reporter,
}

impl Approvals {
    pub fn new(reporter: Reporter, cwd: Option<&str>) -> Self {
        Self { waits: HashMap::new(), cwd: cwd.map(str::to_owned), reporter }
    }

    /// Passes on the operator's approve or deny.
    pub fn decide(&mut self, request: &Request, turn: &str) -> Answer {
        let call = request.decides(Some(turn), |call| self.waits.get(call).is_some_and(|wait| wait.shown))?;
        let wait = self.waits.get_mut(call).ok_or(NOT_WAITING)?;
        if wait.polled_since.is_some_and(|since| since.elapsed() >= GRACE / 2) {
            return Err("the host's gate blocks its thread: answer in the host itself".into());
        }
        let verdict = match (request.action, request.text.trim()) {
            (Action::Approve, _) => Ok(ApprovalDecision::Allow),
            (_, "") => Err(denied_error(&wait.tool)),
            (_, text) => {
                Err(codes::approval_denied(format!("{}: {text}", denied_error(&wait.tool).message())))
            }
        };
        wait.operator.take().ok_or(NOT_WAITING)?.send(verdict).map_err(|_| NOT_WAITING.into())
    }

    fn begin(&mut self, call: &str, tool: &str, arguments: &Value, operator: oneshot::Sender<Verdict>) {
        let (tool, arguments) = (tool.into(), arguments.clone());
        let wait = Wait { tool, arguments, shown: false, operator: Some(operator), polled_since: None };
        self.waits.insert(call.into(), wait);
    }

    fn show(&mut self, call: &str) {
        let Some(wait) = self.waits.get_mut(call).filter(|wait| !wait.shown) else { return };
        wait.shown = true;
        let (text, detail) = describe(&wait.tool, &wait.arguments);
        self.reporter.emit(json!({
            "type": "request_opened",
            "kind": "approval",
            "request": call,
            "call": call,
            "text": text,
            "detail": detail,
            "cwd": self.cwd,
        }));
    }

    fn set_polled_since(&mut self, call: &str, since: Option<Instant>) {
        if let Some(wait) = self.waits.get_mut(call) {
            wait.polled_since = since;
        }
    }

    fn end(&mut self, call: &str, answer: Option<&str>) {
        if self.waits.remove(call).is_some_and(|wait| wait.shown) {
            self.reporter.emit(json!({"type": "request_closed", "request": call, "answer": answer}));
        }
    }
}

/// The text and the detail of a request, which between them hold every argument.
fn describe(tool: &str, arguments: &Value) -> (String, String) {
    let Some((main, text)) = main_argument(arguments) else {
        return (format!("{tool} {arguments}"), String::new());
    };
    let others = arguments.as_object().into_iter().flatten().filter(|(name, _)| *name != main);
    let lines = others.map(|(name, value)| match value {
        Value::String(text) => format!("{name}: {text}"),
        other => format!("{name}: {other}"),
    });
    (format!("{tool}: {text}"), lines.collect::<Vec<_>>().join("\n"))
}

/// Shows a request when it is woken.
struct Reminder {
    shared: Arc<Shared>,
    call: String,
}

impl Reminder {
    /// The timer's own thread does it, since the gate may block the turn's. Dropping the timer calls it off.
    fn set(shared: Arc<Shared>, call: String) -> Delay {
        let (mut timer, waker) = (Delay::new(GRACE), Waker::from(Arc::new(Self { shared, call })));
        if timer.poll_unpin(&mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
        timer
    }
}

impl Wake for Reminder {
    fn wake(self: Arc<Self>) {
        self.shared.with_turn(|turn| turn.approvals.show(&self.call));
    }
}

pub(super) struct ReportedGate {
    pub hosts: Arc<dyn ApprovalGate>,
    pub shared: Arc<Shared>,
    pub cancel: CancellationToken,
}

impl ReportedGate {
    /// Under the lock that actions take, so that neither a cancel nor a denial can be taken and then missed.
    fn settle(
        &self,
        call: &str,
        tool: &str,
        verdict: &mut Verdict,
        operator: &mut oneshot::Receiver<Verdict>,
    ) {
        self.shared.with_turn(|turn| {
            if self.cancel.is_cancelled() {
                *verdict = Err(codes::cancelled());
            } else if let Ok(Err(denial)) = operator.try_recv() {
                *verdict = Err(denial);
            }
            let denial = denied_error(tool);
            let refusal = match &*verdict {
                Ok(ApprovalDecision::Allow) => {
                    turn.approvals.end(call, Some("approved"));
                    return turn.calls.on_allowed(call);
                }
                Ok(_) => &denial,
                Err(error) => error,
            };
            let denied = matches!(refusal.code(), ErrorCode::ToolApprovalDenied | ErrorCode::ToolDenied);
            turn.approvals.end(call, denied.then_some("denied"));
            turn.calls.on_refused(call, refusal);
        });
    }
}

#[async_trait]
impl ApprovalGate for ReportedGate {
    async fn approve(&self, tool: &dyn DynTool, metadata: &ToolMetadata, arguments: &Value) -> Verdict {
        let (sender, mut operator) = oneshot::channel();
        let name = tool.name();
        let call = self.shared.with_turn(|turn| {
            let call = turn.calls.on_gate(name, arguments)?;
            turn.approvals.begin(&call, name, arguments, sender);
            Some(call)
        });
        let Some(call) = call.flatten() else { return self.hosts.approve(tool, metadata, arguments).await };
        let _reminder = Reminder::set(self.shared.clone(), call.clone());
        let mut hosts = self.hosts.approve(tool, metadata, arguments);
        let hosts = std::future::poll_fn(|context| {
            self.shared.with_turn(|turn| turn.approvals.set_polled_since(&call, Some(Instant::now())));
            let polled = hosts.poll_unpin(context);
            self.shared.with_turn(|turn| turn.approvals.set_polled_since(&call, None));
            polled
        });
        let mut verdict = tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(codes::cancelled()),
            verdict = hosts => verdict,
            Ok(verdict) = &mut operator => verdict,
        };
        self.settle(&call, name, &mut verdict, &mut operator);
        verdict
    }
}
