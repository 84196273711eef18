//! Work that runs while its grant cannot be taken over.

use std::sync::Arc;

use super::backend::Backend;
use super::grant::Undo;
use super::ledger::{Access, Errand};
use super::table::Handle;
use crate::error::Result;
use crate::request::Request;
use crate::rt::{Deadline, Effect, offload};

/// Keeps a grant's claims from everyone else until it is dropped.
pub(crate) type Pin = Undo;

pub(super) async fn pin(
    backend: &Arc<Backend>,
    handle: Handle,
    deadline: &mut Deadline,
) -> Result<Pin> {
    let pin = move |access: &mut Access<'_>| access.table_for_handle(handle).pin(handle);
    let owner = Arc::clone(backend);
    backend
        .run(deadline, Effect::None, pin, |(fence, pin)| {
            Undo::new(owner, Errand::Unpin(fence, pin))
        })
        .await
}

pub(super) fn fenced<T: Send + 'static>(
    backend: Arc<Backend>,
    handle: Handle,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Request<T> {
    Request::new(&backend.ledger().clock.clone(), async move |mut deadline| {
        let pin = pin(&backend, handle, &mut deadline).await?;
        let pinned = move || {
            let _pin = pin;
            work()
        };
        offload(&mut deadline, Effect::Write, "the fenced work", pinned).await
    })
}
