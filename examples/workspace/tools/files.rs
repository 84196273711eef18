//! The files in the shared folder.

use leasehold::{Code, Error, Files, ReservationId, Result, Sha256};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::replace::replace_once;
use super::{Nothing, Workspace};
use crate::arguments::{Millis, Parameters};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    path: String,
}

#[derive(Serialize, JsonSchema)]
struct Text {
    content: String,
    sha256: Sha256,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    path: String,
    content: String,
    /// The whole content that you read and then changed. Pass it whenever you have read the file:
    /// your change is then merged with what others have changed since.
    base: Option<String>,
    /// Write only if the file still has this hash. With `base`, leave it out.
    expected_sha256: Option<Sha256>,
    /// Your exclusive claim on the path, if you have one.
    reservation: Option<ReservationId>,
    /// How long to wait for those in the way: 30000 by default.
    wait_ms: Option<Millis>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Edit {
    path: String,
    /// Text that occurs exactly once in the file.
    old: String,
    /// What to put in its place.
    new: String,
    /// Your exclusive claim on the path, if you have one.
    reservation: Option<ReservationId>,
    /// How long to wait for those in the way: 30000 by default.
    wait_ms: Option<Millis>,
}

#[derive(Serialize, JsonSchema)]
struct Written {
    sha256: Sha256,
    /// What the file holds now, if a merge made that differ from what you sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Move {
    from: String,
    to: String,
    /// Your exclusive claim on both paths, if you have one.
    reservation: Option<ReservationId>,
    /// How long to wait for those in the way: 30000 by default.
    wait_ms: Option<Millis>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Delete {
    path: String,
    /// Your exclusive claim on the path, if you have one.
    reservation: Option<ReservationId>,
    /// How long to wait for those in the way: 30000 by default.
    wait_ms: Option<Millis>,
}

#[tool_router(router = file_tools, vis = "pub(super)")]
impl Workspace {
    /// Reads a UTF-8 text file in the shared folder. Nobody's claim is in the way of this.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(
        &self,
        Parameters(args): Parameters<Read>,
        call: CancellationToken,
    ) -> Result<Json<Text>> {
        let file = self.files()?.read(args.path).cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Text { content: file.text()?.to_owned(), sha256: file.sha256() }))
    }

    /// Replaces a file whole, or creates it and the folders above it. With `base`, other agents'
    /// edits to other lines stand.
    #[tool]
    async fn write_file(
        &self,
        Parameters(args): Parameters<Write>,
        call: CancellationToken,
    ) -> Result<Json<Written>> {
        let Write { path, content, base, expected_sha256, reservation, wait_ms } = args;
        let (wait, cancelled) = (wait_ms.map(Millis::duration), call.cancelled_owned());
        let Some(base) = base else {
            let write = self.files()?.write(path, content).if_sha256(expected_sha256);
            let sha256 = write.under(reservation).timeout(wait).cancel_on(cancelled).await?;
            return Ok(Json(Written { sha256, content: None }));
        };
        let merge = self.files()?.merge(path, base, &content).if_sha256(expected_sha256);
        let file = merge.under(reservation).timeout(wait).cancel_on(cancelled).await?;
        let merged = file.text().ok().filter(|&merged| merged != content);
        Ok(Json(Written { sha256: file.sha256(), content: merged.map(str::to_owned) }))
    }

    /// Replaces one piece of a text file. Other agents' edits to the rest of it stand.
    #[tool]
    async fn edit_file(
        &self,
        Parameters(Edit { path, old, new, reservation, wait_ms }): Parameters<Edit>,
        call: CancellationToken,
    ) -> Result<Json<Written>> {
        let edit = self.files()?.edit(path, |file| replace_once(file.text()?, &old, &new));
        let edit = edit.under(reservation).timeout(wait_ms.map(Millis::duration));
        Ok(Json(Written { sha256: edit.cancel_on(call.cancelled_owned()).await?, content: None }))
    }

    /// Moves a file to a path that is not taken.
    #[tool]
    async fn move_file(
        &self,
        Parameters(args): Parameters<Move>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        let rename = self.files()?.rename(args.from, args.to).under(args.reservation);
        rename
            .timeout(args.wait_ms.map(Millis::duration))
            .cancel_on(call.cancelled_owned())
            .await?;
        Ok(Json(Nothing {}))
    }

    /// Deletes a file.
    #[tool]
    async fn delete_file(
        &self,
        Parameters(args): Parameters<Delete>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        let remove = self.files()?.remove(args.path).under(args.reservation);
        remove
            .timeout(args.wait_ms.map(Millis::duration))
            .cancel_on(call.cancelled_owned())
            .await?;
        Ok(Json(Nothing {}))
    }
}

impl Workspace {
    pub(super) fn files(&self) -> Result<&Files> {
        self.files.as_ref().ok_or_else(|| {
            Error::new(Code::InvalidInput, "this server has no shared folder")
                .with_next_step("Ask the operator to start it with --root.")
        })
    }
}
