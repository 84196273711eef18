//! Each primitive beside its fastest peers, as `<case>/leasehold` and `<case>/<peer>`.

mod cases;
mod common;

fn main() {
    if let Some(args) = common::Helper::args() {
        return cases::handoff::hold(&args);
    }
    let mut criterion = cases::criterion();
    cases::run(&mut criterion);
    criterion.final_summary();
}
