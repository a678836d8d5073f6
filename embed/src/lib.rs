//! Sentence-embedding models in the layout of [sentence-transformers], run on the CPU.
//!
//! A model is loaded in two steps, so that one which cannot be run is refused before its weights
//! are downloaded. [`Config::read`] reads the small files, and [`Embedder::load`] the weights:
//!
//! ```no_run
//! use pramen_embed::{Config, Embedder, WEIGHTS_FILE};
//!
//! let folder = std::path::Path::new("all-MiniLM-L6-v2");
//! let lookup = |file: &str| Some(folder.join(file)).filter(|path| path.is_file());
//! let config = Config::read(&lookup, None)?;
//! let embedder = Embedder::load(config, &folder.join(WEIGHTS_FILE))?;
//! let embeddings = embedder.embed(&["The parcel arrived late.", "Great service!"])?;
//! # Ok::<(), pramen_embed::Error>(())
//! ```
//!
//! A text is tokenised and split into *windows* of as many tokens as the model takes. The encoder
//! (BERT, MPNet, RoBERTa or XLM-RoBERTa) gives each token of a window a state, and *pooling* makes
//! one vector of those. A text's vector is the mean of its windows' vectors. For a text of one
//! window, it is the vector that `SentenceTransformer.encode` gives.
//!
//! [sentence-transformers]: https://sbert.net

mod architecture;
mod config;
mod embedder;
mod encoder;
mod error;
mod first_release;
mod folder;
mod math;
mod modules;
mod pooling;
mod prompts;
mod tokenizer;
mod weights;
mod windows;

pub use config::Config;
pub use embedder::{Embedder, Embedding};
pub use error::Error;
pub use folder::{OPTIONAL_FILES, REQUIRED_FILES, WEIGHTS_FILE};
