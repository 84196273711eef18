//! A server for one test alone, which it can reconfigure, stop and crash.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub struct Cluster {
    pub url: String,
    pub data: PathBuf,
    pg_ctl: String,
    /// Removes the cluster when its input is closed.
    script: Child,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn standby_of(primary: &Self) -> Self {
        Self::start_with(&["--standby-of", &primary.url])
    }

    fn start_with(options: &[&str]) -> Self {
        let report =
            "printenv LEASEHOLD_TEST_POSTGRES LEASEHOLD_TEST_PGDATA LEASEHOLD_TEST_PG_CTL; cat";
        let mut script =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/with-postgres"))
                .args(options)
                .args(["sh", "-c", report])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let [url, data, pg_ctl] =
            [(); 3].map(|()| lines.next().expect("no server started").unwrap());
        Self { url, data: data.into(), pg_ctl, script }
    }

    #[track_caller]
    pub fn pg_ctl(&self, args: &[&str]) {
        assert!(Command::new(&self.pg_ctl).args(args).status().unwrap().success());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}
