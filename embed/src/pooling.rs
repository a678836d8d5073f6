//! Pooling: how the states of a window's tokens become one vector, from `1_Pooling/config.json`.

use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::folder::{Folder, POOLING_FILE as FILE};
use crate::math::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The state of the first token.
    Cls,
    Max,
    Mean,
    /// The sum, divided by the square root of the number of tokens.
    MeanSqrtLen,
    /// The mean in which the nth token counts n times.
    WeightedMean,
    LastToken,
}

/// Each mode with its two spellings: a value of `pooling_mode`, and the older flag. The vectors of
/// several flags are concatenated in this order.
const SPELLINGS: [(Mode, &str, &str); 6] = [
    (Mode::Cls, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (
        Mode::MeanSqrtLen,
        "mean_sqrt_len_tokens",
        "pooling_mode_mean_sqrt_len_tokens",
    ),
    (
        Mode::WeightedMean,
        "weightedmean",
        "pooling_mode_weightedmean_tokens",
    ),
    (Mode::LastToken, "lasttoken", "pooling_mode_lasttoken"),
];

#[derive(Debug)]
pub(crate) struct Pooling {
    /// One mode or more, whose vectors are concatenated.
    pub(crate) modes: Vec<Mode>,
    /// Whether the prompt's tokens are pooled with the text's.
    pub(crate) includes_prompt: bool,
    /// The flag `pooling_mode_cls_token`, even where `pooling_mode` overrides it.
    pub(crate) has_cls_flag: bool,
}

impl Pooling {
    pub(crate) fn read(folder: Folder<'_>) -> Result<Self> {
        let settings: Map<String, Value> = folder.json(FILE)?;
        let flag = |key: &str| match settings.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Bool(flag)) => Ok(Some(*flag)),
            Some(other) => {
                let reason = format!("`{key}` is {other}, not true or false");
                Err(Error::invalid(FILE, reason))
            }
        };
        let mut flagged_modes = Vec::new();
        for (mode, _, key) in SPELLINGS {
            if flag(key)? == Some(true) {
                flagged_modes.push(mode);
            }
        }
        for (key, value) in &settings {
            let is_known = SPELLINGS.iter().any(|(_, _, known)| key == known);
            if key.starts_with("pooling_mode_") && !is_known && value != false {
                return Err(unsupported_mode(key));
            }
        }
        let has_cls_flag = flagged_modes.contains(&Mode::Cls);
        let modes = match settings.get("pooling_mode") {
            None | Some(Value::Null) if flagged_modes.is_empty() => vec![Mode::Mean],
            None | Some(Value::Null) => flagged_modes,
            Some(Value::Array(names)) if !names.is_empty() => {
                names.iter().map(named_mode).collect::<Result<_>>()?
            }
            Some(name) => vec![named_mode(name)?],
        };
        Ok(Self {
            modes,
            includes_prompt: flag("include_prompt")?.unwrap_or(true),
            has_cls_flag,
        })
    }

    /// The vector of a window. `states` has a row for each token, of which there is at least one,
    /// and the text's own start at row `text_start`.
    pub(crate) fn pool(&self, states: View<'_>, text_start: usize) -> Vec<f32> {
        let last = states.rows - 1;
        let first = if self.includes_prompt {
            0
        } else {
            text_start.min(last)
        };
        let pooled = states.slice_rows(first..states.rows);
        let count = pooled.rows as f32;
        let mut vector = Vec::new();
        for mode in &self.modes {
            vector.extend(match mode {
                Mode::Cls => states.row(first).to_vec(),
                Mode::LastToken => states.row(last).to_vec(),
                Mode::Max => maxima(pooled),
                Mode::Mean => weighted_sum(pooled, |_| 1.0 / count),
                Mode::MeanSqrtLen => weighted_sum(pooled, |_| 1.0 / count.sqrt()),
                Mode::WeightedMean => {
                    let total = (first + 1..=states.rows).sum::<usize>() as f32;
                    weighted_sum(pooled, |row| (first + row + 1) as f32 / total)
                }
            });
        }
        vector
    }
}

fn named_mode(name: &Value) -> Result<Mode> {
    match SPELLINGS.iter().find(|(_, known, _)| name == known) {
        Some((mode, _, _)) => Ok(*mode),
        None => Err(unsupported_mode(name.as_str().unwrap_or(&name.to_string()))),
    }
}

fn unsupported_mode(name: &str) -> Error {
    Error::unsupported(
        FILE,
        format!("the pooling mode `{name}`"),
        "`cls`, `max`, `mean`, `mean_sqrt_len_tokens`, `weightedmean` and `lasttoken`",
    )
}

/// The largest value of each column.
fn maxima(states: View<'_>) -> Vec<f32> {
    let mut maxima = states.row(0).to_vec();
    for row in states.iter_rows() {
        for (maximum, value) in maxima.iter_mut().zip(row) {
            *maximum = maximum.max(*value);
        }
    }
    maxima
}

/// The sum of the rows, each multiplied by the weight of its index.
fn weighted_sum(states: View<'_>, weight: impl Fn(usize) -> f32) -> Vec<f32> {
    let mut sums = vec![0.0; states.columns];
    for (index, row) in states.iter_rows().enumerate() {
        let weight = weight(index);
        for (sum, value) in sums.iter_mut().zip(row) {
            *sum += weight * value;
        }
    }
    sums
}
