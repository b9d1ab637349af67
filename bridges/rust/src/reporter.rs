//! Turning events into spool lines.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::spool::Queue;

const LONGEST_TEXT: usize = 32 * 1024;
/// In bytes, room for the 200,000 characters of a request that turnwatch shows.
const LONGEST_REQUEST: usize = 800_000;
/// A private key of 4096 bits, and what may follow it.
const LONGEST_SECRET: usize = 4000;

/// Reports what only the host knows. Cheap to clone, and no call blocks.
#[derive(Clone)]
pub struct Reporter(pub(crate) Queue);

impl Reporter {
    /// Names the session in turnwatch's list. Without a title, the first prompt is shown.
    pub fn title(&self, title: &str) {
        self.emit(json!({"type": "session", "title": title}));
    }

    /// Records an error from outside a turn, such as a workflow's. A code that turnwatch does not know is
    /// kept as it is spelled.
    pub fn error(&self, code: &str, message: &str) {
        self.emit(json!({"type": "error", "code": code, "message": message, "key": crate::unique_id()}));
    }

    pub(crate) fn emit(&self, event: Value) {
        self.0.push(line(event));
    }
}

/// The event with its time, without the nulls that the protocol does not take, and with long texts cut.
/// A cut event has `complete: false`, so that nobody approves a part for the whole.
pub fn line(mut event: Value) -> String {
    // An Agent Factory hook may ask about a call and only name it, so the call is part of the request.
    let kind = event.pointer("/event/type").or(event.get("type")).and_then(Value::as_str);
    let is_request = matches!(kind, Some("request_opened" | "interaction_requested" | "tool_call"));
    let cut = shorten(&mut event, if is_request { LONGEST_REQUEST } else { LONGEST_TEXT });
    if let Some(fields) = event.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        fields.insert("time".into(), now.as_secs_f64().into());
        fields.extend(cut.then(|| ("complete".into(), false.into())));
    }
    event.to_string()
}

/// Returns whether anything was cut.
fn shorten(value: &mut Value, longest: usize) -> bool {
    match value {
        Value::String(text) if text.len() > longest => {
            // A command's verdict is often on its last lines, so keep both ends.
            let start = text.split_at(text.floor_char_boundary(longest / 2)).0;
            let end = text.split_at(text.ceil_char_boundary(text.len() - longest / 2)).1;
            *text = format!("{}\n…\n{}", before_cut(start), after_cut(end));
            true
        }
        Value::Array(items) => items.iter_mut().fold(false, |cut, item| shorten(item, longest) | cut),
        Value::Object(fields) => fields.values_mut().fold(false, |cut, item| shorten(item, longest) | cut),
        _ => false,
    }
}

/// turnwatch masks a secret by its shape or its label, and would not know a piece of one. So a cut also takes
/// the line that it broke, or else the word, and the rest of a private key.
fn before_cut(text: &str) -> &str {
    let (kept, edge) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(LONGEST_SECRET)));
    let whole = edge.rfind('\n').or_else(|| edge.rfind([' ', ','])).unwrap_or(0);
    text.split_at(kept.len() + whole).0
}

fn after_cut(text: &str) -> &str {
    let edge = text.split_at(text.floor_char_boundary(LONGEST_SECRET)).0;
    let key_end =
        edge.find("-----END ").filter(|end| edge.find("-----BEGIN ").is_none_or(|begin| *end < begin));
    let whole = key_end.or_else(|| Some(edge.find('\n')? + 1)).or_else(|| edge.rfind([' ', ',']));
    text.split_at(whole.unwrap_or(edge.len())).1
}

/// Lets one sign of life through each second, since a model may send hundreds.
#[derive(Default)]
pub struct Pulse(Option<Instant>);

impl Pulse {
    pub fn is_due(&mut self) -> bool {
        let due = self.0.is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
        if due {
            self.0 = Some(Instant::now());
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_whole_characters() {
        let text = format!("a{}end", "€".repeat(LONGEST_TEXT));
        let event: Value = serde_json::from_str(&line(json!({"in": [text], "key": null}))).unwrap();
        let kept = event["in"][0].as_str().unwrap();
        assert!(kept.starts_with("a€") && kept.ends_with("€end") && kept.len() < LONGEST_TEXT + 10);
        assert!(event.get("key").is_none() && event["time"].is_f64());
        assert_eq!(event["complete"], false);
    }

    #[test]
    fn a_request_stays_whole() {
        let text = "€".repeat(200_000);
        let event: Value =
            serde_json::from_str(&line(json!({"type": "request_opened", "text": text}))).unwrap();
        assert!(event["text"] == text && event.get("complete").is_none());
    }

    #[test]
    fn a_cut_leaves_a_secret_with_its_label_or_takes_all_of_it() {
        let key = format!("-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----", "QQQQ\n".repeat(9));
        for (label, secret) in [("password: ", "password: QQQQQQQQ"), ("-----BEGIN", &key)] {
            for (filler, shift) in
                ["text\n", "text "].into_iter().flat_map(|it| (1..secret.len()).map(move |n| (it, n)))
            {
                let long = filler.repeat(LONGEST_TEXT / 5);
                let half = &long[..LONGEST_TEXT / 2 - shift - 1];
                for text in [format!("{half} {secret} {long}"), format!("{long} {secret} {half}")] {
                    let kept = line(json!({"output": text}));
                    let whole = kept.contains(label)
                        && kept.contains(if label == "password: " { secret } else { "QQQQ" });
                    assert!(whole || !kept.contains('Q'), "{filler:?} {shift}");
                }
            }
        }
    }
}
