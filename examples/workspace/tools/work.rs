//! The work queue.

use leasehold::queue::{JobState, ReservedJob};
use leasehold::{Code, Error, ReservationId, Result};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Nothing, Workspace};
use crate::arguments::{Millis, Parameters};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Add {
    id: String,
    /// Any JSON that says what is to be done.
    value: Value,
    /// The highest goes first, and then the oldest: 0 by default.
    priority: Option<i32>,
    /// The ids of work that has to be done first.
    after: Option<Vec<String>>,
    /// Any unique text. The same call with the same key succeeds again, and adds nothing.
    retry_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Take {
    /// Your name, which others see.
    agent: String,
    /// How long the work is yours unless you `renew` it: 30000 by default.
    ttl_ms: Option<Millis>,
    /// How long to wait for work: 30000 by default, and 0 for not at all.
    wait_ms: Option<Millis>,
    /// Any unique text. The same call with the same key gets the same work. Reuse it until a call returns work.
    retry_key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Taken {
    /// Null if none became ready.
    work: Option<Work>,
}

#[derive(Serialize, JsonSchema)]
struct Work {
    id: String,
    /// What is to be done.
    value: Value,
    /// Which attempt at it this is, from 1.
    attempt: u32,
    reservation: ReservationId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Finish {
    reservation: ReservationId,
    /// Any JSON, for `get_work` to give.
    #[serde(default)]
    result: Value,
    /// Any unique text. The same call with the same key succeeds again, and changes nothing.
    retry_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fail {
    reservation: ReservationId,
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Get {
    id: String,
}

#[derive(Serialize, JsonSchema)]
struct Standing {
    state: JobState,
    /// Null until it is done.
    result: Value,
    /// How often it has been taken.
    attempts: u32,
    /// Why its last attempt failed.
    error: Option<String>,
    /// The work that it waits for, and that will not be done unless somebody steps in.
    blocked_by: Vec<String>,
}

#[tool_router(router = work_tools, vis = "pub(super)")]
impl Workspace {
    /// Adds work to the queue, under an id that is not taken.
    #[tool(annotations(destructive_hint = false))]
    async fn add_work(
        &self,
        Parameters(Add { id, value, priority, after, retry_key }): Parameters<Add>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        let after = after.unwrap_or_default();
        let push = self.work.push(&value).id(id).priority(priority).after(&after);
        let push = push.retry_key(retry_key).arguments(&(value, priority.unwrap_or(0), after));
        push.cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }

    /// Takes the next piece of work, which nobody else gets while your reservation lasts.
    /// End it with `finish_work` or `fail_work`, or hand it back with `release`.
    #[tool(annotations(destructive_hint = false))]
    async fn take_work(
        &self,
        Parameters(args): Parameters<Take>,
        call: CancellationToken,
    ) -> Result<Json<Taken>> {
        let reserve = self.work.reserve().owner(args.agent).retry_key(args.retry_key);
        let reserve = reserve.ttl(args.ttl_ms.map(Millis::duration));
        let reserve = reserve.timeout(args.wait_ms.map(Millis::duration));
        let work = match reserve.cancel_on(call.cancelled_owned()).await {
            Ok(ReservedJob { id, payload, attempt, reservation, .. }) => {
                Some(Work { id, value: payload, attempt, reservation: reservation.id() })
            }
            Err(error) if error.code() == Code::TimedOut => None,
            Err(error) => return Err(error),
        };
        Ok(Json(Taken { work }))
    }

    /// Marks your work as done. That is refused if your reservation has ended.
    #[tool(annotations(destructive_hint = false))]
    async fn finish_work(
        &self,
        Parameters(Finish { reservation, result, retry_key }): Parameters<Finish>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        let complete = self.work.complete(reservation, &result).retry_key(retry_key);
        complete.arguments(&result).cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }

    /// Gives up your work, and says why. It is offered again after a pause, for five attempts in all.
    #[tool(annotations(destructive_hint = false))]
    async fn fail_work(
        &self,
        Parameters(args): Parameters<Fail>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        self.work.fail(args.reservation, args.reason).cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }

    /// Says how a piece of work stands, and gives its result once it is done.
    #[tool(annotations(read_only_hint = true))]
    async fn get_work(
        &self,
        Parameters(Get { id }): Parameters<Get>,
        call: CancellationToken,
    ) -> Result<Json<Standing>> {
        let job = self.work.get(&id).cancel_on(call.cancelled_owned()).await?;
        let job =
            job.ok_or_else(|| Error::new(Code::NotFound, format!("there is no work {id:?}")))?;
        Ok(Json(Standing {
            state: if job.state == JobState::Blocked { JobState::Waiting } else { job.state },
            result: job.result.unwrap_or_default(),
            attempts: job.attempts,
            error: job.error,
            blocked_by: job.blocked_by,
        }))
    }
}
