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

/// A reply whose status is not a success.
pub(super) fn explain(status: u16, headers: &HeaderMap, text: &str) -> Failure {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    let error = body.get("error").unwrap_or(&body);
    let [kind, code, detail, said] = [
        &error["type"],
        &error["code"],
        &error["details"]["error_code"],
        &error["message"],
    ]
    .map(|value| value.as_str().unwrap_or_default());
    let said = [said, error.as_str().unwrap_or_default(), text]
        .into_iter()
        .find(|text| !text.is_empty());
    let said = said.unwrap_or_default();
    let message = format!(
        "HTTP {status}: {}",
        said.chars()
            .take(400)
            .collect::<String>()
            .replace(char::is_control, " ")
    );
    let words = format!("{kind} {code} {said}").to_lowercase();
    let is_billing = words.contains("credit balance is too low")
        || [kind, code, detail].iter().any(|word| {
            matches!(
                *word,
                "insufficient_quota" | "billing_not_active" | "credit_balance_exhausted"
            ) || word.contains("_spend_limit_")
        });
    // A cap on output that is "too large" is wrong for every row alike.
    let blames_input = ABOUT_THE_INPUT.iter().any(|sign| words.contains(sign))
        && !words.contains("tokens is too large");
    let (fault, transient) = match status {
        _ if is_billing => return Failure::permanent(Fault::Quota, message),
        413 => return Failure::Input(message),
        400 | 422 if blames_input => return Failure::Input(message),
        // llama.cpp and Ollama say this of an input with the status of a fault of their own.
        500 if words.contains("is too large to process")
            || words.contains("exceeds the context length") =>
        {
            return Failure::Input(message);
        }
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
        let is_spent = header(headers, &format!("x-ratelimit-remaining-{of}"))? == "0";
        humantime::parse_duration(header(headers, &format!("x-ratelimit-reset-{of}"))?)
            .ok()
            .filter(|_| is_spent)
    };
    number("retry-after-ms", 0.001)
        .or_else(|| number("retry-after", 1.0))
        .or_else(date)
        .or_else(|| reset("requests").max(reset("tokens")))
}
