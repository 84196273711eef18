//! Eight calls race to start one browser, and an agent's abandoned session cleans up after itself.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use leasehold::session::{CloseReason, Closed};
use leasehold::{Clock, Code, Session, SessionRegistry};

const IDLE: Duration = Duration::from_secs(600);

fn main() -> anyhow::Result<()> {
    let clock = Clock::manual();
    let (log, closed) = mpsc::channel::<Closed<&str>>();
    let sessions = SessionRegistry::builder()
        .idle(IDLE)
        .on_close(move |session| drop(log.send(session)))
        .clock(clock.clone())
        .build();

    let launches = AtomicU32::new(0);
    let launch = || {
        launches.fetch_add(1, Ordering::Relaxed);
        Ok("a browser")
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| sessions.get_or_init_blocking("crawl", launch).wait().unwrap());
        }
    });
    assert_eq!(launches.into_inner(), 1);
    sessions.remove("crawl").wait()?;
    assert_eq!(closed.try_recv()?.reason, CloseReason::Closed);
    println!("8 calls shared 1 browser, which was closed once");

    // The handle goes to the model as text, and comes back in later calls.
    let handle = Session::id(&sessions.open("ada", "a shell")?).to_string();
    assert_eq!(*sessions.resume("ada", &handle)?, "a shell");
    assert_eq!(sessions.resume("bob", &handle).unwrap_err().code(), Code::NotFound);

    clock.advance(IDLE);
    let abandoned = closed.recv_timeout(Duration::from_secs(30))?;
    assert_eq!((abandoned.id.as_str(), abandoned.reason), (&*handle, CloseReason::Idle));
    let error = sessions.resume("ada", &handle).unwrap_err();
    assert_eq!(error.code(), Code::Expired);
    println!("{} was closed with no further call; {error}", abandoned.value);
    Ok(sessions.shutdown().wait()?)
}
