//! What a relay remembers of its client's MCP, so that the client can outlive a server. No I/O is done
//! here.
//!
//! - **Calls in flight** each get exactly one answer: the server's, or an error when it dies.
//! - **Set-up** is the calls whose effect lasts for the connection. Those that succeeded are repeated
//!   to the next server.
//! - **The server's own requests** are numbered afresh by each server. So after a death they get
//!   aliases, and a late answer to a dead server is never taken for an answer to the next.
//!
//! Messages pass through byte for byte, except for those aliases. A line that is not a JSON-RPC object
//! is the server's to refuse.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::error::{Code, Error};

const CANCELLED: &str = "notifications/cancelled";
const INTERNAL_ERROR: i32 = -32603;

/// The parts of a message that a relay looks at. Skipping the rest has none of a `Value`'s limits.
#[derive(Deserialize)]
pub(super) struct Message<'a> {
    id: Option<Value>,
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Params {
    uri: Option<String>,
    #[serde(rename = "requestId")]
    request_id: Option<Value>,
}

impl<'a> Message<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Option<Self> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
        // Serde would also read an array as a struct.
        line.starts_with(b"{").then(|| serde_json::from_slice(line).ok())?
    }

    /// The id, if this is a request.
    pub(super) fn call_id(&self) -> Option<&Value> {
        self.id.as_ref().filter(|_| self.method.is_some())
    }

    /// The id, if this is a response.
    pub(super) fn answer_id(&self) -> Option<&Value> {
        self.id.as_ref().filter(|_| self.method.is_none())
    }

    pub(super) fn is_error(&self) -> bool {
        self.error.is_some()
    }

    fn params(&self) -> Params {
        self.params.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }
}

/// The kinds of set-up, in the order in which they are repeated.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Setup {
    Initialize,
    Initialized,
    LogLevel,
    Subscription(String),
}

/// What a call does to the set-up if it succeeds.
enum Effect {
    None,
    Set(Setup, Vec<u8>),
    Unset(Setup),
}

#[derive(Default)]
pub(super) struct Conversation {
    in_flight: HashMap<Value, Effect>,
    setup: BTreeMap<Setup, Vec<u8>>,
    /// The server's requests that await an answer, by the ids that the client knows.
    asked: HashSet<Value>,
    deaths: u64,
}

impl Conversation {
    /// Notes a message from the client, and gives what to send to the server, if anything.
    pub(super) fn on_client<'a>(
        &mut self,
        message: &Message<'_>,
        line: &'a [u8],
    ) -> Option<Cow<'a, [u8]>> {
        match (message.method.as_deref(), &message.id) {
            (Some(method), Some(id)) => {
                let set = |setup| Effect::Set(setup, line.to_vec());
                let subscription = || message.params().uri.map(Setup::Subscription);
                let effect = match method {
                    "initialize" => Some(set(Setup::Initialize)),
                    "logging/setLevel" => Some(set(Setup::LogLevel)),
                    "resources/subscribe" => subscription().map(set),
                    "resources/unsubscribe" => subscription().map(Effect::Unset),
                    _ => None,
                };
                self.in_flight.insert(id.clone(), effect.unwrap_or(Effect::None));
            }
            (Some("notifications/initialized"), None) => {
                self.setup.insert(Setup::Initialized, line.to_vec());
            }
            (Some(CANCELLED), None) => {
                self.in_flight.remove(&message.params().request_id.unwrap_or_default());
            }
            (None, Some(id)) => {
                let is_awaited = self.asked.remove(id);
                if self.deaths > 0 {
                    let original = self.original(id).filter(|_| is_awaited)?;
                    return with_field(line, "id", &original).map(Cow::Owned);
                }
            }
            _ => {}
        }
        Some(Cow::Borrowed(line))
    }

    /// Notes a message from the server, and gives what to send in its place, if it has to change.
    pub(super) fn on_server(&mut self, message: &Message<'_>, line: &[u8]) -> Option<Vec<u8>> {
        match (message.method.as_deref(), &message.id) {
            (None, Some(id)) => {
                match self.in_flight.remove(id).filter(|_| !message.is_error())? {
                    Effect::None => None,
                    Effect::Set(setup, line) => self.setup.insert(setup, line),
                    Effect::Unset(setup) => self.setup.remove(&setup),
                };
                None
            }
            (Some(_), Some(id)) => {
                let alias = self.alias(id);
                self.asked.insert(alias.clone());
                (alias != *id).then(|| with_field(line, "id", &alias))?
            }
            (Some(CANCELLED), None) => {
                let id = message.params().request_id?;
                let alias = self.asked.take(&self.alias(&id)).filter(|alias| *alias != id)?;
                Some(cancellation(&alias, "the server no longer needs it"))
            }
            _ => None,
        }
    }

    /// Forgets a call that never reached the server.
    pub(super) fn take_back(&mut self, id: &Value) {
        self.in_flight.remove(id);
    }

    /// Notes that the server has gone, and gives the lines that tell the client.
    pub(super) fn on_death(&mut self) -> Vec<u8> {
        self.deaths += 1;
        let why = "the shared server process ended before it answered";
        let error = Error::new(Code::OutcomeUnknown, why);
        let failures = self.in_flight.drain().flat_map(|(id, _)| failure(&id, &error));
        let reason = "the shared server process has ended";
        failures.chain(self.asked.drain().flat_map(|id| cancellation(&id, reason))).collect()
    }

    /// The lines that bring a new server to where the last one was.
    pub(super) fn setup(&self) -> Vec<Vec<u8>> {
        self.setup.values().cloned().collect()
    }

    /// The lines that tell the client to read again all that it has subscribed to.
    pub(super) fn missed_updates(&self) -> Vec<u8> {
        let updates = self.setup.keys().filter_map(|setup| match setup {
            Setup::Subscription(uri) => {
                Some(notification("notifications/resources/updated", json!({ "uri": uri })))
            }
            _ => None,
        });
        updates.flatten().collect()
    }

    /// The id by which the client knows a request of the present server's.
    fn alias(&self, id: &Value) -> Value {
        if self.deaths == 0 { id.clone() } else { format!("{}:{id}", self.deaths).into() }
    }

    fn original(&self, alias: &Value) -> Option<Value> {
        serde_json::from_str(alias.as_str()?.split_once(':')?.1).ok()
    }
}

/// The line that answers a call with a JSON-RPC error.
pub(super) fn failure(id: &Value, error: &Error) -> Vec<u8> {
    let error =
        json!({ "code": INTERNAL_ERROR, "message": error.to_string(), "data": error.report() });
    to_line(&json!({ "jsonrpc": "2.0", "id": id, "error": error }))
}

fn cancellation(id: &Value, reason: &str) -> Vec<u8> {
    notification(CANCELLED, json!({ "requestId": id, "reason": reason }))
}

fn notification(method: &str, params: Value) -> Vec<u8> {
    to_line(&json!({ "jsonrpc": "2.0", "method": method, "params": params }))
}

/// The object in `line` with one field replaced, and the text of the others as it was.
fn with_field(line: &[u8], name: &str, value: &Value) -> Option<Vec<u8>> {
    let value = to_raw_value(value).ok()?;
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(line).ok()?;
    fields.insert(name.to_owned(), &value);
    Some(to_line(&fields))
}

fn to_line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message is plain JSON data");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(lines: &[u8]) -> Vec<Value> {
        serde_json::Deserializer::from_slice(lines).into_iter().map(Result::unwrap).collect()
    }

    impl Conversation {
        /// What the server gets of a client's message.
        fn client_says(&mut self, message: Value) -> Option<Value> {
            let line = to_line(&message);
            self.on_client(&Message::parse(&line).unwrap(), &line).map(|it| values(&it).remove(0))
        }

        /// What the client gets of a server's message.
        fn server_says(&mut self, message: Value) -> Value {
            let line = to_line(&message);
            let changed = self.on_server(&Message::parse(&line).unwrap(), &line);
            changed.map_or(message, |line| values(&line).remove(0))
        }
    }

    #[test]
    fn a_death_fails_just_the_calls_that_are_neither_answered_nor_cancelled() {
        let mut talk = Conversation::default();
        for id in [json!(1), json!("1"), json!(2)] {
            talk.client_says(json!({ "id": id, "method": "tools/call" }));
        }
        talk.server_says(json!({ "id": 1, "result": {} }));
        talk.client_says(json!({ "method": CANCELLED, "params": { "requestId": 2 } }));

        let [failure] = &values(&talk.on_death())[..] else { panic!() };
        assert_eq!(failure["id"], "1");
        assert_eq!(failure["error"]["data"]["code"], "outcome_unknown");
        assert!(talk.on_death().is_empty());
    }

    #[test]
    fn only_the_set_up_that_succeeded_and_still_stands_is_repeated() {
        let mut talk = Conversation::default();
        let calls = [
            ("initialize", "", "result"),
            ("resources/subscribe", "kept", "result"),
            ("resources/subscribe", "refused", "error"),
            ("resources/subscribe", "ended", "result"),
            ("resources/unsubscribe", "ended", "result"),
            ("logging/setLevel", "", "result"),
            ("logging/setLevel", "", "result"),
            ("tools/call", "", "result"),
        ];
        for (id, (method, uri, outcome)) in calls.into_iter().enumerate() {
            talk.client_says(json!({ "id": id, "method": method, "params": { "uri": uri } }));
            talk.server_says(json!({ "id": id, outcome: {} }));
        }
        talk.client_says(json!({ "method": "notifications/initialized" }));

        let ids = values(&talk.setup().concat()).into_iter().map(|line| line["id"].as_u64());
        assert_eq!(Vec::from_iter(ids), [Some(0), None, Some(6), Some(1)]);
        let [update] = &values(&talk.missed_updates())[..] else { panic!() };
        assert_eq!(update["params"]["uri"], "kept");
    }

    #[test]
    fn an_answer_to_a_dead_server_never_reaches_the_next() {
        let mut talk = Conversation::default();
        let question = json!({ "id": 0, "method": "elicitation/create" });
        let mut old = talk.server_says(question.clone())["id"].take();
        assert_eq!(old, 0);
        for _ in 0..2 {
            assert_eq!(values(&talk.on_death())[0]["params"]["requestId"], old);
            let new = talk.server_says(question.clone())["id"].take();
            assert_eq!(talk.client_says(json!({ "id": old, "result": "yes" })), None);
            old = new;
        }
        let answer = talk.client_says(json!({ "id": old, "result": "no" }));
        assert_eq!(answer, Some(json!({ "id": 0, "result": "no" })));

        let alias = talk.server_says(question)["id"].take();
        let cancel = talk.server_says(json!({ "method": CANCELLED, "params": { "requestId": 0 } }));
        assert_eq!(cancel["params"]["requestId"], alias);
    }

    #[test]
    fn a_call_is_recognised_whatever_its_arguments_hold() {
        let deep = format!("{}1e999{}", "[".repeat(9_999), "]".repeat(9_999));
        let line = format!("\u{feff} {{\"params\":{deep},\"method\":\"a\\/b\",\"id\":7}}\r\n");
        assert_eq!(Message::parse(line.as_bytes()).unwrap().call_id(), Some(&json!(7)));
        assert!(Message::parse(br#"[7, "a", null, null]"#).is_none());
    }
}
