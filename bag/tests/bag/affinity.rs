use std::time::Duration;

use kvbag::{
    Clock,
    datacenters::{Affinity, Route},
    testing::ManualClock,
};

use crate::SECOND;

#[test]
fn only_methods_that_may_write_go_to_the_primary_and_get_the_cookie() {
    let (affinity, now) = (Affinity::default(), ManualClock::new().now());
    for method in ["POST", "PUT", "PATCH", "DELETE", "post", "PURGE"] {
        assert_eq!(affinity.route(method, [], now), Route::Primary, "{method}");
        assert!(affinity.cookie_after(method, now).unwrap().contains("; Max-Age=10;"));
    }
    for method in ["GET", "HEAD", "OPTIONS", "get"] {
        assert_eq!(affinity.route(method, [], now), Route::Nearest, "{method}");
        assert_eq!(affinity.cookie_after(method, now), None);
    }
}

#[test]
fn the_cookie_holds_reads_for_the_window_among_other_cookies() {
    let (affinity, now) = (Affinity::new(SECOND * 3 / 2), ManualClock::new().now());
    let set_cookie = affinity.cookie_after("PUT", now).unwrap();
    assert!(set_cookie.contains("Max-Age=2"), "{set_cookie}");
    let sent = format!("theme=dark; {};lang=en", set_cookie.split(';').next().unwrap());
    let route = |millis| affinity.route("GET", ["a=b", &sent], now + Duration::from_millis(millis));
    assert_eq!([0, 1499, 1500].map(route), [Route::Primary, Route::Primary, Route::Nearest]);
}

#[test]
fn other_and_malformed_cookies_count_for_nothing() {
    let (affinity, now) = (Affinity::default(), ManualClock::new().now());
    let far = "99999999999999";
    for header in [
        format!("not_datacenter_preferred={far}"),
        format!("datacenter_preferred2={far}"),
        format!("x=datacenter_preferred={far}"),
        format!("datacenter_preferred={far}{far}"),
        "datacenter_preferred; datacenter_preferred=; ;=;é".to_owned(),
    ] {
        assert_eq!(affinity.route("GET", [&*header], now), Route::Nearest, "{header}");
    }
}
