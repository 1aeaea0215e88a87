//! Keeps out other users of this machine, and other sites in the user's browser.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

const POLICY: &str =
    "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; frame-ancestors 'none'";

pub struct Guard {
    address: SocketAddr,
    /// The first segment of every path.
    secret: String,
}

impl Guard {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, secret: uuid::Uuid::new_v4().simple().to_string() }
    }

    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.secret)
    }

    /// The address of an acceptable request, without its secret.
    fn check(&self, uri: &Uri, headers: &HeaderMap) -> Result<Uri, &'static str> {
        const NO_SECRET: &str = "open the whole address that sirdar printed\n";
        let text =
            |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // Any port will do, because a tunnel from another machine may use its own.
        if !host
            .parse::<Authority>()
            .is_ok_and(|host| matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]"))
        {
            return Err("this server answers only as 127.0.0.1 or localhost\n");
        }
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Err("this server answers only its own pages\n");
        }
        let path = uri.path_and_query().and_then(|path| path.as_str().strip_prefix('/'));
        let (given, rest) =
            path.and_then(|path| path.split_at_checked(self.secret.len())).ok_or(NO_SECRET)?;
        // Every byte is compared, so that the time taken tells nothing.
        let difference =
            given.bytes().zip(self.secret.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b));
        rest.parse().ok().filter(|_| difference == 0 && rest.starts_with('/')).ok_or(NO_SECRET)
    }
}

pub async fn admit(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    match guard.check(request.uri(), request.headers()) {
        Ok(uri) => *request.uri_mut() = uri,
        Err(reason) => return (StatusCode::FORBIDDEN, reason).into_response(),
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_pages_with_the_secret_get_in() {
        let guard = Guard { address: ([127, 0, 0, 1], 9).into(), secret: "s3cret".into() };
        for (path, host, origin, want) in [
            ("/s3cret/a.js?v=1", "127.0.0.1:9", None, Some("/a.js?v=1")),
            ("/s3cret/", "localhost:8000", Some("http://localhost:8000"), Some("/")),
            ("/", "127.0.0.1:9", None, None),
            ("/s3creT/", "127.0.0.1:9", None, None),
            ("/s3cret2/", "127.0.0.1:9", None, None),
            ("/s3cret/", "localhost.example:9", None, None),
            ("/s3cret/", "127.0.0.1:9", Some("http://127.0.0.1:10"), None),
            ("/s3cret/", "127.0.0.1:9", Some("null"), None),
        ] {
            let headers = [(header::HOST, Some(host)), (header::ORIGIN, origin)];
            let headers = headers
                .into_iter()
                .filter_map(|(name, text)| Some((name, text?.parse().unwrap())))
                .collect();
            let got = guard.check(&path.parse().unwrap(), &headers).ok().map(|uri| uri.to_string());
            assert_eq!(got.as_deref(), want, "{path} {host} {origin:?}");
        }
    }
}
