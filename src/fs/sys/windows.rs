//! The counterparts of `unix.rs` on Windows, which has their documentation.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf, Prefix};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, Metadata, OpenOptions, OpenOptionsExt};
use windows_permissions::constants::SeObjectType::SE_FILE_OBJECT;
use windows_permissions::constants::SecurityInformation;
use windows_permissions::wrappers::{
    ConvertSecurityDescriptorToStringSecurityDescriptor, GetSecurityInfo, SetSecurityInfo,
};
use windows_permissions::{LocalBox, SecurityDescriptor};

use super::{InUse, SideFile};

pub(crate) const REPLACES_OPEN_FILES: bool = false;
pub(crate) const TELLS_STORED_CASE: bool = true;

const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_LOCK_VIOLATION: i32 = 33;
const FILE_WRITE_DATA: u32 = 0x2;
const FILE_SHARE_DELETE: u32 = 0x4;
const READ_CONTROL: u32 = 0x2_0000;
const WRITE_DAC: u32 = 0x4_0000;

/// The rules are those of Microsoft's "Naming Files, Paths, and Namespaces".
pub(crate) fn name_flaw(name: &str) -> Option<&'static str> {
    let stem = name.split('.').next().unwrap_or_default().trim_end_matches(' ').to_uppercase();
    let port = stem.strip_prefix("COM").or_else(|| stem.strip_prefix("LPT"));
    let is_digit = |char: char| char.is_ascii_digit() || "¹²³".contains(char);
    if name.ends_with(['.', ' ']) {
        Some("ends in a dot or a space, which Windows drops")
    } else if name.contains(':') {
        Some("has a colon, with which Windows names a drive or a stream")
    } else if name.contains(|char| char < ' ' || r#"<>"/\|?*"#.contains(char)) {
        Some("has a character that Windows does not allow")
    } else if ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
        || port.is_some_and(|number| number.strip_prefix(is_digit) == Some(""))
    {
        Some("is a device on Windows")
    } else {
        None
    }
}

/// This compares text alone. Resolving a path would open it, and opening `\\host\share` sends the
/// user's credentials to that host.
pub(crate) fn strip_root(absolute: &Path, root: &Path, root_as_given: &Path) -> Option<PathBuf> {
    [root, root_as_given].into_iter().find_map(|root| {
        let mut rest = absolute.components();
        let is_inside = root.components().all(|it| rest.next().is_some_and(|next| same(it, next)));
        is_inside.then(|| rest.as_path().to_owned())
    })
}

/// Whether two parts of paths differ only in letter case, and in the `\\?\` before a prefix.
fn same(a: Component<'_>, b: Component<'_>) -> bool {
    let [a, b] = [a, b].map(|part| match part {
        Component::Prefix(prefix) => match prefix.kind() {
            Prefix::Disk(drive) | Prefix::VerbatimDisk(drive) => format!("{}:", drive as char),
            Prefix::UNC(host, share) | Prefix::VerbatimUNC(host, share) => {
                format!(r"\\{}\{}", host.display(), share.display())
            }
            _ => part.as_os_str().display().to_string(),
        },
        _ => part.as_os_str().display().to_string(),
    });
    a.to_lowercase() == b.to_lowercase()
}

/// Access is also denied to a rename over an open file, and to opening one that is being replaced.
pub(crate) fn in_use(error: &io::Error) -> Option<InUse> {
    match error.raw_os_error()? {
        ERROR_SHARING_VIOLATION | ERROR_LOCK_VIOLATION => Some(InUse::Certainly),
        ERROR_ACCESS_DENIED => Some(InUse::Possibly),
        _ => None,
    }
}

pub(crate) fn may_write(dir: &Dir, name: &OsStr) -> bool {
    let refusal = open(dir, name, FILE_WRITE_DATA).err();
    refusal.and_then(|error| error.raw_os_error()) != Some(ERROR_ACCESS_DENIED)
}

fn open(dir: &Dir, name: &OsStr, access: u32) -> io::Result<File> {
    let mut options = OpenOptions::new();
    Ok(dir.open_with(name, options.access_mode(access).follow(FollowSymlinks::No))?.into_std())
}

/// The lock on a temporary file already keeps others from reading it.
pub(crate) fn make_private(_options: &mut OpenOptions) {}

pub(crate) fn exclude_writers(options: &mut OpenOptions) {
    options.share_mode(FILE_SHARE_DELETE);
}

/// A file's access control list, unless its file system has none.
pub(crate) struct Access(Option<LocalBox<SecurityDescriptor>>);

impl Access {
    pub(crate) fn of(dir: &Dir, name: &OsStr, _metadata: Metadata) -> io::Result<Self> {
        Ok(Self::of_open(&open(dir, name, READ_CONTROL)?))
    }

    fn of_open(file: &File) -> Self {
        Self(GetSecurityInfo(file, SE_FILE_OBJECT, SecurityInformation::Dacl).ok())
    }

    /// The list in the Security Descriptor Definition Language.
    fn text(&self) -> Option<String> {
        let list = self.0.as_ref()?;
        let text =
            ConvertSecurityDescriptorToStringSecurityDescriptor(list, SecurityInformation::Dacl);
        text.ok()?.into_string().ok()
    }

    pub(crate) fn apply(&self, dir: &Dir, name: &str, file: &File) -> io::Result<bool> {
        // Most files have just what their folder gives them. Changing that takes a right which the
        // users of a share often lack.
        let Some(text) = self.text().filter(|it| Some(it) != Self::of_open(file).text().as_ref())
        else {
            return Ok(true);
        };
        let inheritance = match text.starts_with("D:P") {
            true => SecurityInformation::ProtectedDacl,
            false => SecurityInformation::UnprotectedDacl,
        };
        let what = SecurityInformation::Dacl | inheritance;
        let list = self.0.as_ref().and_then(|descriptor| descriptor.dacl());
        let outcome = open(dir, name.as_ref(), READ_CONTROL | WRITE_DAC).and_then(|mut file| {
            SetSecurityInfo(&mut file, SE_FILE_OBJECT, what, None, None, list, None)
        });
        match outcome {
            Err(error) if error.raw_os_error() == Some(ERROR_ACCESS_DENIED) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

/// A new file inherits its folder's access.
pub(crate) fn share_file(_file: &File, _folder: &Dir, _kind: SideFile) -> io::Result<()> {
    Ok(())
}

pub(crate) fn share_folder(_folder: &Dir, _parent: &Dir, _kind: SideFile) -> io::Result<()> {
    Ok(())
}

pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// A folder cannot be synced here.
pub(crate) fn sync_folder(_dir: &Dir) -> io::Result<()> {
    Ok(())
}
