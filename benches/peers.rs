//! Each primitive beside its fastest peers, as `<case>/leasehold` and `<case>/<peer>`.

mod cases;

fn main() {
    let mut criterion = cases::criterion();
    cases::run(&mut criterion);
    criterion.final_summary();
}
