//! Which data centre serves a web request.

use std::time::{Duration, SystemTime};

use kvbag_core::store::{Deadline, Lifetime};

/// Where a request should be served, all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// In the primary data centre.
    Primary,
    /// In whichever is nearest to the client.
    Nearest,
}

/// Sends writes to the primary, and keeps a client's reads there until its writes have had time
/// to replicate. It works on plain text, so it fits any web framework or proxy.
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// use kvbag::datacenters::{Affinity, Route};
///
/// let (affinity, now) = (Affinity::default(), SystemTime::now());
/// assert_eq!(affinity.route("GET", [""], now), Route::Nearest);
/// assert_eq!(affinity.route("POST", [""], now), Route::Primary);
///
/// let set_cookie = affinity.cookie_after("POST", now).unwrap();
/// let cookies = set_cookie.split(';').next();
/// assert_eq!(affinity.route("GET", cookies, now), Route::Primary);
/// assert_eq!(affinity.route("GET", cookies, now + Duration::from_secs(11)), Route::Nearest);
/// ```
#[derive(Clone, Debug)]
pub struct Affinity {
    window: Duration,
}

/// A window of 10 s.
impl Default for Affinity {
    fn default() -> Self {
        Self::new(Duration::from_secs(10))
    }
}

impl Affinity {
    /// The cookie's name. Its value is the end of the window, in Unix milliseconds.
    pub const COOKIE: &str = "datacenter_preferred";

    /// Keeps reads in the primary for `window` after a write. Make it longer than replication
    /// takes.
    pub fn new(window: Duration) -> Self {
        Self { window }
    }

    /// Routes a request by its method and the values of its `Cookie` headers.
    pub fn route<'a>(
        &self,
        method: &str,
        cookie_headers: impl IntoIterator<Item = &'a str>,
        now: SystemTime,
    ) -> Route {
        let mut cookies = cookie_headers.into_iter().flat_map(|header| header.split(';'));
        let wrote_lately =
            cookies.any(|pair| window_end(pair).is_some_and(|end| !end.has_passed(now)));
        if wrote_lately || may_write(method) { Route::Primary } else { Route::Nearest }
    }

    /// The `Set-Cookie` value for the response to a request, if its method may write. Send it
    /// with an error too: the write may have been applied.
    pub fn cookie_after(&self, method: &str, now: SystemTime) -> Option<String> {
        may_write(method).then(|| {
            let end = Lifetime::For(self.window).deadline(now).unix_millis();
            let seconds = self.window.as_millis().div_ceil(1000);
            format!("{}={end}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax", Self::COOKIE)
        })
    }
}

/// All but the methods that HTTP defines as safe, so that an unknown one can write.
fn may_write(method: &str) -> bool {
    !["GET", "HEAD", "OPTIONS", "TRACE"].iter().any(|safe| safe.eq_ignore_ascii_case(method))
}

fn window_end(cookie: &str) -> Option<Deadline> {
    let value = cookie.trim().strip_prefix(Affinity::COOKIE)?.strip_prefix('=')?;
    value.parse().ok().map(Deadline::from_unix_millis)
}
