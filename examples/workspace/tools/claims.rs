//! Claims on paths, which an agent holds across calls.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use leasehold::report::{Holder, Waiter};
use leasehold::{
    Claim, Code, Database, Error, Fence, Files, Key, Policy, Rate, ReservationId, Result,
};
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use rmcp::{Json, RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Nothing, Workspace};
use crate::arguments::{Millis, Parameters};

/// The lock manager's own limit, checked early because each path is first looked up on disk.
const MOST_PATHS: usize = 1_024;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClaimPaths {
    /// Your name, which others see.
    agent: String,
    /// Paths with `/` between their parts. Each covers everything below it. They are not globs.
    paths: Vec<String>,
    /// Let other shared claims overlap this one, as for reading. You cannot write under it.
    shared: Option<bool>,
    /// How long the claim lasts unless it is renewed: 30000 by default.
    ttl_ms: Option<Millis>,
    /// How long to wait for those in the way: 30000 by default, and 0 for not at all.
    wait_ms: Option<Millis>,
    /// What you are doing, which others see.
    purpose: Option<String>,
    /// Any unique text. The same call with the same key gets the same reservation.
    retry_key: Option<String>,
    /// One of your sessions. The claim is released when that closes.
    session: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Granted {
    reservation: ReservationId,
    fence: Fence,
    expires_in_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Renew {
    reservation: ReservationId,
    /// How long it lasts from now. By default, what it was claimed for.
    ttl_ms: Option<Millis>,
}

#[derive(Serialize, JsonSchema)]
struct Renewed {
    expires_in_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Release {
    reservation: ReservationId,
}

#[derive(Serialize, JsonSchema)]
struct Claims {
    claims: Vec<Holder>,
    waiting: Vec<Waiter>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Revoke {
    /// The claim's fence, as `list_claims` shows it.
    fence: Fence,
    /// Why, which its holder is told.
    reason: String,
}

#[tool_router(router = claim_tools, vis = "pub(super)")]
impl Workspace {
    /// Reserves paths, all or none, waiting in turn for whoever holds them.
    /// Keep the reservation to yourself: whoever has it can write under it and release it.
    #[tool(annotations(destructive_hint = false))]
    async fn claim(
        &self,
        Parameters(args): Parameters<ClaimPaths>,
        call: RequestContext<RoleServer>,
    ) -> Result<Json<Granted>> {
        if let Some(rate) = &self.claim_rate {
            let admit = rate.acquire(&args.agent).timeout(Duration::ZERO);
            admit.cancel_on(call.ct.clone().cancelled_owned()).await?;
        }
        let claim = if args.shared == Some(true) { Claim::shared } else { Claim::exclusive };
        let claims: Vec<_> =
            self.keys(args.paths, &call.ct).await?.into_iter().map(claim).collect();
        let wait = args.wait_ms.map_or(Policy::default().timeout(), Millis::duration);
        let request = self
            .locks
            .reserve(claims.clone())
            .owner(&args.agent)
            .purpose(args.purpose)
            .ttl(args.ttl_ms.map(Millis::duration))
            .retry_key(args.retry_key)
            .timeout(wait)
            .cancel_on(call.ct.clone().cancelled_owned());
        let request = async {
            match &args.session {
                Some(session) => self.reserve_in(&args.agent, session, request).await,
                None => request.await,
            }
        };

        let held = tokio::select! {
            held = request => held?,
            never = self.report_waiting(&claims, wait, &call) => match never {},
        };
        let expires_in_ms = millis(held.expires_in());
        Ok(Json(Granted { reservation: held.id(), fence: held.fence(), expires_in_ms }))
    }

    /// Starts a claim's time again from now. One that has ended cannot be renewed.
    #[tool(annotations(destructive_hint = false))]
    async fn renew(
        &self,
        Parameters(args): Parameters<Renew>,
        call: CancellationToken,
    ) -> Result<Json<Renewed>> {
        let renew = self.locks.renew(args.reservation).ttl(args.ttl_ms.map(Millis::duration));
        Ok(Json(Renewed { expires_in_ms: millis(renew.cancel_on(call.cancelled_owned()).await?) }))
    }

    /// Gives up a claim.
    #[tool(annotations(destructive_hint = false))]
    async fn release(
        &self,
        Parameters(args): Parameters<Release>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        self.locks.release(args.reservation).cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }

    /// Lists who holds which paths, and who waits for them.
    #[tool(annotations(read_only_hint = true))]
    async fn list_claims(
        &self,
        _: Parameters<Nothing>,
        call: CancellationToken,
    ) -> Result<Json<Claims>> {
        let claims = self.locks.holders().cancel_on(call.clone().cancelled_owned()).await?;
        let waiting = self.locks.waiters().cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Claims { claims, waiting }))
    }

    /// Ends the claim of an agent that is stuck or gone. Its later writes under it are refused.
    #[tool]
    async fn revoke(
        &self,
        Parameters(args): Parameters<Revoke>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        self.locks.revoke(args.fence, args.reason).cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }
}

impl Workspace {
    pub fn with_claims_per_minute(self, db: &Database, claims: Option<u32>) -> Self {
        let limit = |claims| db.rate_limiter("claims", Rate::per_minute(claims).burst(claims));
        Self { claim_rate: claims.map(limit), ..self }
    }

    /// With a shared folder, the keys that the file tools would take for these paths.
    async fn keys(&self, paths: Vec<String>, call: &CancellationToken) -> Result<Vec<Key>> {
        if paths.len() > MOST_PATHS {
            let message = format!("a claim has at most {MOST_PATHS} paths");
            return Err(
                Error::new(Code::LimitExceeded, message).with_next_step("Claim their folder.")
            );
        }
        let mut keys = Vec::new();
        for path in paths {
            keys.push(match &self.files {
                Some(files) => {
                    refuse_glob(files, &path).await?;
                    files.key(path).cancel_on(call.clone().cancelled_owned()).await?
                }
                None => Key::new(path)?,
            });
        }
        Ok(keys)
    }

    /// Tells a client that asked for progress how long its claim has waited, and for whom.
    async fn report_waiting(
        &self,
        claims: &[Claim],
        wait: Duration,
        call: &RequestContext<RoleServer>,
    ) -> Infallible {
        let Some(token) = call.meta.get_progress_token() else {
            return std::future::pending().await;
        };
        let start = Instant::now();
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            // Progress is a courtesy: failing to find or to send it must not fail the claim.
            let holders = self.locks.conflicts(claims.to_vec()).await.unwrap_or_default();
            let message = match holders.first().and_then(|holder| holder.owner.as_ref()) {
                Some(owner) => format!("waiting for {owner:?}"),
                None => "waiting in the queue".into(),
            };
            let waited = millis(start.elapsed()) as f64;
            let progress = ProgressNotificationParam::new(token.clone(), waited)
                .with_total(millis(wait) as f64)
                .with_message(message);
            let _ = call.peer.notify_progress(progress).await;
        }
    }
}

/// Refuses a pattern such as `src/**/*.rs`, which would guard nothing, unless a file has that name.
async fn refuse_glob(files: &Files, path: &str) -> Result<()> {
    // Web frameworks name their routes `[id]`, so a bracket at the start of a name is no pattern.
    let is_pattern = |name: &str| {
        name.contains(['*', '?'])
            || name.split_once('{').is_some_and(|(_, rest)| rest.contains(','))
            || !name.starts_with('[') && name.contains('[')
    };
    let names: Vec<_> = path.trim_start_matches(r"\\?\").split('/').collect();
    let Some(last) = names.iter().rposition(|name| is_pattern(name)) else { return Ok(()) };
    match files.read(names[..=last].join("/")).await {
        Err(error) if error.code() == Code::NotFound => {
            let message = format!("{path:?} looks like a glob, and no file has that name");
            Err(Error::new(Code::InvalidInput, message)
                .with_next_step("Claim the folder, which covers all that is in it, or each file."))
        }
        _ => Ok(()),
    }
}

/// Whole milliseconds, no more than JavaScript can hold exactly.
fn millis(span: Duration) -> u64 {
    span.as_millis().min((1 << 53) - 1) as u64
}
