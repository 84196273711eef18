//! The `tracing` feature's one entry point.

/// Emits a `tracing` event, or nothing at all when the feature is off.
///
/// A subscriber is user code, so never call this under an internal lock. Record users' text with
/// `?`, which escapes it, and never record a secret.
///
/// The target is the module's path. Targets are documented, so a module whose path is not the
/// documented one starts with `target: "leasehold::..."`.
macro_rules! event {
    (target: $target:expr, $level:ident, $($fields:tt)+) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(target: $target, tracing::Level::$level, $($fields)+);
    }};
    ($level:ident, $($fields:tt)+) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(tracing::Level::$level, $($fields)+);
    }};
}
