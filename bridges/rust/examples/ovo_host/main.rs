//! An Ovo host on the mock model. Each line of stdin is a prompt; see `script.rs` for those that do more
//! than answer.
//!
//!     ovo_host SESSION [EVENT_FILE]
//!     ovo_host --codes

#[path = "../common/mod.rs"]
mod common;
mod script;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use ovo::{
    AgentBuilder, ErrorCode, MaxMessages, RetryPolicy, RetryingSampler, SharedTool, SpawnAgentTool,
    TurnInput, TurnOptions, VecConversationState,
};
use serde::Deserialize;
use serde::de::value::{Error, U32Deserializer};
use serde_json::json;
use turnwatch_bridge::OvoBridge;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = std::env::args().nth(1).ok_or("usage: ovo_host SESSION [EVENT_FILE] | --codes")?;
    if session == "--codes" {
        print_codes();
        return Ok(());
    }
    let (lines, event_file) = (common::Lines::of_stdin(), common::event_file()?);
    let bridge = OvoBridge::open(session).with_approve().compact_with(MaxMessages::new(3)?);
    let mut state = VecConversationState::new();
    loop {
        let prompt = tokio::select! {
            line = lines.next() => match line {
                Some(line) => line,
                None => return Ok(()),
            },
            order = bridge.order() => match bridge.carry_out(order, &mut state) {
                Some(prompt) => prompt,
                None => continue,
            },
        };
        if prompt == "workflow" {
            bridge.reporter().error(ErrorCode::WorkflowScript.as_str(), "line 3: unknown function");
            println!("end: reported");
            continue;
        }
        let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
        let mut options = TurnOptions::default().with_stream(true).with_event_tx(sender);
        options.approval = Arc::new(tools::AskOnStdin(lines.clone()));
        let model = Arc::new(script::model_for(&prompt, &mut options)?);
        let mut tools: Vec<SharedTool> =
            vec![Arc::new(ovo::CalcTool), Arc::new(tools::Wait(lines.clone())), Arc::new(tools::Shell)];
        tools.push(Arc::new(SpawnAgentTool::new(Arc::new(script::spawner_for(
            &prompt,
            model.clone(),
            tools.clone(),
        )))));
        let agent =
            AgentBuilder::named("example").model("mock").instructions("Help.").tools(tools).build()?;
        let policy = RetryPolicy { max_attempts: 3, ..RetryPolicy::for_tests() };
        let sampler = RetryingSampler::new(Arc::new(bridge.attempts(model)))
            .with_policy(policy)
            .with_idle_timeout(Duration::from_secs(1));
        let turn = bridge.run_turn(&agent, &sampler, &mut state, TurnInput::Text(prompt), options);
        let record = async {
            while let Some(event) = events.recv().await {
                common::write_event(event_file.as_ref(), &event);
            }
        };
        match tokio::join!(turn, record).0 {
            Ok(outcome) if outcome.cancelled => println!("end: cancelled"),
            Ok(outcome) => println!("end: {}", outcome.output_text),
            Err(error) => println!("end: {error}"),
        }
    }
}

/// Ovo has no list of its codes, but serde takes a variant by its number.
fn print_codes() {
    for code in (0..).map_while(|number| ErrorCode::deserialize(U32Deserializer::<Error>::new(number)).ok()) {
        let row = json!({
            "variant": format!("{code:?}"),
            "serde": code,
            "dotted": code.as_str(),
            "domain": code.domain(),
            "retry": code.default_retry(),
        });
        println!("{row}");
    }
}
