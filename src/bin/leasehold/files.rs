//! The files that a subcommand reads and creates, and the progress of its work on them.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use leasehold::Code;
use tempfile::NamedTempFile;

use crate::failure::{Failure, Result};

/// The most text that is read for one record, which has up to 16 MiB without its spaces.
pub const LONGEST_TEXT: u64 = 64 << 20;

pub type Input = Box<dyn Read + Send>;

pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Opens a file or stdin, and gives its size if it has one.
pub fn open(path: &Path) -> Result<(Input, Option<u64>)> {
    if is_standard_stream(path) {
        return Ok((Box::new(io::stdin()), None));
    }
    let failure = |cause| Failure::io(format_args!("read {path:?}"), cause);
    let file = File::open(path).map_err(failure)?;
    let metadata = file.metadata().map_err(failure)?;
    if metadata.is_dir() {
        return Err(failure(io::ErrorKind::IsADirectory.into()));
    }
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
}

pub fn open_with_progress(path: &Path, activity: &'static str) -> Result<(Input, ProgressBar)> {
    let (input, size) = open(path)?;
    // It would be drawn over what is being typed.
    let is_typed = is_standard_stream(path) && io::stdin().is_terminal();
    let bar = if is_typed { ProgressBar::hidden() } else { progress(activity, size, Unit::Bytes) };
    Ok((Box::new(bar.wrap_read(input)), bar))
}

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. PowerShell's `>` writes that.
pub fn decoded(input: Input) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Gives [`decoded`] bytes as text, or the reason why they are none.
pub fn text(bytes: &[u8]) -> std::result::Result<&str, &'static str> {
    if bytes.contains(&0) {
        return Err("it has a NUL byte; UTF-16 needs a byte-order mark");
    }
    str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save the file as UTF-8")
}

pub enum Unit {
    Bytes,
    Records,
    /// The work cannot be counted, so only its time is shown.
    None,
}

/// A bar on stderr, if that is a terminal. It is cleared when its last clone is dropped.
pub fn progress(activity: &'static str, total: Option<u64>, unit: Unit) -> ProgressBar {
    let template = match (unit, total) {
        (Unit::Bytes, Some(_)) => "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left",
        (Unit::Bytes, None) => "{msg} {spinner} {bytes}",
        (Unit::Records, _) => "{msg} {wide_bar} {human_pos}/{human_len} records, {eta} left",
        (Unit::None, _) => "{msg} {spinner} {elapsed}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are sound");
    let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr());
    let bar = bar.with_style(style).with_message(activity).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// A bar would be mixed up with the data.
pub fn hide_if_stdout_is_terminal(bar: &ProgressBar) {
    if io::stdout().is_terminal() {
        bar.finish_and_clear();
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
}

/// A file that only its owner can read, and that gets its name once it is whole and on the disk.
///
/// Until then it is `leasehold-….partial` in the same folder. That is removed after a failure, and on
/// Unix also when a signal other than `SIGKILL` ends the program.
pub struct NewFile {
    path: PathBuf,
    partial: NamedTempFile,
}

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            let message = format!("{path:?} exists, and is never overwritten");
            return Err(Failure::new(Code::AlreadyExists, message));
        }
        let failure = |cause| Failure::io(format_args!("create {path:?}"), cause);
        // This gives a missing folder an error that does not name the temporary file.
        folder_of(path).metadata().map_err(failure)?;
        #[cfg(unix)]
        let interrupts = crate::signals::Interrupts::catch().map_err(failure)?;
        let mut builder = tempfile::Builder::new();
        let partial = builder.prefix("leasehold-").suffix(".partial").tempfile_in(folder_of(path));
        let partial = partial.map_err(failure)?;
        #[cfg(unix)]
        interrupts.remove_first(partial.path().to_owned());
        #[cfg(windows)]
        keep_to_owner(partial.path()).map_err(failure)?;
        Ok(Self { path: path.to_owned(), partial })
    }

    pub fn writer(&self) -> Result<File> {
        self.partial.as_file().try_clone().map_err(|cause| self.failure(cause))
    }

    pub fn failure(&self, cause: io::Error) -> Failure {
        Failure::io(format_args!("write {:?}", self.path), cause)
    }

    pub fn finish(self) -> Result {
        let Self { path, partial } = self;
        let finish = || {
            partial.as_file().sync_all()?;
            partial.persist_noclobber(&path).map_err(|error| error.error)?;
            // Windows cannot sync a folder.
            if cfg!(unix) { File::open(folder_of(&path))?.sync_all() } else { Ok(()) }
        };
        finish().map_err(|cause| Failure::io(format_args!("write {path:?}"), cause))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces the access that the file has inherited from its folder. On Unix it is made with mode 0600.
#[cfg(windows)]
fn keep_to_owner(path: &Path) -> io::Result<()> {
    use windows_permissions::constants::{SeObjectType, SecurityInformation};
    use windows_permissions::{LocalBox, SecurityDescriptor, wrappers};

    // All file access, for whoever has the rights of the owner.
    let access: LocalBox<SecurityDescriptor> = "D:P(A;;FA;;;OW)".parse()?;
    let what = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    let kind = SeObjectType::SE_FILE_OBJECT;
    wrappers::SetNamedSecurityInfo(path, kind, what, None, None, access.dacl(), None)
}
