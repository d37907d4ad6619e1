//! A task's folder at its start and its end.

use bridge_core::Failure;
use bridge_sandbox::Findings;

use super::Runner;
use crate::{Background, bounds, record::Work, report::Evidence, shared::blocking};

impl Runner {
    /// Takes the first snapshot, or makes the worktree. Once a prompt may have gone out, that is never redone.
    pub(super) async fn prepare_folder(&mut self) -> Result<(), Failure> {
        if self.record.seat.is_some() {
            return Ok(());
        }
        bounds::check_order(&self.shared, &self.record.order)?;
        let (folder, cwd) = (self.shared.folder_of(&self.record), &self.record.order.cwd);
        if self.record.order.isolated {
            let worktree = folder.worktree();
            blocking(move || folder.begin_in_worktree())
                .await
                .map_err(|error| crate::failures::workdir_failure(error, "cannot copy", cwd))?;
            self.shared.board.move_claim(&self.record.id, worktree.clone());
            (self.record.order.worktree, self.record.work) = (Some(worktree), Work::InWorktree);
        } else {
            let taken = blocking(move || folder.begin()).await;
            self.record.work = taken.map_or_else(
                |error| Work::Unseen(crate::failures::workdir_failure(error, "cannot snapshot", cwd)),
                |()| Work::InPlace,
            );
        }
        Ok(())
    }

    /// Whether work may yet arrive in the task's worktree.
    fn worktree_is_in_use(&self, evidence: &Evidence) -> bool {
        let out_of_sight = self.record.seat.is_some() && !self.seen_to_end;
        self.record.work == Work::InWorktree
            && (out_of_sight
                || !evidence.background.is_empty()
                || self.shared.guest_of(&self.record.id).is_some())
    }

    /// What runs in the sandbox, and the session's jobs from earlier tasks.
    fn left_running(&self, in_sandbox: Vec<bridge_sandbox::Background>) -> Vec<Background> {
        let earlier = self.background.iter().filter(|job| !self.turns.offshoots.open_jobs.contains(&job.id));
        let own = in_sandbox.into_iter().map(|it| Background { command: it.command, url: it.url });
        own.chain(earlier.map(|job| job.command.clone().into())).collect()
    }

    /// What the bridge has seen of the task. A worktree with no work in it, in files or in git, is given up.
    pub(super) async fn gather_evidence(&mut self, findings: Findings) -> Evidence {
        let denied = self.turns.denied.list(self.shared.settings.approval_timeout);
        let mut evidence = Evidence {
            checks: std::mem::take(&mut self.checks),
            refused: denied.chain(findings.refused_hosts.into_iter().map(crate::refusals::host)).collect(),
            background: self.left_running(findings.background),
            disarmed: findings.disarmed,
            discarded: findings.discarded,
            ..Evidence::default()
        };
        if matches!(self.record.work, Work::InPlace | Work::InWorktree) {
            match self.shared.compare(&self.record).await {
                Ok(files) if files.is_empty() => {
                    let folder = self.shared.folder_of(&self.record);
                    evidence.only_commits =
                        self.record.work == Work::InWorktree && blocking(move || folder.has_commits()).await;
                    if !evidence.only_commits && !self.worktree_is_in_use(&evidence) {
                        self.record.work = Work::Unchanged;
                    }
                }
                Ok(files) => evidence.files = files,
                Err(failure) if self.record.work == Work::InPlace => self.record.work = Work::Unseen(failure),
                Err(failure) => evidence.files_unknown = Some(failure.error),
            }
        }
        if let Work::Unseen(failure) = &self.record.work {
            evidence.files_unknown = Some(failure.error.clone());
        }
        evidence
    }
}
