//! The task board.

use leasehold::{Code, Error, Record, ReservationId, Result};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{Nothing, Workspace};
use crate::arguments::Parameters;

pub type Task = Map<String, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Create {
    id: String,
    /// Any JSON object.
    value: Task,
    /// Any unique text. The same call with the same key succeeds again, and changes nothing.
    retry_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Get {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// The last page's `next`.
    after: Option<String>,
    /// The most tasks on the page: 100 by default, and never more than 1000.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Find {
    /// What a task's `status` has to be, such as "todo".
    status: Value,
    /// The last page's `next`.
    after: Option<String>,
    /// The most tasks on the page: 100 by default, and never more than 1000.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Page {
    tasks: Vec<Record<Task>>,
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Save {
    /// The record exactly as you read it.
    base: Record<Task>,
    /// Its whole value, with your changes.
    edited: Task,
    /// Save only if this exclusive claim is still held.
    reservation: Option<ReservationId>,
    /// Any unique text. The same call with the same key is applied once.
    retry_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Vote {
    id: String,
    /// Any unique text. The same call with the same key counts once.
    retry_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Delete {
    id: String,
    /// Delete only if this exclusive claim is still held.
    reservation: Option<ReservationId>,
}

#[tool_router(router = task_tools, vis = "pub(super)")]
impl Workspace {
    /// Adds a task under an id that is not taken.
    #[tool(annotations(destructive_hint = false))]
    async fn create_task(
        &self,
        Parameters(args): Parameters<Create>,
        call: CancellationToken,
    ) -> Result<Json<Record<Task>>> {
        let insert = self.tasks.insert(args.id, &args.value);
        let insert = insert.retry_key(args.retry_key).arguments(&args.value);
        insert.cancel_on(call.cancelled_owned()).await.map(Json)
    }

    /// Reads a task. Keep the record, to pass to `save_task` as its base.
    #[tool(annotations(read_only_hint = true))]
    async fn get_task(
        &self,
        Parameters(Get { id }): Parameters<Get>,
        call: CancellationToken,
    ) -> Result<Json<Record<Task>>> {
        let task = self.tasks.get(&id).cancel_on(call.cancelled_owned()).await?;
        task.map(Json).ok_or_else(|| Error::new(Code::NotFound, format!("there is no task {id:?}")))
    }

    /// Lists the tasks by id, a page at a time.
    #[tool(annotations(read_only_hint = true))]
    async fn list_tasks(
        &self,
        Parameters(args): Parameters<List>,
        call: CancellationToken,
    ) -> Result<Json<Page>> {
        let list = self.tasks.list().after(args.after).limit(args.limit);
        let page = list.cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Page { tasks: page.records, next: page.next }))
    }

    /// Lists the tasks that have this `status`, by id, a page at a time.
    #[tool(annotations(read_only_hint = true))]
    async fn find_tasks(
        &self,
        Parameters(args): Parameters<Find>,
        call: CancellationToken,
    ) -> Result<Json<Page>> {
        // In a tuple, so that a status which is an array is not taken for several fields.
        let find = self.tasks_by_status.find((args.status,)).after(args.after).limit(args.limit);
        let page = find.cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Page { tasks: page.records, next: page.next }))
    }

    /// Saves your changes to a task, and keeps what others have changed since you read it.
    /// If you both changed the same place, nothing is saved and the report shows each such place.
    #[tool]
    async fn save_task(
        &self,
        Parameters(args): Parameters<Save>,
        call: CancellationToken,
    ) -> Result<Json<Record<Task>>> {
        let merge = self.tasks.merge(&args.base, &args.edited).under(args.reservation);
        // The same edit under a new reservation is still a repeat.
        let merge = merge.retry_key(args.retry_key).arguments(&(&args.base, &args.edited));
        Ok(Json(merge.cancel_on(call.cancelled_owned()).await?.record))
    }

    /// Raises a task's `votes` by one.
    #[tool(annotations(destructive_hint = false))]
    async fn vote(
        &self,
        Parameters(args): Parameters<Vote>,
        call: CancellationToken,
    ) -> Result<Json<Record<Task>>> {
        let update = self.tasks.try_update(&args.id, add_vote);
        let update = update.retry_key(args.retry_key).arguments(&args.id);
        update.cancel_on(call.cancelled_owned()).await.map(Json)
    }

    /// Deletes a task.
    #[tool]
    async fn delete_task(
        &self,
        Parameters(args): Parameters<Delete>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        let delete = self.tasks.delete(args.id).under(args.reservation);
        delete.cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }
}

fn add_vote(task: &mut Task) -> Result<()> {
    let votes = task.entry("votes").or_insert(Value::Null);
    let before = if votes.is_null() { Some(0) } else { votes.as_i64() };
    let after = before.and_then(|votes| votes.checked_add(1)).ok_or_else(|| {
        Error::new(Code::InvalidInput, "the task's `votes` is not an integer that can be raised")
            .with_next_step("Set `votes` to a smaller whole number with save_task, or remove it.")
    })?;
    *votes = after.into();
    Ok(())
}
