//! MindStudio Insight's `timeline/rankOffset`, in Insight's envelope, over WebSocket.

use std::sync::Arc;

use axum::{
    extract::{
        WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use serde_json::{Value, json};
use sirdar_trace::{
    Clocks, SliceId,
    align::{self, Edge, Pick, Selector},
};

use super::TimelinePages;

const LONGEST_MESSAGE: usize = 1 << 20;
const RANK_OFFSET: &str = "timeline/rankOffset";
const HEARTBEAT: &str = "heartCheck";

/// `result` with an error is a partial success.
struct Outcome {
    result: bool,
    body: Value,
    error: Option<String>,
}

pub fn accept(upgrade: WebSocketUpgrade, pages: Arc<TimelinePages>) -> Response {
    upgrade.max_message_size(LONGEST_MESSAGE).on_upgrade(|socket| converse(socket, pages))
}

async fn converse(mut socket: WebSocket, pages: Arc<TimelinePages>) {
    let mut replies = 0u64;
    while let Some(Ok(message)) = socket.recv().await {
        if let Message::Text(_) | Message::Binary(_) = message {
            replies += 1;
            let pages = pages.clone();
            let reply =
                tokio::task::spawn_blocking(move || respond(&pages, &message.into_data(), replies))
                    .await;
            let Ok(reply) = reply else { return };
            if socket.send(reply.to_string().into()).await.is_err() {
                return;
            }
        }
    }
}

/// Every message gets a response, however malformed it is.
fn respond(pages: &TimelinePages, message: &[u8], id: u64) -> Value {
    let parsed = serde_json::from_slice::<Value>(message);
    let request = parsed.as_ref().unwrap_or(&Value::Null);
    let outcome = match &parsed {
        Ok(request) => obey(pages, request),
        Err(cause) => Err(format!("The request is not JSON: {cause}.")),
    };
    let Outcome { result, body, error } = outcome.unwrap_or_else(|why| {
        let body = if request["command"] == RANK_OFFSET {
            json!({"result": [], "baseOffset": 0})
        } else {
            json!({})
        };
        Outcome { result: false, body, error: Some(why) }
    });
    let mut response = json!({
        "type": "response",
        "id": id,
        "requestId": request["id"],
        "result": result,
        "command": request["command"],
        "moduleName": request["moduleName"],
        "body": body,
        "error": {"code": u8::from(error.is_some()), "message": error.unwrap_or_default()},
    });
    if let Some(callback) = request.get("resultCallbackId") {
        response["resultCallbackId"] = callback.clone();
    }
    response
}

fn obey(pages: &TimelinePages, request: &Value) -> Result<Outcome, String> {
    for (field, expected, is_right) in [
        ("id", "an integer", request["id"].is_i64()),
        ("type", "\"request\"", request["type"] == "request"),
        ("moduleName", "a string", request["moduleName"].is_string()),
        ("command", "a string", request["command"].is_string()),
        ("params", "an object", request["params"].is_object()),
    ] {
        if !is_right {
            return Err(format!("Request {field} is not {expected}."));
        }
    }
    match request["command"].as_str().unwrap_or_default() {
        HEARTBEAT => Ok(Outcome { result: true, body: json!({}), error: None }),
        RANK_OFFSET => rank_offset(pages, &request["params"]),
        other => Err(format!("Unsupported command: {other}")),
    }
}

fn rank_offset(pages: &TimelinePages, params: &Value) -> Result<Outcome, String> {
    let pick = read_pick(params)?;
    let picked = align::on_slice(&pages.recording.ranks, &pages.recording.analysis, &pick)
        .map_err(|why| why.to_string())?;
    let moved = picked.moved.iter().map(|it| json!({"rankId": it.rank.to_string(), "offset": it.view_offset_ns, "processId": it.pids}));
    let mut body =
        json!({"result": moved.collect::<Vec<_>>(), "baseOffset": picked.base_offset_ns});
    // What follows is beyond Insight, and is there only when it has something to say.
    if !picked.missed.is_empty() {
        let missed = picked
            .missed
            .iter()
            .map(|(rank, why)| json!({"rankId": rank.to_string(), "reason": why.to_string()}));
        body["failedRanks"] = missed.collect();
    }
    if !picked.warnings.is_empty() {
        body["warnings"] = json!(picked.warnings);
    }
    if let Some(current) =
        params["alignment"].as_u64().and_then(|number| u32::try_from(number).ok())
    {
        let mut clocks = Clocks::clone(&pages.frame(current).map_err(|why| why.0)?.clocks);
        picked.apply(&mut clocks);
        body["alignment"] = pages.alignments.add(clocks).into();
    }
    Ok(Outcome { result: !picked.moved.is_empty(), error: picked.failure(), body })
}

/// Checks the fields in Insight's order, with its messages.
fn read_pick(params: &Value) -> Result<Pick, String> {
    let text = |field: &str| match &params[field] {
        Value::String(text) if !text.is_empty() => Ok(text.as_str()),
        Value::String(_) | Value::Null => Err(format!("Rank offset request {field} is empty.")),
        _ => Err(format!("Rank offset request {field} is not a string.")),
    };
    let whole = |field: &str| {
        let number = params[field].as_i64().or_else(|| params[field].as_str()?.parse().ok());
        number.ok_or_else(|| {
            format!("Rank offset request {field} is not a whole number of nanoseconds.")
        })
    };
    let (name, rank, _, pid, meta_type) =
        (text("sliceName")?, text("rankId")?, text("fileId")?, text("pid")?, text("metaType")?);
    let edge = match params["alignType"].as_str() {
        Some("LEFT") => Edge::Start,
        Some("RIGHT") => Edge::End,
        _ => return Err("Rank offset request alignType is not LEFT or RIGHT.".to_owned()),
    };
    let meta_type = Some(meta_type.parse()?);
    // For a database, Insight puts the host before the number.
    let number = rank.rsplit(' ').next().and_then(|number| number.parse().ok());
    Ok(Pick {
        rank: number.ok_or_else(|| format!("Base rank database not found for rankId: {rank}"))?,
        name: name.to_owned(),
        pid: Some(pid.to_owned()),
        meta_type,
        selector: Selector::At {
            start: whole("startTime")?,
            duration: whole("duration")?,
            id: params["id"].as_str().and_then(|id| id.parse().ok()).map(SliceId),
        },
        edge,
    })
}
