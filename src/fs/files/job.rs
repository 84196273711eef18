//! What each kind of change reads and checks once it has its turn.

use std::sync::Arc;

use super::contents::Contents;
use super::path::Spelling;
use super::sha256::Sha256;
use super::shared::Shared;
use super::target::{Target, check_size};
use super::turn::{Author, Turn};
use crate::error::{Code, Result};
use crate::rt::Deadline;

/// A change that has started.
pub(super) struct Job {
    pub(super) shared: Arc<Shared>,
    pub(super) author: Author,
    pub(super) expected: Option<Sha256>,
    pub(super) deadline: Deadline,
}

impl Job {
    pub(super) async fn write(mut self, path: Spelling, bytes: Vec<u8>) -> Result<Sha256> {
        let expected = self.expected;
        let inspect = move |[mut file]: [Target; 1]| file.expect(expected).map(|()| file);
        let (turn, file) = self.turn([path], inspect).await?;
        turn.replace(file, bytes, &mut self.deadline).await
    }

    pub(super) async fn append(mut self, path: Spelling, tail: Vec<u8>) -> Result<Sha256> {
        let (expected, extra) = (self.expected, tail.len());
        let inspect = move |[mut file]: [Target; 1]| {
            let mut bytes = file.read_expecting(expected)?.map_or(Vec::new(), Contents::into_bytes);
            check_size(&file.place.path, (bytes.len() + extra) as u64)?;
            bytes.reserve_exact(extra);
            Ok((file, bytes))
        };
        let (turn, (file, mut bytes)) = self.turn([path], inspect).await?;
        bytes.extend(tail);
        turn.replace(file, bytes, &mut self.deadline).await
    }

    pub(super) async fn edit<B: Into<Vec<u8>>>(
        mut self,
        path: Spelling,
        edit: impl FnOnce(&Contents) -> Result<B>,
    ) -> Result<Sha256> {
        let expected = self.expected;
        let inspect = move |[mut file]: [Target; 1]| {
            let old = file.read_expecting(expected)?.ok_or_else(|| file.not_found())?;
            Ok((file, old))
        };
        let (turn, (file, old)) = self.turn([path], inspect).await?;
        let bytes = edit(&old)?.into();
        drop(old);
        check_size(&file.place.path, bytes.len() as u64)?;
        turn.replace(file, bytes, &mut self.deadline).await
    }

    pub(super) async fn remove(mut self, path: Spelling) -> Result<()> {
        let expected = self.expected;
        let inspect = move |[mut file]: [Target; 1]| file.expect_to_vacate(expected).map(|()| file);
        let (turn, file) = self.turn([path], inspect).await?;
        turn.remove(file, &mut self.deadline).await
    }

    pub(super) async fn rename(
        mut self,
        paths: [Spelling; 2],
        replacing: Option<Sha256>,
    ) -> Result<()> {
        let expected = self.expected;
        let inspect = move |[mut from, mut to]: [Target; 2]| {
            from.expect_to_vacate(expected)?;
            to.expect(replacing)?;
            // By key and not by name, since the file system may ignore case.
            let is_onto_itself = from.is_same_file(&to) && from.place.key == to.place.key;
            if replacing.is_none() && !is_onto_itself {
                if to.exists() {
                    let advice = "Choose another path, or remove that file, or give its SHA-256.";
                    let taken = to.place.path.error(Code::AlreadyExists, "exists already");
                    return Err(taken.with_next_step(advice));
                }
                to.assume_absent();
            }
            Ok([from, to])
        };
        let (turn, files) = self.turn(paths, inspect).await?;
        turn.rename(files, &mut self.deadline).await
    }

    async fn turn<const N: usize, T: Send + 'static>(
        &mut self,
        paths: [Spelling; N],
        inspect: impl Fn([Target; N]) -> Result<T> + Copy + Send + 'static,
    ) -> Result<(Turn, T)> {
        Turn::take(&self.shared, &self.author, paths, &mut self.deadline, inspect).await
    }
}
