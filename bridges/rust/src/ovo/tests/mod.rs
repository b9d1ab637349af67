mod gates;

use async_trait::async_trait;
use ovo::{
    AgentBuilder, EventBus, MaxMessages, MockSampler, RunId, SampleRequest, SampleResponse, TurnEventKind,
    VecConversationState,
};
use serde_json::Value;
use tokio::sync::mpsc::unbounded_channel;
use tokio_util::sync::CancellationToken;

use super::steers::Interjections;
use super::*;
use crate::testing::Monitor;

enum Model {
    Hangs,
    Panics,
}

#[async_trait]
impl LlmSampler for Model {
    async fn sample(&self, request: SampleRequest) -> Result<SampleResponse, OvoError> {
        assert!(matches!(self, Self::Hangs), "a fault in the host");
        request.cancel.cancelled().await;
        Err(OvoError::llm_cancelled("cancelled"))
    }
}

fn answering() -> MockSampler {
    let mock = MockSampler::new();
    mock.push_text("Done.");
    mock
}

fn open() -> (Monitor, OvoBridge) {
    let monitor = Monitor::new();
    let bridge = OvoBridge::open_in(monitor.state(), "s".into());
    (monitor, bridge)
}

fn values(monitor: &Monitor, kind: &str, key: &str) -> Vec<Value> {
    monitor.lines().iter().filter(|line| line["type"] == kind).map(|line| line[key].clone()).collect()
}

async fn turn(
    bridge: &OvoBridge,
    model: &dyn LlmSampler,
    options: TurnOptions,
) -> Result<TurnOutcome, OvoError> {
    let agent = AgentBuilder::named("test").model("mock").instructions("Help.").build().unwrap();
    bridge
        .run_turn(&agent, model, &mut VecConversationState::new(), TurnInput::Text("Go".into()), options)
        .await
}

#[tokio::test]
async fn the_agent_runs_on_without_a_spool() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for state in [None, Some(file.path().to_owned())] {
        let bridge = OvoBridge::open_in(state, "s".into());
        assert_eq!(turn(&bridge, &answering(), TurnOptions::default()).await.unwrap().output_text, "Done.");
    }
}

#[tokio::test]
async fn a_turn_that_the_host_drops_ends_as_cancelled() {
    let (monitor, bridge) = open();
    tokio::select! {
        _ = turn(&bridge, &Model::Hangs, TurnOptions::default()) => unreachable!(),
        _ = monitor.first("prompt") => {}
    }
    assert_eq!(monitor.first("turn_ended").await["outcome"], "cancelled");
}

#[tokio::test]
async fn a_panic_in_the_host_fails_the_turn_and_the_bridge_goes_on() {
    let (monitor, bridge) = open();
    let bridge = Arc::new(bridge);
    let in_task = bridge.clone();
    let task = tokio::spawn(async move { turn(&in_task, &Model::Panics, TurnOptions::default()).await });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(monitor.first("turn_ended").await["outcome"], "failed");
    assert!(turn(&bridge, &answering(), TurnOptions::default()).await.is_ok());
}

#[tokio::test]
async fn an_error_before_the_first_event_still_ends_the_turn() {
    let (monitor, bridge) = open();
    assert!(turn(&bridge, &answering(), TurnOptions::default().with_max_steps(0)).await.is_err());
    assert_eq!(monitor.first("error").await["code"], "runtime.max_steps");
    assert_eq!(monitor.first("turn_ended").await["outcome"], "failed");
}

#[tokio::test]
async fn the_hosts_own_bus_gets_every_event() {
    let (_monitor, bridge) = open();
    let (sender, mut events) = unbounded_channel();
    let bus = EventBus::new(sender, RunId::new("mine").unwrap());
    turn(&bridge, &answering(), TurnOptions::default().with_events(bus)).await.unwrap();
    let events: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).collect();
    assert!(
        events.iter().map(|event| (event.run_id.as_str(), event.seq)).eq((0..3).map(|seq| ("mine", seq)))
    );
    assert!(matches!(events[2].kind, TurnEventKind::TurnFinished { cancelled: false, .. }));
}

#[tokio::test]
async fn a_cancel_spares_the_hosts_token_and_missing_set_up_is_explained() {
    let (monitor, bridge) = open();
    let (hosts_token, (_sender, receiver)) = (CancellationToken::new(), unbounded_channel());
    let options =
        TurnOptions::default().with_cancel(hosts_token.clone()).with_interject_rx(Arc::new(receiver.into()));
    let operator = async {
        let id = &monitor.first("turn_started").await["turn"];
        assert!(monitor.act("compact", id).await.unwrap().contains("compact_with"));
        assert!(monitor.act("steer", id).await.unwrap().contains("steer_through"));
        assert_eq!(monitor.act("cancel", id).await, None);
    };
    assert!(tokio::join!(turn(&bridge, &Model::Hangs, options), operator).0.unwrap().cancelled);
    assert!(!hosts_token.is_cancelled());
}

#[tokio::test]
async fn a_cancel_takes_only_the_steer_from_the_hosts_channel_and_a_compaction_outlasts_it() {
    let (monitor, bridge) = open();
    let (sender, receiver) = unbounded_channel();
    let receiver: Interjections = Arc::new(receiver.into());
    let bridge = bridge.steer_through(sender.clone()).compact_with(MaxMessages::new(9).unwrap());
    let operator = async {
        let id = &monitor.first("turn_started").await["turn"];
        for action in ["steer", "compact"] {
            sender.send(Message::user(format!("the host's, before {action}"))).unwrap();
            assert_eq!(monitor.act(action, id).await, None);
        }
        assert!(monitor.act("compact", id).await.unwrap().contains("already"));
        assert_eq!(monitor.act("cancel", id).await, None);
    };
    let options = TurnOptions::default().with_interject_rx(receiver.clone());
    tokio::join!(turn(&bridge, &Model::Hangs, options), operator).0.unwrap();
    let mut receiver = receiver.lock().await;
    let left: Vec<_> = std::iter::from_fn(|| Some(receiver.try_recv().ok()?.text())).collect();
    assert_eq!(left, ["the host's, before steer", "the host's, before compact"]);
    assert_eq!(monitor.first("compaction_ended").await["outcome"], "skipped");
    assert_eq!(values(&monitor, "steer", "status"), ["queued", "dropped"]);
}

#[tokio::test]
async fn an_order_that_the_host_does_not_take_is_refused_and_withdrawn() {
    let (monitor, bridge) = open();
    assert!(monitor.act("steer", &Value::Null).await.unwrap().contains("order()"));
    assert!(futures::FutureExt::now_or_never(bridge.order()).is_none());
}
