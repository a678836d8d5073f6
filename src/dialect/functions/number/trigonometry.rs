//! Trigonometry in radians and in degrees, and the hyperbolic functions.
//!
//! The forms in degrees are exact at the angles whose values are 0, 1/2 and 1. For that, each is
//! scaled by what the form in radians gives at such an angle.

use std::f64::consts::PI;

use datafusion::arrow::datatypes::Float64Type;

use super::errors::{out_of_range, undefined};
use super::float::{canonical, map};
use super::float_math::total;
use crate::Result;
use crate::dialect::registry::kernel::Float8;
use crate::dialect::registry::{Overload, Registry, Returns, scalar};
use crate::dialect::types::Type;

const RADIANS_PER_DEGREE: f64 = PI / 180.0;

/// The arguments for which a function has a value. NaN is always among them.
struct Domain {
    least: f64,
    greatest: f64,
    description: &'static str,
}

const ANGLES: Domain = Domain {
    least: f64::MIN,
    greatest: f64::MAX,
    description: "a finite angle",
};

const RATIOS: Domain = Domain {
    least: -1.0,
    greatest: 1.0,
    description: "a number from -1 to 1",
};

const FROM_ONE: Domain = Domain {
    least: 1.0,
    greatest: f64::INFINITY,
    description: "a number that is at least 1",
};

impl Domain {
    fn check(&self, name: &str, value: f64) -> Result<f64> {
        if value < self.least || value > self.greatest {
            return Err(undefined(format!("{name}({value})"), self.description));
        }
        Ok(value)
    }
}

pub(super) fn register(registry: &mut Registry) {
    macro_rules! partial {
        ($name:literal, $summary:literal, $domain:ident, $function:expr) => {
            registry
                .function($name, $summary)
                .add(scalar!(|value: Float8| -> Float8 {
                    canonical($function($domain.check($name, value)?))
                }));
        };
    }
    partial!("sin", "The sine of an angle in radians.", ANGLES, f64::sin);
    partial!(
        "cos",
        "The cosine of an angle in radians.",
        ANGLES,
        f64::cos
    );
    partial!(
        "tan",
        "The tangent of an angle in radians.",
        ANGLES,
        f64::tan
    );
    partial!("cot", "The cotangent of an angle in radians.", ANGLES, cot);
    partial!("asin", "The inverse sine, in radians.", RATIOS, f64::asin);
    partial!("acos", "The inverse cosine, in radians.", RATIOS, f64::acos);
    partial!("sind", "The sine of an angle in degrees.", ANGLES, sind);
    partial!("cosd", "The cosine of an angle in degrees.", ANGLES, cosd);
    partial!("tand", "The tangent of an angle in degrees.", ANGLES, tand);
    partial!(
        "cotd",
        "The cotangent of an angle in degrees.",
        ANGLES,
        cotd
    );
    partial!("asind", "The inverse sine, in degrees.", RATIOS, asind);
    partial!("acosd", "The inverse cosine, in degrees.", RATIOS, acosd);
    partial!(
        "acosh",
        "The inverse hyperbolic cosine.",
        FROM_ONE,
        libm::acosh
    );
    partial!(
        "atanh",
        "The inverse hyperbolic tangent.",
        RATIOS,
        libm::atanh
    );

    let others = [
        (
            "atan",
            "The inverse tangent, in radians.",
            total!(f64::atan),
        ),
        (
            "atand",
            "The inverse tangent, in degrees.",
            total!(|x| in_degrees(x.atan())),
        ),
        ("sinh", "The hyperbolic sine.", total!(f64::sinh)),
        ("cosh", "The hyperbolic cosine.", total!(f64::cosh)),
        ("tanh", "The hyperbolic tangent.", total!(f64::tanh)),
        ("asinh", "The inverse hyperbolic sine.", total!(libm::asinh)),
    ];
    for (name, summary, overload) in others {
        registry.function(name, summary).add(overload);
    }
    registry
        .function(
            "atan2",
            "The angle of the point at `y` and `x`, in radians.",
        )
        .add(scalar!(|y: Float8, x: Float8| -> Float8 {
            canonical(y.atan2(x))
        }));
    registry
        .function(
            "atan2d",
            "The angle of the point at `y` and `x`, in degrees.",
        )
        .add(scalar!(|y: Float8, x: Float8| -> Float8 {
            canonical(in_degrees(y.atan2(x)))
        }));
    registry
        .function("degrees", "An angle in radians, converted to degrees.")
        .add(scalar!(|angle: Float8| -> Float8 {
            converted(angle, angle / RADIANS_PER_DEGREE)?
        }));
    registry
        .function("radians", "An angle in degrees, converted to radians.")
        .add(scalar!(|angle: Float8| -> Float8 {
            converted(angle, angle * RADIANS_PER_DEGREE)?
        }));
}

/// `result`, which is `angle` in another unit, unless it has overflowed or underflowed.
fn converted(angle: f64, result: f64) -> Result<f64> {
    if (result.is_infinite() && angle.is_finite()) || (result == 0.0 && angle != 0.0) {
        return Err(out_of_range(format!("the angle {angle:?}"), &Type::Float8));
    }
    Ok(canonical(result))
}

fn cot(angle: f64) -> f64 {
    1.0 / angle.tan()
}

/// An angle, as one from 0 to 90 degrees and the signs that its sine and cosine have.
struct Reduced {
    degrees: f64,
    sine_sign: f64,
    cosine_sign: f64,
}

impl Reduced {
    fn of(angle: f64) -> Self {
        let turn = angle % 360.0;
        let mut reduced = Self {
            degrees: turn,
            sine_sign: 1.0,
            cosine_sign: 1.0,
        };
        if turn < 0.0 {
            reduced.degrees = -turn;
            reduced.sine_sign = -1.0;
        }
        if reduced.degrees > 180.0 {
            reduced.degrees = 360.0 - reduced.degrees;
            reduced.sine_sign = -reduced.sine_sign;
        }
        if reduced.degrees > 90.0 {
            reduced.degrees = 180.0 - reduced.degrees;
            reduced.cosine_sign = -1.0;
        }
        reduced
    }
}

fn sine_up_to_30(degrees: f64) -> f64 {
    let sine = |degrees: f64| (degrees * RADIANS_PER_DEGREE).sin();
    sine(degrees) / sine(30.0) / 2.0
}

fn cosine_up_to_60(degrees: f64) -> f64 {
    let versine = |degrees: f64| 1.0 - (degrees * RADIANS_PER_DEGREE).cos();
    1.0 - versine(degrees) / versine(60.0) / 2.0
}

fn sind(angle: f64) -> f64 {
    let angle = Reduced::of(angle);
    if angle.degrees <= 30.0 {
        angle.sine_sign * sine_up_to_30(angle.degrees)
    } else {
        angle.sine_sign * cosine_up_to_60(90.0 - angle.degrees)
    }
}

fn cosd(angle: f64) -> f64 {
    let angle = Reduced::of(angle);
    if angle.degrees <= 60.0 {
        angle.cosine_sign * cosine_up_to_60(angle.degrees)
    } else {
        angle.cosine_sign * sine_up_to_30(90.0 - angle.degrees)
    }
}

fn tand(angle: f64) -> f64 {
    // Adding zero turns -0 into 0.
    sind(angle) / cosd(angle) / (sind(45.0) / cosd(45.0)) + 0.0
}

fn cotd(angle: f64) -> f64 {
    cosd(angle) / sind(angle) / (cosd(45.0) / sind(45.0)) + 0.0
}

fn asind(ratio: f64) -> f64 {
    if ratio < 0.0 {
        -asind(-ratio)
    } else if ratio <= 0.5 {
        ratio.asin() / 0.5_f64.asin() * 30.0
    } else {
        90.0 - ratio.acos() / 0.5_f64.acos() * 60.0
    }
}

fn acosd(ratio: f64) -> f64 {
    if ratio > 0.5 {
        ratio.acos() / 0.5_f64.acos() * 60.0
    } else {
        90.0 - asind(ratio)
    }
}

/// The result of an inverse tangent, converted so that the angle of a diagonal is exact.
fn in_degrees(radians: f64) -> f64 {
    radians / 1.0_f64.atan() * 45.0
}
