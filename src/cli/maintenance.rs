//! The commands that run no job.

use super::arguments::{LedgerAction, Maintenance};
use crate::{Error, Events, Recovered, Result, Session};

pub(super) async fn run(command: Maintenance, session: &Session, events: &Events) -> Result<()> {
    match command {
        Maintenance::Recover { databases } => recover(session, &databases, events).await,
        Maintenance::Ledger { database, action } => {
            let ledger = session.ledger(database.as_deref())?;
            events.progress(match action {
                LedgerAction::Export { file } => format!("exported {} answers", ledger.export(&file).await?),
                LedgerAction::Import { file } => {
                    let (read, taken) = ledger.import(&file).await?;
                    format!("imported {taken} answers; {} were there already", read - taken)
                }
                LedgerAction::Prune { batch: Some(id), .. } => {
                    ledger.forget_batch(&id).await.map(|()| format!("gave up batch {id}"))?
                }
                LedgerAction::Prune { older_than, model, batch: None } => {
                    format!("pruned {} answers", ledger.prune(older_than, model.as_deref()).await?)
                }
            });
            Ok(())
        }
    }
}

async fn recover(session: &Session, databases: &[String], events: &Events) -> Result<()> {
    let Recovered { committed, rolled_back, swept, undecided } = session.recover(databases).await?;
    events.progress(format!(
        "recovered: {committed} prepared transactions committed, {rolled_back} rolled back, {swept} private tables dropped"
    ));
    match undecided {
        0 => Ok(()),
        _ => Err(Error::invalid(format!("{undecided} prepared transactions are left"))
            .with_help("give every database of their runs, each with its own --database")),
    }
}
