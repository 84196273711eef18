//! Sessions inherit a loaded project while a reload replaces it, and nothing is copied.

use std::sync::Arc;

use leasehold::{Code, Session, SessionRegistry, SnapshotCell};

fn main() -> anyhow::Result<()> {
    let first: Arc<str> = "the project at 09:00".into();
    let first_is_alive = Arc::downgrade(&first);
    let project = SnapshotCell::new(first);
    let sessions = SessionRegistry::builder().build();

    let ada = Session::id(&sessions.open("ada", project.fork())?).clone();
    let bob = Session::id(&sessions.open("bob", project.fork())?).clone();
    let job_started_at = project.load().version();

    project.store("the project at 10:00".into());
    let cy = sessions.open("cy", project.fork())?;
    assert_eq!(&**sessions.resume("ada", &ada)?.load(), "the project at 09:00");
    assert_eq!(&**cy.load(), "the project at 10:00");
    println!("ada keeps what she inherited, and cy starts from the reload");

    let late = project.store_if(job_started_at, "an analysis of 09:00".into()).unwrap_err();
    assert_eq!(late.code(), Code::Conflict);
    println!("a job that started before the reload is refused; {late}");

    sessions.close("ada", &ada).wait()?;
    assert_eq!(first_is_alive.strong_count(), 1);
    sessions.resume("bob", &bob)?.store("bob's own branch".into());
    assert_eq!(first_is_alive.strong_count(), 0);
    println!("the first project was freed when its last user moved on");
    Ok(())
}
