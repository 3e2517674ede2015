//! Errors as RFC 7807 describes them.

use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use kvbag::ErrorKind;
use serde_json::json;

#[derive(Clone, Debug)]
pub(super) struct Problem {
    status: StatusCode,
    detail: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }

    pub(super) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl From<kvbag::Error> for Problem {
    fn from(error: kvbag::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput => return Self::bad_request(error.message()),
            ErrorKind::Unavailable
            | ErrorKind::ReadOnly
            | ErrorKind::Contention
            | ErrorKind::Closed => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Indeterminate => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        // The message names the store's servers, which are the operator's business.
        eprintln!("kask: {error}");
        Self::new(status, error.kind().to_string())
    }
}

/// Leaves the body to [`describe`], which knows the request's path.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

pub(super) async fn describe(request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let (mut head, body) = next.run(request).await.into_parts();
    let Some(Problem { status, detail }) = head.extensions.remove() else {
        return Response::from_parts(head, body);
    };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        head.headers.insert(header::RETRY_AFTER, 1.into());
    }
    let description = json!({
        "type": "about:blank",
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": detail,
        "instance": uri.path(),
    });
    (head, Json(description)).into_response()
}
