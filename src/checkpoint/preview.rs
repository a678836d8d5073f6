//! Progress that a dry run would have taken over, and has not.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Amendment, CheckpointStore, Claim, Copied, Search, Unit};
use crate::{Error, Result};

/// A store that can only be read, and that seems to hold some more units.
#[derive(Debug)]
pub(crate) struct Preview {
    pub(crate) store: Arc<dyn CheckpointStore>,
    pub(crate) added: Arc<[Claim]>,
}

fn read_only() -> Result<()> {
    Err(Error::internal("a dry run changed a checkpoint"))
}

#[async_trait]
impl CheckpointStore for Preview {
    fn is_transactional(&self) -> bool {
        self.store.is_transactional()
    }

    async fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>> {
        let claims = self.added.iter().filter(|claim| claim.name == name);
        let mut units = search.among(claims.flat_map(|claim| &claim.units));
        units.extend(self.store.find(name, search).await?);
        Ok(units)
    }

    async fn claim(&self, _: &Claim) -> Result<()> {
        read_only()
    }

    async fn amend(&self, _: &str, _: Vec<Amendment>) -> Result<()> {
        read_only()
    }

    async fn forget(&self, _: Option<&Claim>) -> Result<()> {
        read_only()
    }

    async fn adopt(&self, _: &Claim) -> Result<()> {
        read_only()
    }

    async fn copy(&self, _: &Copied) -> Result<()> {
        read_only()
    }
}
