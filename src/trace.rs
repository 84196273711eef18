//! The `tracing` feature's one entry point.

/// Emits a `tracing` event, or nothing at all when the feature is off.
///
/// A subscriber is user code, so never call this under an internal lock. Record users' text with
/// `?`, which escapes it, and never record a secret.
macro_rules! event {
    ($level:ident, $($fields:tt)+) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(tracing::Level::$level, $($fields)+);
    }};
}
