//! Assertions that fail a case with an error, and say where.

macro_rules! expect {
    ($condition:expr, $($why:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            anyhow::bail!("{} ({}:{})", format!($($why)+), file!(), line!());
        }
    };
    ($condition:expr) => {
        expect!($condition, "expected `{}`", stringify!($condition))
    };
}

macro_rules! same {
    ($actual:expr, $expected:expr) => {{
        let (actual, expected) = ($actual, $expected);
        let shown = $crate::expect::shortened;
        let what = stringify!($actual);
        expect!(
            actual == expected,
            "`{what}` gave {}, not {}",
            shown(format!("{actual:?}")),
            shown(format!("{expected:?}"))
        );
    }};
}

/// The key has this value.
macro_rules! holds {
    ($bag:expr, $key:expr, $value:expr) => {{
        let expected = bytes::Bytes::copy_from_slice(AsRef::<[u8]>::as_ref(&$value));
        same!($bag.get($key).await?, Some(expected))
    }};
}

/// The key is absent.
macro_rules! lacks {
    ($bag:expr, $key:expr) => {
        same!($bag.get($key).await?, None::<bytes::Bytes>)
    };
}

/// The result is an error of this kind.
macro_rules! fails {
    ($result:expr, $kind:ident) => {{
        let (result, what) = ($result.map(drop), stringify!($result));
        let kind = kvbag_core::ErrorKind::$kind;
        expect!(
            result.as_ref().is_err_and(|error| error.kind() == kind),
            "`{what}` gave {result:?}, not an error of kind {kind:?}"
        );
    }};
}

/// Unwraps an `Option`.
macro_rules! some {
    ($option:expr) => {{
        let what = stringify!($option);
        anyhow::Context::with_context($option, || {
            format!("`{what}` gave nothing ({}:{})", file!(), line!())
        })?
    }};
}

/// Unwraps an `Outcome`.
macro_rules! applied {
    ($outcome:expr) => {{
        let what = stringify!($outcome);
        anyhow::Context::with_context($outcome.applied(), || {
            format!("`{what}` met a conflict ({}:{})", file!(), line!())
        })?
    }};
}

macro_rules! conflicts {
    ($outcome:expr) => {
        same!($outcome, kvbag_core::Outcome::Conflict)
    };
}

pub(crate) fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(400) {
        text.replace_range(end.., "…");
    }
    text
}
