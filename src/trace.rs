//! The `tracing` feature's one entry point.

/// Emits a `tracing` event, or nothing at all when the feature is off.
///
/// A subscriber is user code, so never call this under an internal lock. Record users' text with
/// `?`, which escapes it, and never record a secret.
macro_rules! event {
    ($level:ident, $($fields:tt)+) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(
            target: $crate::trace::target(module_path!()), tracing::Level::$level, $($fields)+
        );
    }};
}

/// The documented target of the events in `module`. Users filter by it, so it does not follow a
/// module that moves.
#[cfg(feature = "tracing")]
pub(crate) const fn target(module: &'static str) -> &'static str {
    const MOVED: [(&str, &str); 7] = [
        ("leasehold::fs::atomic", "leasehold::atomic_file"),
        ("leasehold::fs::disk_cache", "leasehold::disk_cache"),
        ("leasehold::fs::files", "leasehold::files"),
        ("leasehold::json::merge", "leasehold::merge"),
        ("leasehold::rt::deadline", "leasehold::request"),
        ("leasehold::rt::single_flight", "leasehold::flight"),
        ("leasehold::rt::wait_queue", "leasehold::limit"),
    ];
    let mut rows = MOVED.as_slice();
    while let [(prefix, target), rest @ ..] = rows {
        // Neither `starts_with` nor `==` can be called on text in a constant.
        if let Some((start, _)) = module.split_at_checked(prefix.len())
            && start.eq_ignore_ascii_case(prefix)
        {
            return target;
        }
        rows = rest;
    }
    module
}
