//! What a status, its headers and an error's words mean, whichever provider they come from.

use std::time::{Duration, SystemTime};

use pramen_core::Fault;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::Failure;

/// Words by which providers blame the input, and not the request.
const ABOUT_THE_INPUT: [&str; 13] = [
    "context_length",
    "context length",
    "context size",
    "exceed_context_size",
    "too long",
    "too large",
    "above_max_length",
    "maximum input length",
    "max_tokens_per_request",
    "content_policy",
    "content_filter",
    "content policy",
    "invalid_prompt",
];

/// What the body of an error says. Each part is empty if the body lacks it.
struct ErrorBody<'a> {
    kind: &'a str,
    code: &'a str,
    detail_code: &'a str,
    /// The provider's message, or else the whole body.
    message: &'a str,
}

impl<'a> ErrorBody<'a> {
    /// Finds the parts in `json`, which is `text` parsed, or null if that is not JSON.
    fn new(json: &'a Value, text: &'a str) -> Self {
        let error = json.get("error").unwrap_or(json);
        let string = |value: &'a Value| value.as_str().unwrap_or_default();
        let messages = [string(&error["message"]), string(error), text];
        Self {
            kind: string(&error["type"]),
            code: string(&error["code"]),
            detail_code: string(&error["details"]["error_code"]),
            message: messages
                .into_iter()
                .find(|message| !message.is_empty())
                .unwrap_or_default(),
        }
    }
}

/// A cause of an error that its status does not show.
enum Blame {
    /// The account has no credit.
    Billing,
    /// One input is too long, or is against a policy.
    Input,
}

/// Reads the cause from the wording of an error. Providers give these the same statuses as other
/// errors, and not all give them a code, so the text is all that there is to go by.
fn blame_from_wording(status: u16, body: &ErrorBody) -> Option<Blame> {
    let words = format!("{} {} {}", body.kind, body.code, body.message).to_lowercase();
    let is_billing_code = |code: &str| {
        matches!(
            code,
            "insufficient_quota" | "billing_not_active" | "credit_balance_exhausted"
        ) || code.contains("_spend_limit_")
    };
    if words.contains("credit balance is too low")
        || [body.kind, body.code, body.detail_code]
            .into_iter()
            .any(is_billing_code)
    {
        return Some(Blame::Billing);
    }
    let blames_input = match status {
        // A cap on output that is "too large" is wrong for every row alike.
        400 | 422 => {
            ABOUT_THE_INPUT.iter().any(|sign| words.contains(sign))
                && !words.contains("tokens is too large")
        }
        // llama.cpp and Ollama say this of an input with the status of a fault of their own.
        500 => {
            words.contains("is too large to process")
                || words.contains("exceeds the context length")
        }
        _ => false,
    };
    blames_input.then_some(Blame::Input)
}

/// The failure that a response means, when its status is not a success and its body is `text`.
pub(super) fn explain(status: u16, headers: &HeaderMap, text: &str) -> Failure {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let body = ErrorBody::new(&json, text);
    let excerpt: String = body.message.chars().take(400).collect();
    let message = format!("HTTP {status}: {}", excerpt.replace(char::is_control, " "));
    match blame_from_wording(status, &body) {
        Some(Blame::Billing) => return Failure::permanent(Fault::Quota, message),
        Some(Blame::Input) => return Failure::Input(message),
        None => {}
    }
    let (fault, transient) = match status {
        413 => return Failure::Input(message),
        401 | 403 => (Fault::Auth, false),
        402 => (Fault::Quota, false),
        408 | 504 => (Fault::Timeout, true),
        429 => (Fault::Throttled, true),
        409 | 424 | 500.. => (Fault::Server, true),
        _ => (Fault::Protocol, false),
    };
    let transient = header(headers, "x-should-retry")
        .and_then(|advice| advice.parse().ok())
        .unwrap_or(transient);
    Failure::Fault {
        fault,
        message,
        transient,
        retry_after: retry_after(headers),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// How long the headers ask us to wait: outright, or by when a spent rate limit is renewed.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str, unit: f64| {
        Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? * unit).ok()
    };
    let date = || {
        httpdate::parse_http_date(header(headers, "retry-after")?)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    let reset = |of: &str| {
        if header(headers, &format!("x-ratelimit-remaining-{of}"))? != "0" {
            return None;
        }
        humantime::parse_duration(header(headers, &format!("x-ratelimit-reset-{of}"))?).ok()
    };
    number("retry-after-ms", 0.001)
        .or_else(|| number("retry-after", 1.0))
        .or_else(date)
        .or_else(|| reset("requests").max(reset("tokens")))
}
