//! The example's tools, and the gate in front of those that change something.

use async_trait::async_trait;
use ovo::{
    ApprovalDecision, ApprovalGate, Destructiveness, DynTool, OvoError, ToolCallContext, ToolMetadata,
    ToolResult,
};
use serde_json::{Value, json};

use crate::common::Lines;

/// An ordinary Ovo gate, which knows nothing of turnwatch.
pub struct AskOnStdin(pub Lines);

#[async_trait]
impl ApprovalGate for AskOnStdin {
    async fn approve(
        &self,
        tool: &dyn DynTool,
        _: &ToolMetadata,
        arguments: &Value,
    ) -> Result<ApprovalDecision, OvoError> {
        println!("gate: type y to allow {} {arguments}", tool.name());
        let allowed = self.0.next().await.is_some_and(|line| line == "y");
        Ok(if allowed { ApprovalDecision::Allow } else { ApprovalDecision::Deny })
    }
}

pub struct Shell;

#[async_trait]
impl DynTool for Shell {
    fn name(&self) -> &str {
        "shell"
    }

    fn description(&self) -> &str {
        "Prints its command, and runs nothing."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object"})
    }

    fn metadata(&self) -> ToolMetadata {
        let mut metadata = ToolMetadata::default();
        metadata.destructiveness = Destructiveness::Irreversible;
        metadata
    }

    async fn call(&self, _: ToolCallContext, arguments: Value) -> Result<ToolResult, OvoError> {
        println!("ran: {}", arguments["command"].as_str().unwrap_or_default());
        Ok(ToolResult::text("ok"))
    }
}

pub struct Wait(pub Lines);

#[async_trait]
impl DynTool for Wait {
    fn name(&self) -> &str {
        "wait"
    }

    fn description(&self) -> &str {
        "Waits for a line on stdin. With `deaf`, it ignores a cancel."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object"})
    }

    fn metadata(&self) -> ToolMetadata {
        ToolMetadata::read_only()
    }

    async fn call(&self, context: ToolCallContext, arguments: Value) -> Result<ToolResult, OvoError> {
        tokio::select! {
            line = self.0.next() => Ok(ToolResult::text(line.unwrap_or_default())),
            () = context.cancel.cancelled(), if arguments["deaf"] != true => Err(ovo::tools::error::codes::cancelled()),
        }
    }
}
