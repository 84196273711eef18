//! The types that the arguments of several tools have.

use std::time::Duration;

pub use leasehold::rmcp_3::Parameters;
use schemars::JsonSchema;
use serde::Deserialize;

/// A number of milliseconds.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Millis(u64);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}
