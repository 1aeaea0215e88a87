//! The pages' own files. Nothing is read from disk.

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::IntoResponse,
};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

pub async fn serve(Path(file): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (_, content) = FILES.iter().find(|(name, _)| *name == file).ok_or(StatusCode::NOT_FOUND)?;
    let kind = match file.rsplit_once('.').map(|(_, extension)| extension) {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *content))
}
