//! A collection without its type: a name in a store.

use std::sync::Arc;

use super::backend::Isolation;
use super::engine::Store;
use super::view::{Address, View};
use crate::bounds::LABEL_BYTES;
use crate::error::{Code, Error, Result};
use crate::rt::{Clock, Deadline};

#[derive(Clone, Debug)]
pub(super) struct Shelf {
    pub(super) store: Arc<Store>,
    /// Not yet checked, since making a collection's handle cannot fail.
    pub(super) name: Arc<str>,
}

impl Shelf {
    pub(super) fn clock(&self) -> &Clock {
        self.store.locks.clock()
    }

    pub(super) fn check_name(&self) -> Result<()> {
        check("a collection's name", &self.name)
    }

    pub(super) fn address(&self, id: &str) -> Result<Address> {
        self.check_name()?;
        check("an id", id)?;
        Ok(Address { collection: Arc::clone(&self.name), id: id.into() })
    }

    /// Runs `work` with a view and the collection's name.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        isolation: Isolation,
        mut work: impl FnMut(&mut dyn View, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_name()?;
        let name = Arc::clone(&self.name);
        self.store.read(deadline, isolation, move |view| work(view, &name)).await
    }
}

impl Address {
    /// What a retry key is scoped to, for a call on this record.
    pub(super) fn scope<'a>(&'a self, call: &'a str) -> [&'a str; 3] {
        [call, &self.collection, &self.id]
    }
}

fn check(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::new(Code::InvalidInput, format!("{what} cannot be empty")));
    }
    LABEL_BYTES.check(what, name.len())
}
