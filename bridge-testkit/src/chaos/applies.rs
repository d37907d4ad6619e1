//! One task's changes, which are applied and undone in turn while the faults strike.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{Bridge, Scratch, Step, script};

const FILES: usize = 200;

pub struct Applies {
    project: PathBuf,
    task: Value,
    pub count: usize,
}

impl Applies {
    pub async fn start(bridge: &Bridge, scratch: &Scratch) -> Self {
        let project = scratch.project("applied");
        (0..FILES).for_each(|number| fs::write(project.join(number.to_string()), "old\n").unwrap());
        let work = script([Step::bash("sed -i s/old/new/ *")]);
        let done =
            bridge.call("agent_run", json!({"task": work, "cwd": project, "isolation": "worktree"})).await;
        assert_eq!(done["status"], "done", "{done}");
        Self { project, task: json!({"taskId": done["taskId"]}), count: 0 }
    }

    /// Applies the changes if they are not in the project, and else undoes them. `None` if the bridge was killed.
    pub async fn turn_over(&mut self, bridge: &Bridge) -> Option<()> {
        let was_applied = self.is_applied();
        let reply =
            bridge.try_call(if was_applied { "task_undo" } else { "task_apply" }, self.task.clone()).await?;
        let has_turned = self.is_applied() != was_applied;
        assert!(has_turned || reply["ok"] != true, "nothing was changed: {reply}");
        self.count += usize::from(has_turned);
        Some(())
    }

    /// Panics unless the project is whole, old or new.
    pub fn is_applied(&self) -> bool {
        let texts: Vec<_> = fs::read_dir(&self.project)
            .unwrap()
            .map(|file| fs::read(file.unwrap().path()).unwrap())
            .collect();
        let versions = BTreeSet::from_iter(&texts);
        assert!(texts.len() == FILES && versions.len() == 1, "the project is half changed: {versions:?}");
        texts[0] == b"new\n"
    }
}
