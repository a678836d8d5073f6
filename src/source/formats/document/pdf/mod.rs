//! The text of a PDF, in the order in which its pages draw it.

mod check;
mod direction;
mod glyphs;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytes::Bytes;
use hayro_interpret::hayro_syntax::{LoadPdfError, Pdf};
use hayro_interpret::kurbo::{Affine, Rect};
use hayro_interpret::{Context, InterpreterCache, InterpreterSettings, interpret_page};

use self::check::{check, damaged, encrypted};
use self::glyphs::TextDevice;
use crate::{Error, Result};

pub(super) fn text(bytes: Bytes) -> Result<String> {
    check(&bytes)?;
    let pdf = Pdf::new(Arc::new(bytes)).map_err(|error| match error {
        LoadPdfError::Decryption(_) => encrypted(),
        LoadPdfError::Invalid => damaged("its pages cannot be found"),
    })?;
    let cache = InterpreterCache::new();
    let mut device = TextDevice::new();
    let interpret = || {
        for page in pdf.pages().iter() {
            device.start_page();
            let bounds = Rect::new(0.0, 0.0, 1.0, 1.0);
            let settings = InterpreterSettings::default();
            let mut context = Context::new(Affine::IDENTITY, bounds, &cache, pdf.xref(), settings);
            interpret_page(page, &mut context, &mut device);
        }
    };
    // A device cannot return an error, so one that has had enough unwinds with it.
    match catch_unwind(AssertUnwindSafe(interpret)).map_err(|payload| payload.downcast::<Error>()) {
        Ok(()) => Ok(device.finish()),
        Err(Ok(error)) => Err(*error),
        Err(Err(panic)) => resume_unwind(panic),
    }
}
