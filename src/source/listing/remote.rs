//! Listing the objects in a bucket.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::Listing;
use crate::source::cloud::{key_of, path_of};
use crate::source::error::{nothing_in_bucket, store_error};
use crate::source::file::{File, Root};
use crate::source::formats::Format;
use crate::source::location::{Location, StorePath};
use crate::source::paths::{as_folder, is_hidden, split_name};
use crate::{Error, Fault, Result};

/// Lists the objects under `path` in `store`, or else finds the one object of that name.
pub(super) async fn list_remote(
    location: &Location,
    store: Arc<dyn ObjectStore>,
    path: &str,
) -> Result<Listing> {
    let failed = |error: object_store::Error| store_error(&error, &location.to_string());
    let root_at = |folder: &str| {
        Arc::new(Root {
            path: StorePath::Remote {
                store: Arc::clone(&store),
                key: folder.to_owned(),
            },
            shown: location.shown(folder),
            url: location.shown(folder),
        })
    };
    let key = path_of(path).map_err(|error| Error::invalid(error).at(location))?;
    let folder = as_folder(path);
    let listed = store.list(Some(&key)).try_collect().await.map_err(failed);
    // A role may be allowed to read an object, and not to list any.
    let is_refused = |error: &Error| error.fault() == Some(Fault::Auth);
    if path != folder && listed.as_ref().map_or_else(is_refused, Vec::is_empty) {
        let (folder, name) = split_name(path);
        return match store.head(&key).await {
            Ok(object) => Ok(Listing::single(remote_file(
                &root_at(folder),
                name,
                &object,
            ))),
            Err(error) => Err(listed.err().unwrap_or_else(|| failed(error))),
        };
    }
    let objects: Vec<ObjectMeta> = listed?;
    if objects.is_empty() && !path.is_empty() {
        return Err(nothing_in_bucket().at(location));
    }
    let root = root_at(&folder);
    let mut listing = Listing::default();
    let keys: Vec<String> = objects.iter().map(|own| key_of(&own.location)).collect();
    let parents = keys
        .iter()
        .flat_map(|key| key.match_indices('/').map(|(end, _)| &key[..end]));
    let parents: HashSet<&str> = parents.collect();
    for (object, key) in objects.iter().zip(&keys) {
        let Some(relative) = key.strip_prefix(&folder) else {
            continue;
        };
        listing.see(relative);
        // Consoles and Hadoop mark a folder with an empty object, which may be named as a file is.
        let may_be_folder = Format::of_path(relative).is_none() || parents.contains(&**key);
        let is_marker = key.ends_with('/') || (object.size == 0 && may_be_folder);
        if !is_marker && !relative.split('/').any(is_hidden) {
            listing.files.push(remote_file(&root, relative, object));
        }
    }
    Ok(listing)
}

fn remote_file(root: &Arc<Root>, relative: &str, object: &ObjectMeta) -> File {
    File {
        etag: object.e_tag.clone(),
        ..File::new(root, relative, object.size, object.last_modified.into())
    }
}
