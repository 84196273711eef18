//! Access control lists, which Linux and macOS keep apart from a file's mode.

pub(super) use self::system::Acl;

/// A list is an extended attribute, and is copied as it is.
#[cfg(target_os = "linux")]
mod system {
    use std::ffi::OsStr;
    use std::fs::File;
    use std::io;

    use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
    use cap_std::fs::{Dir, OpenOptions};
    use rustix::buffer::spare_capacity;
    use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
    use rustix::io::Errno;

    const ATTRIBUTE: &str = "system.posix_acl_access";
    /// The kernel's limit for an attribute.
    const MAX_BYTES: usize = 64 << 10;

    pub(crate) struct Acl(Vec<u8>);

    impl Acl {
        pub(crate) fn of(dir: &Dir, name: &OsStr) -> io::Result<Self> {
            let open = |options: &mut OpenOptions| {
                dir.open_with(name, options.follow(FollowSymlinks::No).nonblock(true))
            };
            let file = open(OpenOptions::new().read(true))
                .or_else(|_| open(OpenOptions::new().write(true)))?;
            let mut list = Vec::with_capacity(MAX_BYTES);
            unless_absent(fgetxattr(&file, ATTRIBUTE, spare_capacity(&mut list)).map(drop))?;
            Ok(Self(list))
        }

        pub(crate) fn is_empty(&self) -> bool {
            self.0.is_empty()
        }

        /// This also takes away a list that `file` has inherited from its folder.
        pub(crate) fn apply(&self, file: &File) -> io::Result<()> {
            if self.is_empty() {
                return unless_absent(fremovexattr(file, ATTRIBUTE));
            }
            Ok(fsetxattr(file, ATTRIBUTE, &self.0, XattrFlags::empty())?)
        }
    }

    fn unless_absent(outcome: Result<(), Errno>) -> io::Result<()> {
        match outcome {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

#[cfg(target_os = "macos")]
mod system {
    use std::ffi::{OsStr, OsString};
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use cap_std::fs::Dir;
    use exacl::{AclEntry, getfacl, setfacl};

    pub(crate) struct Acl(Vec<AclEntry>);

    impl Acl {
        pub(crate) fn of(dir: &Dir, name: &OsStr) -> io::Result<Self> {
            Ok(Self(entries(&path_of(dir)?.join(name))))
        }

        pub(crate) fn is_empty(&self) -> bool {
            self.0.is_empty()
        }

        /// This also takes away a list that `file` has inherited from its folder.
        pub(crate) fn apply(&self, file: &File) -> io::Result<()> {
            let path = path_of(file)?;
            if entries(&path) == self.0 { Ok(()) } else { setfacl(&[path], &self.0, None) }
        }
    }

    /// On a file system that has no lists, asking for one fails.
    fn entries(path: &Path) -> Vec<AclEntry> {
        getfacl(path, None).unwrap_or_default()
    }

    fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(rustix::fs::getpath(file)?.into_bytes()).into())
    }
}

/// On other systems only the mode is kept.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod system {
    use std::io;

    pub(crate) struct Acl;

    impl Acl {
        pub(crate) fn of(_: &cap_std::fs::Dir, _: &std::ffi::OsStr) -> io::Result<Self> {
            Ok(Self)
        }

        pub(crate) fn is_empty(&self) -> bool {
            true
        }

        pub(crate) fn apply(&self, _: &std::fs::File) -> io::Result<()> {
            Ok(())
        }
    }
}
