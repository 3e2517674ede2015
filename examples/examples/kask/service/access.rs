//! Who may read and write: the holders of a token, programs on this host, or anyone.

use std::{env, fs::File, io, net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use encoding_rs_io::DecodeReaderBytes;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Service, Settings, problem::Problem};

const TOKEN_VARIABLE: &str = "KASK_TOKEN";
/// Clients drop `Authorization` when a redirect leads to the primary's host, and keep this header.
const TOKEN_HEADER: &str = "kask-token";
const MIN_TOKEN_LEN: usize = 16;

pub(crate) enum Access {
    Bearers(Token),
    LocalPrograms,
    Anyone,
}

/// A token's SHA-256. Comparing digests takes the same time whatever the length of a guess.
pub(crate) struct Token([u8; 32]);

impl Token {
    /// The errors name no path, in case the token itself was given in its place.
    fn from_file(path: &Path) -> Result<Self> {
        let text = File::open(path).map(DecodeReaderBytes::new).and_then(io::read_to_string);
        Self::new(&text.context("cannot read the file of --token-file")?)
    }

    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(
            text.len() >= MIN_TOKEN_LEN && text.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token must be {MIN_TOKEN_LEN} or more ASCII characters with no space, such as the \
             output of `openssl rand -hex 32`"
        );
        Ok(Self(Sha256::digest(text).into()))
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        let line = headers.get(header::AUTHORIZATION).and_then(|line| line.to_str().ok());
        let bearer = line.and_then(|line| line.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let own = headers.get(TOKEN_HEADER).and_then(|line| line.to_str().ok());
        let mut given = bearer.map(|(_, token)| token).into_iter().chain(own);
        given.any(|token| Sha256::digest(token.trim())[..].ct_eq(&self.0).into())
    }
}

impl Access {
    /// Fails if the settings would let other hosts in by default.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let token = match (&settings.token_file, env::var_os(TOKEN_VARIABLE)) {
            (Some(path), _) => Some(Token::from_file(path)?),
            (None, Some(text)) => {
                Some(Token::new(&text.to_string_lossy()).context(TOKEN_VARIABLE)?)
            }
            (None, None) => None,
        };
        Ok(match token {
            Some(_) if settings.open => bail!("--open and a token exclude each other"),
            Some(token) => Self::Bearers(token),
            None if settings.open => Self::Anyone,
            None if settings.listen.ip().to_canonical().is_loopback() => Self::LocalPrograms,
            None => bail!(
                "{} is beyond loopback, where anyone could read and write: give a token with \
                 --token-file or {TOKEN_VARIABLE}, or declare the service open with --open",
                settings.listen
            ),
        })
    }
}

pub(super) async fn admit(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    match &service.access {
        Access::Bearers(token) if !token.is_in(request.headers()) => {
            let advice = "send the token as `Authorization: Bearer TOKEN` or `Kask-Token: TOKEN`";
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (challenge, Problem::new(StatusCode::UNAUTHORIZED, advice)).into_response()
        }
        Access::LocalPrograms if may_come_from_a_web_page(request.headers()) => {
            let advice = "a request from a web page, or for a domain other than localhost, needs \
                          a service that has a token or runs with --open";
            Problem::new(StatusCode::FORBIDDEN, advice).into_response()
        }
        _ => next.run(request).await,
    }
}

/// Any site can make a browser on this host send requests to loopback. The browser marks those
/// that cross sites. A site that points its own domain at loopback shows only in `Host`.
fn may_come_from_a_web_page(headers: &HeaderMap) -> bool {
    let may_be_a_site = |host: &str| {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        host.contains('.') && !is_address && !host.ends_with(".localhost")
    };
    let mut hosts = headers.get_all(header::HOST).iter();
    headers.contains_key(header::ORIGIN)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "none")
        || hosts.any(|line| {
            Authority::try_from(line.as_bytes()).ok().is_none_or(|it| may_be_a_site(it.host()))
        })
}
